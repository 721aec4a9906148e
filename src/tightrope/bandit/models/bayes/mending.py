"""Before a refit, act on what the rounds have found: wild values, changes and a wrong link."""

import math

import numpy as np

from tightrope._jit.simd import aligned
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.bayes.sufficient_stats import discount, errors, fitted
from tightrope.bandit.models.bayes.update import noise
from tightrope.bandit.models.forest.predict import Forest

_LEAST_KEPT, _MOST_KEPT = 0.05, 4.0  # values that an arm's past counts as, once some arm has changed
_MOVED = 4.0  # standard errors


def replace(model: BayesState, i: int, at: int, value: float) -> None:
    """Put a value, or NaN, in place of a stored one, and learn the arm's outcome again from the stored rows."""
    history, arm = model.history, model.history.arm[at]
    discount(model, i, 1.0 * (np.arange(model.arms) != arm), 0)
    history.y[at, i], values = value, history.y[: history.rows, i]
    if math.isnan(value):
        history.weight[at, i] = history.pending[at, i] = 0
    model.origin[i, arm] = next(iter(values[~np.isnan(values) & (history.arm[: history.rows] == arm)]), math.nan)
    model.overall.recompute(i, values)
    model.changes.cusum[i, arm] = model.changes.recent[i] = model.solved = 0


def mend(model: BayesState) -> None:
    history, changes, mended = model.history, model.changes, False
    for i in range(len(model.outcomes)):
        at = model.overall.wild_in_hindsight(i, history.y[: history.rows, i], history.arm, model.outcomes[i] == 0)
        if at >= 0:
            replace(model, i, at, math.nan)
            mended = True
        if (changes.found[i] >= 0).any():
            _forget(model, i)
            mended = True
        mended |= model.link == "either" and _relink(model, i)
    if mended:
        changes.found, model.solved = np.full_like(changes.found, -1), 0


def _forget(model: BayesState, changed: int) -> None:
    """One arm has changed, so all may have. Their past is made as uncertain as that change was large.

    The same goes for any other outcome of the arm that has moved since then.
    """
    arm = int(model.changes.found[changed].argmax())
    row = model.changes.found[changed, arm]
    places = model.history.places(row)
    sample = model.history.at(places[model.history.arm[places] == arm])
    design = model.basis.matrix(sample.x)
    for i, count in enumerate(model.count):
        found = errors(model, i, sample, fitted(model.weights[i], design, sample))
        seen = ~np.isnan(found.error)
        variance = 1.0 if found.logistic else noise(model.residual[i, arm], count[arm], model.overall.scale[i])
        score = max(found.error[seen].sum() ** 2, 1e-100) / max(variance * found.hessian[seen].sum(), 1e-100)
        if i == changed or score > _MOVED**2:
            kept = np.clip(seen.sum() / score, _LEAST_KEPT, _MOST_KEPT)
            discount(model, i, np.minimum(kept / np.maximum(model.regressions[i].count, 1), 1), row)


def _relink(model: BayesState, i: int) -> bool:
    """Switch to or from the logistic link, as the values seen demand."""
    history, before, low, high = model.history, model.positive_value[i], model.overall.low[i], model.overall.high[i]
    if not before and not (low < high and low * high == 0 and history.is_whole):
        return False
    values = history.y[: history.rows, i]
    values, value = values[~np.isnan(values)], before or low + high
    after = value * ((values == 0) | (values == value)).all()
    if after == before or (after and not model.residual[i].any()):
        return False
    model.positive_value, model.regressions = model.positive_value.copy(), list(model.regressions)
    model.positive_value[i], model.regressions[i] = after, Regression(bool(after))
    model.regressions[i].resize(model.arms)
    model.regressions[i].clear(len(model.basis.kinds))
    discount(model, i, np.zeros(model.arms), 0)
    # The posterior is on the wrong scale until it is solved for. Meanwhile it holds the mean.
    weights, chance = aligned(*model.weights.shape), (np.count_nonzero(values) + 0.5) / (len(values) + 1)
    weights[:], weights[i] = model.weights, 0
    mean = model.overall.mean[i] - np.nan_to_num(model.origin[i])
    weights[i, :, 0] = math.log(chance / (1 - chance)) if after else mean
    model.weights, model.forest = weights, Forest(*model.count.shape)
    return True
