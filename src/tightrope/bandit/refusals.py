"""The engine's result codes as errors that name the cause."""

import warnings
from reprlib import repr as brief

import numpy as np

from tightrope._utils.errors import BudgetExhausted, UnknownDecision
from tightrope.bandit import settling as codes
from tightrope.bandit.constraints import Budget
from tightrope.bandit.inputs.features import ARRAY, too_large
from tightrope.bandit.parts import Parts


def check(parts: Parts, result: int, decision: object = None) -> None:
    """Raise, or warn, if a result is not 0."""
    engine, settings = parts.engine, parts.settings
    subject = f"the decision {brief(getattr(decision, 'id', decision))}" if result else ""
    match result:
        case codes.FAILED:
            for message in (engine.round, engine.observation, engine.feedback):
                message.raise_failure()
        case codes.EXHAUSTED:
            budgets = engine.books.budgets
            taken = budgets.spent + budgets.reserved + budgets.margin
            states = (
                f"{limit.name!r} has ended"
                if budgets.now >= until
                else f"{used:g} of {limit.total:g} {limit.name!r} is spent or reserved"
                for limit, used, until in zip(settings.all(Budget), taken, budgets.until, strict=True)
            )
            untried = ((budgets.heard == 0) & np.isnan(budgets.max_cost))[taken < budgets.total].any(0)
            untried = untried & engine.round.offered & np.isnan(engine.round.known[budgets.outcome]).any(0)
            hint = (
                f". The cost of {brief(parts.names[untried].tolist())} has never been reported, so it is taken to be "
                "the highest seen; if it is lower, say so with max_cost or known"
            )
            raise BudgetExhausted(f"no available action is affordable: {'; '.join(states)}{hint * bool(untried.any())}")
        case codes.BAD_PROBABILITIES:
            raise ValueError(f"{type(engine.policy).__name__} gave a probability that is negative, infinite or NaN")
        case codes.TOO_LARGE:
            raise too_large(ARRAY)
        case codes.UNKNOWN:
            raise UnknownDecision(f"{subject} was not made by this bandit, or has expired")
        case codes.EXPIRED:
            raise UnknownDecision(f"{subject} has expired (expire_after is {settings.expiry})")
        case codes.WAS_CANCELLED:
            raise UnknownDecision(f"{subject} was cancelled")
        case codes.CONFLICT:
            raise ValueError(f"{subject} already has a different {settings.outcomes[engine.culprit]!r}")
        case codes.CARRIED_OUT:
            raise ValueError(f"{subject} has a reported outcome, so it was carried out and cannot be cancelled")
        case codes.ONE_SIDED if not parts.warned:
            parts.warned, name = True, settings.outcomes[engine.culprit]
            warnings.warn(
                f"every report of {name!r} is 1 and many decisions have none, so the bandit does not learn from them. "
                f"If no report means 0, build it with defaults={{{name!r}: 0}}.",
                stacklevel=3,
            )
