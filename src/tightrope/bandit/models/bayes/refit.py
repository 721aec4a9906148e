"""A Bayesian model's slow work, cut into tasks of a few milliseconds that follow one observation each.

A refit reviews the link and the basis, adds the pending rows to the sufficient statistics, solves for the posterior and
grows each arm's trees. Tasks are sized by counts and never by the clock, so runs can be repeated.
"""

import math
from contextlib import AbstractContextManager

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope._utils.arrays import grown
from tightrope._utils.blas import one_thread
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.bayes import renewal, schedule
from tightrope.bandit.models.bayes.drift import Changes
from tightrope.bandit.models.bayes.neighbours import borrowed, ranks_of
from tightrope.bandit.models.bayes.regression import Posterior, Regression
from tightrope.bandit.models.bayes.state import ACCUMULATE, GROW, REVIEW, SOLVE, BayesState
from tightrope.bandit.models.bayes.sufficient_stats import accumulate, discount, errors, fade, fitted, pending_places
from tightrope.bandit.models.bayes.update import noise
from tightrope.bandit.models.forest.fit import FEWEST_ROWS, grow_arm, judge
from tightrope.bandit.models.forest.predict import Forest
from tightrope.bandit.models.history import History, Sample
from tightrope.bandit.models.overall import Overall
from tightrope.bandit.models.saving import all_or_nothing

_LEAST_KEPT, _MOST_KEPT = 0.05, 4.0  # values that an arm's past counts as, once some arm has changed
_MOVED = 4.0  # standard errors
_FADED = 0.1  # rows that weigh less are left out of the trees
_FIXED_TREE_COST = 100  # of growing an arm's trees, in rows


def resize(model: BayesState, layout: Layout) -> None:
    if not len(model.positive_value):
        _start(model, len(model.outcomes))
    with all_or_nothing(model, model.history, model.changes, *model.regressions):
        model.labels, model.of_action, model.memory = layout.labels, layout.of_action, layout.memory
        model.history.growth, columns = math.exp(1 / layout.memory), len(layout.labels) * model.contextual
        if columns > model.history.x.shape[1]:
            model.next_refit = schedule.after_new_column(model)
        model.history.make_room(max(model.next_refit, model.history.rows + 1), columns)
        # A model that sees no features can tell named actions apart only by giving each an arm.
        arms = layout.arms if model.contextual else max(layout.arms, layout.named)
        model.ranks = ranks_of(layout.actions, arms)
        if arms != model.count.shape[1]:
            _set_arms(model, arms)


def revise(model: BayesState, number: int, i: int, new: float) -> None:
    """Correct a value, if its row is still stored."""
    history = model.history
    for at in history.find(number):
        if not np.isnan(history.y[at, i]):
            _replace(model, i, at, new)
            refit(model, at_once=True)


def refit(model: BayesState, at_once: bool = False) -> None:
    """Do the next task; or, `at_once`, all that the posterior needs."""
    history = model.history
    history.make_room(history.rows + 1, history.x.shape[1])
    with _all_or_nothing(model):
        fade(model)
        if (_mend(model) or at_once) and model.task != REVIEW:
            model.task = ACCUMULATE
    at_once = at_once or schedule.is_small(model)
    with one_thread():
        while True:
            with _all_or_nothing(model):
                model.task = (_review, _accumulate, _solve, _grow)[min(model.task, GROW)](model)
            if not (at_once and REVIEW < model.task < GROW):
                break
    next_refit = schedule.next_refit(model) if model.task == REVIEW else history.rows + 1
    history.make_room(next_refit, history.x.shape[1])
    model.next_refit = next_refit


def _all_or_nothing(model: BayesState) -> AbstractContextManager[None]:
    return all_or_nothing(model, model.history, model.changes, model.forest, *model.regressions)


def _start(model: BayesState, outcomes: int) -> None:
    model.basis = model.next_basis = Basis()
    model.history, model.overall, model.changes = History(outcomes), Overall(outcomes), Changes()
    model.positive_value = np.full(outcomes, float(model.link == "logistic"))
    model.regressions = [Regression(model.link == "logistic") for _ in range(outcomes)]
    model.task, model.reviewed, model.chosen, model.solved = REVIEW, 0, 0, 0


def _set_arms(model: BayesState, arms: int) -> None:
    shape = len(model.outcomes), arms
    model.arms, model.pooled, model.forest, model.solved = arms, arms == 1, Forest(*shape), 0
    model.count, model.residual = grown(model.count, *shape), grown(model.residual, *shape)
    model.origin = grown(model.origin, *shape, fill=np.nan)
    model.weights = grown(model.weights, *shape, model.weights.shape[2])  # the refit starts from them
    model.changes.resize(*shape)
    model.history.pending = model.history.pending.copy()  # it changes in place with the moments, which are made anew
    for regression in model.regressions:
        regression.resize(arms)
    refit(model, at_once=True)


def _replace(model: BayesState, i: int, at: int, value: float) -> None:
    """Put a value, or NaN, in place of a stored one, and learn the arm's outcome again from the stored rows."""
    history, arm = model.history, model.history.arm[at]
    discount(model, i, 1.0 * (np.arange(model.arms) != arm), 0)
    history.y[at, i], values = value, history.y[: history.rows, i]
    if math.isnan(value):
        history.weight[at, i] = history.pending[at, i] = 0
    model.origin[i, arm] = next(iter(values[~np.isnan(values) & (history.arm[: history.rows] == arm)]), math.nan)
    model.overall.recompute(i, values)
    model.changes.cusum[i, arm] = model.changes.recent[i] = model.solved = 0


