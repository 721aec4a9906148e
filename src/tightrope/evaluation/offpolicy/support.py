"""Whether a log holds enough evidence about the choices that a bandit would make."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightrope.evaluation.limits import DECIDED
from tightrope.evaluation.offpolicy.estimators import Terms, effective_size
from tightrope.evaluation.offpolicy.replay import Opinions
from tightrope.evaluation.scores import listed
from tightrope.evaluation.trials import Floats
from tightrope.files.logs import Log

_FEWEST = 30  # effective rows; with fewer, the intervals are no longer honest
_UNSEEN = 0.01  # the share of the bandit's choices that may fall on actions that the log never took
_REFUSAL = "the log cannot support an estimate: "


def check(actions: Sequence[Any], log: Log, opinions: Opinions) -> None:
    """Raise if the weighted log cannot stand in for the bandit's own decisions."""
    weights, decided = opinions.weights, opinions.chances[DECIDED]
    if not decided.any():
        raise ValueError("the bandit cannot afford any action in any row of the log")
    shares = opinions.choices.sum(0)[:-1] / decided.sum()
    shares[log.actions] = 0
    if shares.sum() > _UNSEEN:
        names = [repr(actions[k]) for k in np.argsort(-shares) if shares[k]]
        raise ValueError(
            f"{_REFUSAL}it never took {listed(names)}, which the bandit would choose {shares.sum():.0%} of the time"
        )
    if (size := effective_size(weights)) < _FEWEST:
        raise ValueError(
            f"{_REFUSAL}its {len(log):,} rows give an effective sample size of {int(size)}, under {_FEWEST}. "
            "Log more decisions, or explore more while logging"
        )
    # With true probabilities, and a chance of whatever the bandit would choose, the weights average 1.
    mean = weights.sum() / decided.sum()
    gap = Terms(weights - decided, up=weights @ weights / weights.sum()).total(error=1e-4)
    if abs(mean - 1) > _UNSEEN and not gap.low <= 0 <= gap.high:
        causes = "it gave no chance to some of the bandit's choices, or " if mean < 1 else ""
        raise ValueError(
            f"{_REFUSAL}its importance weights average {mean:.3g} and should average 1, so {causes}"
            "its probabilities are not those with which its actions were chosen"
        )


def observation_weights(name: str, values: Floats, log: Log, weights: Floats) -> Floats:
    """How many rows each row stands for: none where the outcome is missing, and so more than one elsewhere."""
    observed = ~np.isnan(values)
    counts = np.bincount(log.actions, observed)
    stands_for = observed * (np.bincount(log.actions) / np.maximum(counts, 1))[log.actions]
    if observed.all():
        return np.asarray(stands_for)
    advice = f"If a missing {name!r} means 0, say so with defaults={{{name!r}: 0}}"
    problem = f"{_REFUSAL}{name!r} is missing in {np.sum(~observed):,} of its {len(log):,} rows"
    blind = weights[counts[log.actions] == 0].sum() / weights.sum()
    if effective_size(weights * stands_for) < _FEWEST or blind > _UNSEEN:
        raise ValueError(f"{problem}, which leaves too few for the actions that the bandit would choose. {advice}")
    if values[observed].min() == values[observed].max() != 0:
        raise ValueError(f"{problem} and is {values[observed][0]:g} in all the rest. {advice}")
    return np.asarray(stands_for)
