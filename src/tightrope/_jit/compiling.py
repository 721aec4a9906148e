"""The one place that calls numba's compiler and names its disk cache.

Compiled code allocates nothing: every array belongs to a Python object. That lets numba drop reference counting,
which would otherwise cost more than the arithmetic of a small round.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import types
from numba.core.types.misc import unliteral
from numba.core.typing.templates import infer_global
from numba.extending import models, register_model

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# "nnan" and "ninf" are left out: NaN marks a missing value and infinity a missing limit.
_OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "_nrt": False}
_PACKAGE = Path(__file__).parent.parent


def compiled(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    return cast(F, _cached(numba.njit, function, no_cfunc_wrapper=True))


def compiled_loop(function: F) -> F:
    """A `compiled` function that runs for long, and lets other threads run meanwhile."""
    return cast(F, _cached(numba.njit, function, no_cfunc_wrapper=True, nogil=True))


def routine(function: F) -> F:
    """Compile a function that only compiled code calls. From Python it runs uncompiled."""
    return _declared(function)


def inlined(function: F) -> F:
    """A `routine` so short that a call would cost more than its body."""
    return _declared(function, forceinline=True)


def summing(function: F) -> F:
    """A `routine` whose sums may be reordered, which lets them use vector instructions."""
    return _declared(function, fastmath={"contract", "nsz", "reassoc"})


def direct(function: Callable[..., T], *examples: object) -> Callable[..., T]:
    """A `compiled` function for arguments of the examples' types alone. It skips dispatch and all type checks.

    A state may be passed to it as its `_address`.
    """
    dispatcher: Any = function
    return cast(Callable[..., T], dispatcher.compile(tuple(map(numba.typeof, examples))))


def c_function(function: Callable[..., None], signature: Any) -> Any:
    """Compile a function that other compiled code reaches through its address."""
    return _cached(lambda **options: numba.cfunc(signature, **options), function)


class _Routine(types.Dispatcher):
    """Compiled once, where `register_jitable` compiles again for each kind of caller and each constant argument."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher)
        self._kept = dispatcher  # numba holds it only weakly

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return super().get_call_type(context, tuple(map(unliteral, args)), kws)


register_model(_Routine)(models.OpaqueModel)


def _declared(function: F, **options: Any) -> F:
    dispatcher = numba.njit(**_OPTIONS | options, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
    infer_global(function, _Routine(dispatcher))
    return function


def _cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    # numba names a cache file after the function and watches only that function's own source file. With a digest of
    # all that it might call in the name, a change elsewhere cannot leave it stale.
    function.__qualname__ += "_" + _digest()
    try:
        return compiler(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # no folder is writable
        return compiler(**_OPTIONS, **options)(function)


@cache
def _digest() -> str:
    """Covers every file of the package that holds compiled code or the state that it reads."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        if b"tightrope._jit" in (source := path.read_bytes()) or b"numba" in source or path.parent.name == "_utils":
            digest.update(source)
    return digest.hexdigest()[:12]
