"""The base of domains and methods: settings that compiled code reads."""

from typing import Any

from tightrope._jit.state import State
from tightrope._persist.settings import Setting, build, describe


class Choice(Setting, State):
    """A copy is built anew from the constructor's arguments, so it is checked again and has learned nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (describe(self),)
