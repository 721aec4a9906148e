"""Generates the code for loops, indices, calls and arithmetic, which is most of what compiled code does.

numba's general forms are several times as long, and compile time goes by length. All else is left to numba.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite import ir
from numba.core import analysis, cgutils, lowering, types
from numba.core.ir import Assign
from numba.core.types.containers import BaseTuple, Pair

from tightrope._jit import indexing, iterating

EXTREMES = {min: operator.lt, max: operator.gt}
_TWO = types.IntegerLiteral(2)


def call(context: Any, builder: Any, callee: Any, arguments: Any) -> Any:
    """Call a routine. It leaves any error where the caller's own would go."""
    kind, packer = callee.signature.return_type, context.get_arg_packer(callee.signature.args)
    if isinstance(kind, types.misc.Optional):
        raise TypeError(f"{callee.fndesc.qualname} must return a value on every path, or on none")
    context.add_linking_libs([callee.library])
    function = context.declare_function(builder.module, callee.fndesc)
    result, error = cgutils.alloca_once(builder, function.args[0].type.pointee), builder.function.args[1]
    code = builder.call(function, [result, error, *packer.as_arguments(builder, arguments)])
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
        builder.ret(code)
    value = builder.load(result)
    if kind == types.boolean:  # numba would branch
        return cgutils.is_not_null(builder, value)
    return context.get_returned_value(builder, kind, value)


def are_numbers(kinds: Any) -> bool:
    return all(isinstance(kind, types.Number | types.Boolean) for kind in kinds)


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def extract_value(self, whole: Any, place: Any, name: str = "") -> Any:
        """Most fields are read from a value that was just put together, and need no instruction."""
        path, source = list(place) if isinstance(place, list | tuple) else [place], whole
        while isinstance(source, ir.InsertValue):
            shared = min(len(path), len(source.indices))
            if list(source.indices) == path:
                return source.value
            if list(source.indices[:shared]) == path[:shared]:
                break
            source = source.aggregate
        return super().extract_value(whole, place, name)


class Lower(lowering.Lower):  # type: ignore[misc]
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _Builder(self.entry_block)

    def _find_singly_assigned_variable(self) -> None:
        """A variable that is set once, before all its uses, needs no place in memory."""
        dominators, blocks = analysis.compute_cfg_from_blocks(self.blocks).dominators(), self.blocks.items()
        setters = [(each.target.name, label) for label, block in blocks for each in block.find_insts(Assign)]
        counts = Counter(name for name, _ in setters)
        home = {name: label for name, label in setters if counts[name] == 1}
        for label, used in analysis.compute_use_defs(self.blocks).usemap.items():
            for name in used & home.keys():
                if not (home[name] < label and home[name] in dominators.get(label, ())):
                    del home[name]
        self._singly_assigned_vars, self._blk_local_varmap = set(home), dict[str, Any]()

    def lower_expr(self, result: Any, expression: Any) -> Any:
        if expression.op in ("getiter", "iternext", "pair_first", "pair_second"):
            kind, value = self.typeof(expression.value.name), self.loadvar(expression.value.name)
            if expression.op == "getiter" and iterating.is_iterable(kind):
                return iterating.start(self.builder, kind, value)
            if expression.op == "iternext" and iterating.is_iterator(kind):
                return iterating.advance(self.context, self.builder, kind, value)
            if isinstance(kind, Pair):
                place = int(expression.op == "pair_second")
                value = self.builder.extract_value(value, place)
                return self.context.cast(self.builder, value, kind.key[place], result)
        return super().lower_expr(result, expression)

    def lower_call(self, result: Any, expression: Any) -> Any:
        function = None if expression.vararg else getattr(self.typeof(expression.func.name), "typing_key", None)
        signature, arguments = self.fndesc.calltypes[expression], expression.args
        kind = signature.return_type
        if function is len and isinstance(signature.args[0], types.Array):
            array = self._cast_var(arguments[0], signature.args[0])
            value = indexing.length(self.context, self.builder, signature.args[0], array)
        elif function is range and kind == types.range_state64_type:
            value = iterating.new_range(self.builder, [self._cast_var(each, types.int64) for each in arguments])
        elif function in EXTREMES and len(arguments) > 1 and are_numbers(signature.args):
            value, *others = (self._cast_var(each, kind) for each in arguments)
            beats = self.context.get_function(EXTREMES[function], types.boolean(kind, kind))
            for other in others:
                value = self.builder.select(beats(self.builder, (other, value)), other, value)
        else:
            return super().lower_call(result, expression)
        return self.context.cast(self.builder, value, kind, result)

    def lower_binop(self, result: Any, expression: Any, op: Any) -> Any:
        signature, operands = self.fndesc.calltypes[expression], [expression.lhs, expression.rhs]
        if not are_numbers(signature.args):
            return super().lower_binop(result, expression, op)
        if op is operator.pow and self.typeof(expression.rhs.name) == _TWO:
            kind = signature.return_type
            op, signature, operands = operator.mul, kind(kind, kind), [expression.lhs] * 2
        values = list(map(self._cast_var, operands, signature.args))
        value = self.context.get_function(op, signature)(self.builder, values)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not indexing.is_plain(*signature.args):
            return super().lower_getitem(result, expression, array, index, signature)
        value = indexing.read(self.context, self.builder, signature.return_type, *self._locate(array, index, signature))
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not indexing.is_element(*signature.args[:2]):
            return super().lower_setitem(array, index, value, signature)
        (address, _), kind = self._locate(array, index, signature), signature.args[0].dtype
        return indexing.store(self.context, self.builder, kind, address, str(kind), self._cast_var(value, kind))

    def lower_function_body(self) -> Any:
        result = super().lower_function_body()
        for header in analysis.compute_cfg_from_blocks(self.blocks).loops():
            jumps = [block.terminator for block in self.function.blocks]
            iterating.as_short_loop(*(jump for jump in jumps if jump and self.blkmap[header] in jump.operands))
        return result

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        """With no reference to count, and nothing to tell a debugger."""
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, kind, name=name)

    def _locate(self, array: Any, index: Any, signature: Any) -> tuple[Any, list[Any]]:
        kind, index_kind = signature.args[:2]
        given, kinds = self._cast_var(index, index_kind), indexing.axes(index_kind)
        values = cgutils.unpack_tuple(self.builder, given) if isinstance(index_kind, BaseTuple) else [given]
        indices = [
            value if each == types.slice2_type else self.context.cast(self.builder, value, each, types.intp)
            for value, each in zip(values, kinds, strict=True)
        ]
        return indexing.locate(self.context, self.builder, kind, self._cast_var(array, kind), indices)
