"""numba's compiler, without the work that it would repeat.

It would optimise each routine and make machine code of it, and then again within each caller up the chain. Here a
function is optimised once, together with all the routines that it calls.
"""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import register_pass
from numba.core.types.misc import unliteral

from tightrope._jit.lowering import EXTREMES, Lower, are_numbers

_UNUSED = (
    *(untyped_passes.InlineClosureLikes, typed_passes.InlineOverloads, typed_passes.NopythonRewrites),
    *(untyped_passes.IRProcessing, typed_passes.IRLegalization),  # they find where to let go of references
    *(untyped_passes.GenericRewrites, untyped_passes.RewriteSemanticConstants),  # they look for constants, as LLVM will
)


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """A routine's code as it was generated. It never runs on its own."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


class _Whole(_Part):
    def finalize(self) -> None:
        module, libraries = self._final_module, _needed(self, {})
        self._linking_libraries = [each for each in libraries if not isinstance(each, _Part)]
        parts = [each._final_module for each in libraries if isinstance(each, _Part)]
        for part in parts:
            module.link_in(part, preserve=True)
        for name in (function.name for part in parts for function in part.functions if not function.is_declaration):
            module.get_function(name).linkage = "internal"
        JITCodeLibrary.finalize(self)


def _needed(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    for other in library._linking_libraries:
        if other not in found:
            found[other] = None
            if isinstance(other, _Part):
                _needed(other, found)
    return found


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "tightrope_lowering"
    lowering_class = Lower


@cache
class _Typing:
    """Remembers the type of each operation, which numba would find again by trying hundreds of candidates."""

    def __init__(self, context: Any) -> None:
        self.context, self.resolve_setitem = context, cache(context.resolve_setitem)
        self._resolve = cache(lambda function, arguments: context.resolve_function_type(function, arguments, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def resolve_function_type(self, function: Any, arguments: Any, kws: Any) -> Any:
        if kws:
            return self.context.resolve_function_type(function, arguments, kws)
        if getattr(function, "typing_key", None) in EXTREMES and len(arguments) > 1 and are_numbers(arguments):
            return self.context.unify_types(*map(unliteral, arguments))(*arguments)  # numba would compile a function
        return self._resolve(function, tuple(arguments))


class RoutinePipeline(compiler.Compiler):  # type: ignore[misc]
    library = _Part

    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        ours = {typed_passes.NativeLowering: _Lowering}
        manager.passes = [(ours.get(step, step), text) for step, text in manager.passes if step not in _UNUSED]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state, was_collecting = self.state, gc.isenabled()
        state.typingctx = _Typing(state.typingctx)
        state.library = self.library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        gc.disable()  # the compiler keeps most of what it makes, so collections would only take time
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class Pipeline(RoutinePipeline):
    library = _Whole
