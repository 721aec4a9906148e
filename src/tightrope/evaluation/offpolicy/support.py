"""Whether a log holds enough evidence about the choices that a policy would make."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightrope.evaluation.limits.quantities import DECIDED
from tightrope.evaluation.offpolicy.intervals import Terms
from tightrope.evaluation.offpolicy.replay import Target
from tightrope.evaluation.scores import listed
from tightrope.evaluation.trials import Floats
from tightrope.files.logs import Log

_FEWEST = 30  # effective rows; with fewer, the intervals are no longer honest
_UNSEEN = 0.01  # the share of a policy's choices that may fall on actions that the log never took


class Unsupported(ValueError):
    def __str__(self) -> str:
        return f"the log cannot support an estimate: {self.args[0]}"


def effective_size(weights: Floats) -> float:
    """How many unweighted rows would give a mean as precise (Kish's formula)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def check(log: Log, target: Target, who: str) -> None:
    """Raise if the weighted log cannot stand in for the policy's own decisions."""
    weights, decided = target.weights, target.expected[DECIDED]
    if not decided.any():
        raise Unsupported(f"{who} cannot afford any action in any row")
    shares = target.counts / decided.sum()
    shares[log.actions[log.actions >= 0]] = 0
    # Among many actions, one that is seldom on offer goes untaken by chance. The mean of the weights still tests it.
    if shares.sum() > _UNSEEN and (log.offers is None or shares.max() > _UNSEEN):
        names = [repr(log.names[k]) for k in np.argsort(-shares) if shares[k]]
        raise Unsupported(f"it never took {listed(names)}, which {who} would choose {shares.sum():.0%} of the time")
    if (size := effective_size(weights)) < _FEWEST:
        raise Unsupported(
            f"its {len(log):,} rows give {who} an effective sample size of {int(size)}, under {_FEWEST}. "
            "Log more decisions, or explore more while logging"
        )
    # With true probabilities, and a chance of whatever the policy would choose, the weights average 1.
    mean = weights.sum() / decided.sum()
    gap = Terms(weights - decided, weights, up=1.0).total(error=1e-4)
    if abs(mean - 1) > _UNSEEN and not gap.low <= 0 <= gap.high:
        causes = f"it gave no chance to some choices of {who}, or " if mean < 1 else ""
        raise Unsupported(
            f"its importance weights average {mean:.3g} and should average 1, so {causes}"
            "its probabilities are not those with which its actions were chosen"
        )


def observation_weights(name: str, log: Log, weights: Floats) -> Floats:
    """How many rows each row stands for: none where the outcome is missing, and so more than one elsewhere."""
    values = log.outcomes[name]
    observed = ~np.isnan(values)
    if observed.all():
        return np.ones(len(log))
    # Failures are always reported, even where scores are rare, so they stand only for one another.
    alike = 2 * (log.actions + 1) + (0 if log.failed is None else log.failed)
    counts = np.bincount(alike, observed)
    stands_for = observed * (np.bincount(alike) / np.maximum(counts, 1))[alike]
    advice = f"If a missing {name!r} means 0, say so with defaults={{{name!r}: 0}}"
    problem = f"{name!r} is missing in {np.sum(~observed):,} of its {len(log):,} rows"
    blind = weights[(counts[alike] == 0) & (alike % 2 == 0)].sum() / weights.sum()
    if effective_size(weights * stands_for) < _FEWEST or blind > _UNSEEN:
        raise Unsupported(f"{problem}, which leaves too few for the actions that would be chosen. {advice}")
    if values[observed].min() == values[observed].max() != 0:
        raise Unsupported(f"{problem} and is {values[observed][0]:g} in all the rest. {advice}")
    return np.asarray(stands_for)


def notes(log: Log, unsupported: Sequence[Any]) -> list[str]:
    """What the log leaves out."""
    found = [
        f"{name!r} is missing in {missing:,} rows, which are taken to be like their action's others."
        for name, values in log.outcomes.items()
        if (missing := int(np.isnan(values).sum()))
    ]
    if log.offers and len(never := np.flatnonzero(~log.offers.available().any(0))):
        found.append(f"No row has {listed([repr(log.names[k]) for k in never])} on offer, so it is never chosen.")
    if unsupported:
        found.append(f"The log says too little about always choosing {listed(list(map(repr, unsupported)))}.")
    return found
