"""Checks of users' arguments, with messages that name the cause."""

import math
from collections.abc import Container, Hashable, Iterable
from decimal import Decimal
from difflib import get_close_matches
from numbers import Integral, Number, Real
from reprlib import repr as brief


def number(
    name: str, value: object, *, at_least: float = -math.inf, above: float = -math.inf, at_most: float = math.inf
) -> float:
    """Return `value` as a finite float within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    try:
        result = float(value)
    except OverflowError:
        result = math.inf
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite, not {brief(value)}")
    for words, bound, holds in (
        ("at least", at_least, result >= at_least),
        ("above", above, result > above),
        ("at most", at_most, result <= at_most),
    ):
        if not holds:
            raise ValueError(f"{name} must be {words} {bound:g}, not {result:g}")
    return result


def whole(name: str, value: object, *, at_least: int = 1, at_most: float = 2**53) -> int:
    """Return `value` as an int within the bounds. A float such as 1e6 is accepted."""
    result = number(name, value, at_least=at_least, at_most=at_most)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number, not {result:g}")
    return int(value) if isinstance(value, Integral) else int(result)


def serves_all_rows(among: Iterable[object], actions: Container[object] = ()) -> bool:
    """Whether a batch's `among` is one list of actions, and not a list or None for each row.

    An entry that is neither text nor a number, such as a tuple, is an action only if it is one of these `actions`.
    """
    return all(isinstance(entry, str | Number) or (isinstance(entry, Hashable) and entry in actions) for entry in among)


def unknown(kind: str, name: object, choices: Iterable[object]) -> ValueError:
    """The error for a name that is not among the choices."""
    choices = list(choices)
    close = get_close_matches(str(name)[:100], [choice for choice in choices if isinstance(choice, str)], n=1)
    listed = ", ".join(map(repr, choices[:12])) + (", ..." if len(choices) > 12 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"expected one of {listed}" if choices else "there are none"
    return ValueError(f"unknown {kind} {brief(name)}: {hint}")
