"""The engine's result codes as errors that name the cause."""

import warnings
from contextlib import ExitStack
from reprlib import repr as brief

from tightrope._utils.errors import BudgetExhausted, UnknownDecision
from tightrope.bandit import feedback as codes
from tightrope.bandit.core import Core
from tightrope.bandit.inputs.features import ARRAY, too_large


def check(core: Core, result: int, decision: object = None, stacklevel: int = 3) -> None:
    """Raise, or warn, if a result is not 0."""
    subject = f"the decision {brief(getattr(decision, 'id', decision))}" if result else ""
    match result:
        case codes.FAILED:
            with ExitStack() as stack:  # so that no error is left to surface in a later call
                for message in core.messages:
                    stack.callback(message.raise_failure)
        case codes.EXHAUSTED:
            states = filter(None, (limit.refusal(core.engine.round) for limit in core.limits))
            raise BudgetExhausted(f"no available action is affordable: {'; '.join(states)}")
        case codes.BAD_CHOICE:
            raise ValueError(
                f"{type(core.policy).__name__} gave a probability that is negative, infinite or NaN, "
                "or a price that is not finite"
            )
        case codes.TOO_LARGE:
            raise too_large(ARRAY)
        case codes.UNKNOWN:
            raise UnknownDecision(f"{subject} was not made by this bandit, or has expired")
        case codes.EXPIRED:
            raise UnknownDecision(f"{subject} has expired (expire_after is {core.settings.expiry})")
        case codes.WAS_CANCELLED:
            raise UnknownDecision(f"{subject} was cancelled")
        case codes.CONFLICT:
            name = core.shape.outcomes[core.engine.culprit]
            raise ValueError(f"{subject} already has a different {name!r}; to replace it, call correct")
        case codes.CARRIED_OUT:
            raise ValueError(f"{subject} has a reported outcome, so it was carried out and cannot be cancelled")
        case codes.ONE_SIDED if not core.warned:
            core.warned, name = True, core.shape.outcomes[core.engine.culprit]
            warnings.warn(
                f"every report of {name!r} is 1 and many decisions have none, so the bandit does not learn from them. "
                f"If no report means 0, build it with defaults={{{name!r}: 0}}.",
                stacklevel=stacklevel,
            )