def _mend(model: BayesState) -> bool:
    """Act on wild values, changes and a wrong link. Returns whether there were any."""
    history, changes, mended = model.history, model.changes, False
    for i in range(len(model.outcomes)):
        at = model.overall.wild_in_hindsight(i, history.y[: history.rows, i], history.arm, model.outcomes[i] == 0)
        if at >= 0:
            _replace(model, i, at, math.nan)
            mended = True
        if (changes.found[i] >= 0).any():
            _forget(model, i)
            mended = True
        mended |= model.link == "either" and _relink(model, i)
    if mended:
        changes.found, model.solved = np.full_like(changes.found, -1), 0
    return mended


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
        found = errors(model, i, sample, fitted(model, i, design, sample))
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
    model.regressions[i].clear(len(model.next_basis.kinds))
    discount(model, i, np.zeros(model.arms), 0)
    # The posterior is on the wrong scale until it is solved for. Meanwhile it holds the mean.
    weights, chance = aligned(*model.weights.shape), (np.count_nonzero(values) + 0.5) / (len(values) + 1)
    weights[:], weights[i] = model.weights, 0
    mean = model.overall.mean[i] - np.nan_to_num(model.origin[i])
    weights[i, :, 0] = math.log(chance / (1 - chance)) if after else mean
    model.weights, model.forest = weights, Forest(*model.count.shape)
    return True


def _review(model: BayesState) -> int:
    if renewal.is_due(model):
        renewal.renew(model)
    model.reviewed = model.history.rows
    return ACCUMULATE


def _accumulate(model: BayesState) -> int:
    places, most = pending_places(model), schedule.rows_at_once(model)
    if len(places):
        accumulate(model, places[:most])
    if len(places) > most:
        return ACCUMULATE
    return SOLVE if model.next_basis is not model.basis or schedule.posterior_is_due(model) else REVIEW


def _solve(model: BayesState) -> int:
    if len(places := pending_places(model)):
        accumulate(model, places)
    renewed, model.basis, size = model.next_basis is not model.basis, model.next_basis, len(model.next_basis.kinds)
    shape, count, residual = (*model.count.shape, padded(size)), *np.zeros((2, *model.count.shape))
    model.weights, model.diagonal, model.root = aligned(*shape), aligned(*shape), aligned(*shape[:2], size, shape[2])
    for i in range(len(model.regressions)):
        posterior, count[i] = _posterior(model, i)
        model.weights[i, :, :size], model.diagonal[i, :, :size] = posterior.weights, posterior.diagonal
        model.root[i, :, :, :size], residual[i] = posterior.root, posterior.residual
    model.count, model.residual, model.gradient = count, residual, aligned(*shape)
    model.n_pending, urgent, model.solved = np.zeros(shape[:2], int), not model.solved, model.history.rows
    model.make_scratch()
    if renewed:
        model.forest.clear()
    model.forest.growing = schedule.trees_are_due(model, renewed or urgent)
    return GROW if model.forest.growing.any() else REVIEW


def _posterior(model: BayesState, i: int) -> tuple[Posterior, np.ndarray]:
    """Also returns how many values stand behind each arm's."""
    regression, moments = model.regressions[i], model.regressions[i].moments
    if not len(model.ranks):
        return regression.solve(model.basis.kinds), regression.count
    origin = np.nan_to_num(model.origin[i]) * (not regression.logistic)
    weight, total = np.maximum(moments[:, 0, 0], 1e-300), moments[:, 0, -1]
    squares = np.maximum(moments[:, -1, -1] - total**2 / weight, 0)
    variance = noise(squares, weight, max(squares.sum() / weight.sum(), 1e-300))
    if (shares := borrowed(model.ranks, regression.count, origin + total / weight, variance)) is None:
        return regression.solve(model.basis.kinds), regression.count
    untried = np.isnan(model.origin[i])
    model.origin[i, untried] = origin[untried] = origin[~untried].mean()
    pooled = regression.pooled(shares, origin)
    posterior = pooled.solve(model.basis.kinds)
    regression.own, regression.common, regression.cosine = pooled.own, pooled.common, pooled.cosine
    return posterior, pooled.count


def _grow(model: BayesState) -> int:
    """Replace the trees of the next arm that has or may have any, and of as many more as have few rows between them."""
    history, forest, first = model.history, model.forest, model.task - GROW
    places = history.places()
    places = places[(history.weight[places][:, forest.growing] > _FADED).any(1)]
    arm = history.arm.take(places)
    counts = np.minimum(np.bincount(arm, minlength=model.arms), schedule.TREE_ROWS)
    waiting = first + np.flatnonzero(((counts >= FEWEST_ROWS) | forest.squares.any(0))[first:])
    taken = max(int(((counts[waiting] + _FIXED_TREE_COST).cumsum() <= schedule.TREE_ROWS).sum()), 1)
    for each in waiting[:taken].tolist():
        _grow_trees(model, each, history.at(places[arm == each][-schedule.TREE_ROWS :]))
    if len(waiting) > taken:
        return GROW + int(waiting[taken])
    judge(forest, history.rows)
    return REVIEW


def _grow_trees(model: BayesState, arm: int, sample: Sample) -> None:
    design = model.basis.matrix(sample.x)
    for i in np.flatnonzero(model.forest.growing).tolist():
        found = errors(model, i, sample, fitted(model, i, design, sample))
        found = found._replace(error=found.error * sample.weight[:, i], hessian=found.hessian * sample.weight[:, i])
        grow_arm(model.forest, i, arm, design[:, : model.basis.linear], found)
