"""The one place that calls numba's compiler.

Compiled code allocates nothing: every array belongs to a Python object. That lets numba drop reference counting,
which would otherwise cost more than the arithmetic of a small round.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, event, types
from numba.core.ccallback import CFunc
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global

from tightrope._jit import lowering
from tightrope._jit.cache import DiskCache
from tightrope._jit.pipeline import Pipeline, RoutinePipeline

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# "nnan" and "ninf" are left out: NaN marks a missing value and infinity a missing limit.
_OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "_nrt": False}


def compiled(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    return cast(F, _cached(function))


def compiled_loop(function: F) -> F:
    """A `compiled` function that runs for long, and lets other threads run meanwhile."""
    return cast(F, _cached(function, nogil=True))


def routine(function: F) -> F:
    """Compile a function that only compiled code calls. From Python it runs uncompiled."""
    return _declared(function)


def inlined(function: F) -> F:
    """A `routine` so short that a call would cost more than its body, or one that mostly calls large ones in turn.

    LLVM would otherwise optimise those once more for that level of calls.
    """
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
    result: Any = CFunc(function, (signature.args, signature.return_type), {}, dict(_OPTIONS), Pipeline)
    result._cache = DiskCache(function)
    result.compile()
    return result


@contextmanager
def on_compiling(notify: Callable[[], object]) -> Iterator[None]:
    """Call `notify` once if anything is compiled meanwhile. Reading the disk cache does not count."""
    notify_once = cache(notify)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            notify_once()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:run_pass", Listener()):
        yield


def _declared(function: F, **options: Any) -> F:
    @cache
    def compile_for(arguments: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), _OPTIONS | options | {"nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, None, RoutinePipeline)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return compile_for(tuple(map(unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return lowering.call(context, builder, compile_for(signature.args), arguments)

    lower_builtin(function, VarArg(types.Any))(call)
    infer_global(function, types.Function(Typing))
    return function


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(**_OPTIONS, no_cfunc_wrapper=True, pipeline_class=Pipeline, **options)(function)
    dispatcher._cache = DiskCache(function)
    return dispatcher
