"""Keeps Ctrl-C, and every other signal with a Python handler, from cutting a change short.

Python runs a handler between any two lines of the main thread. During `hold` it is only noted, and `deliver` runs it
once the learner is whole again.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, which cost a hundred times as much
import threading
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, TypeVar

T = TypeVar("T")

pending: list[Callable[[], object]] = []
_NUMBERS = sorted(_signal.valid_signals())
_holding = False


class _Held:
    def __init__(self, handler: Callable[..., object]) -> None:
        self.handler = handler

    def __call__(self, *arguments: object) -> None:
        if _holding:
            pending.append(partial(self.handler, *arguments))
        else:
            self.handler(*arguments)


def hold(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that no signal may interrupt. Afterwards, someone must call `deliver`."""
    global _holding
    if _holding or not _is_main():
        return function(*arguments)
    handlers = list(map(_signal.getsignal, _NUMBERS))
    replaced = list(compress(zip(_NUMBERS, handlers, strict=True), map(callable, handlers)))
    try:
        for number, handler in replaced:
            _signal.signal(number, _Held(handler))
        _holding = True
        return function(*arguments)
    finally:
        try:
            for number, handler in replaced:
                _signal.signal(number, handler)
        finally:
            _holding = False


def allow(function: Callable[..., T], *arguments: Any) -> T:
    """Within `hold`, call a user's function, which may never return unless a signal reaches it."""
    global _holding
    if not (_holding and _is_main()):
        return function(*arguments)
    try:
        _holding = False
        return function(*arguments)
    finally:
        _holding = True


def deliver() -> None:
    """Run the handlers of the signals that were held."""
    while pending and _is_main():
        pending.pop(0)()


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()
