"""Generates the code for `array[i, j]` and for loops, which is most of what compiled code does.

numba's general indexing takes far longer to compile. It also lets an index count from the end, which this does not.
"""

from typing import Any

from llvmlite import ir
from numba.core import analysis, cgutils, lowering, types
from numba.core.types.containers import BaseTuple
from numba.np.numpy_support import as_dtype


class Lower(lowering.Lower):  # type: ignore[misc]
    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not _is_plain(*signature.args):
            return super().lower_getitem(result, expression, array, index, signature)
        (address, shape), kind = self._locate(array, index, signature), signature.return_type
        if shape:
            value = array_at(self.context, self.builder, kind, address, shape)
        else:
            value = load(self.context, self.builder, kind, address, str(kind))
        return self.context.cast(self.builder, value, kind, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not (_is_plain(*signature.args[:2]) and len(_axes(signature.args[1])) == signature.args[0].ndim):
            return super().lower_setitem(array, index, value, signature)
        (address, _), kind = self._locate(array, index, signature), signature.args[0].dtype
        return store(self.context, self.builder, kind, address, str(kind), self._cast_var(value, kind))

    def lower_function_body(self) -> Any:
        result = super().lower_function_body()
        for header in analysis.compute_cfg_from_blocks(self.blocks).loops():
            jumps = [block.terminator for block in self.function.blocks]
            as_short_loop(*(jump for jump in jumps if jump and self.blkmap[header] in jump.operands))
        return result

    def delvar(self, name: str) -> None:
        """There are no references to count."""

    def _locate(self, array: Any, index: Any, signature: Any) -> tuple[Any, list[Any]]:
        """The address of an element or a row, and the lengths of the axes that are left."""
        builder, (kind, index_kind) = self.builder, signature.args[:2]
        model, value = self.context.data_model_manager[kind], self._cast_var(array, kind)
        shape = cgutils.unpack_tuple(builder, model.get(builder, value, "shape"))
        given, offset = self._cast_var(index, index_kind), cgutils.intp_t(0)
        indices = cgutils.unpack_tuple(builder, given) if isinstance(index_kind, BaseTuple) else [given]
        for axis, length in enumerate(shape):
            offset = builder.mul(offset, length, flags=["nsw"]) if axis else offset
            if axis < len(indices):
                at = self.context.cast(builder, indices[axis], _axes(index_kind)[axis], types.intp)
                if self.context.enable_boundscheck:
                    cgutils.do_boundscheck(self.context, builder, at, length, axis)
                offset = builder.add(offset, at, flags=["nsw"]) if axis else at
        return builder.gep(model.get(builder, value, "data"), [offset], inbounds=True), shape[len(indices) :]


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    sizes = [cgutils.intp_t(as_dtype(kind.dtype).itemsize)]
    count = shape[-1]
    for length in shape[-2::-1]:
        sizes.insert(0, builder.mul(count, sizes[-1]))
        count = builder.mul(count, length)
    model = context.data_model_manager[kind]
    value = ir.Constant(model.get_value_type(), None)
    for name, field in (("nitems", count), ("itemsize", sizes[-1]), ("data", address)):
        value = builder.insert_value(value, field, model.get_field_position(name))
    for name, fields in (("shape", shape), ("strides", sizes)):
        for axis, field in enumerate(fields):
            value = builder.insert_value(value, field, [model.get_field_position(name), axis])
    return value


def load(context: Any, builder: Any, kind: Any, address: Any, region: str) -> Any:
    return context.data_model_manager[kind].from_data(builder, within(region, builder.load(address)))


def store(context: Any, builder: Any, kind: Any, address: Any, region: str, value: Any) -> None:
    within(region, builder.store(context.data_model_manager[kind].as_data(builder, value), address))


def within(region: str, access: Any) -> Any:
    """Tell LLVM that a load or store meets none in another region, so that it need not read again after each write."""
    module, zero = access.module, cgutils.intp_t(0)
    kind = module.add_metadata([region, module.add_metadata(["tightrope"]), zero])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, zero]))
    return access


def as_short_loop(*jumps: Any) -> None:
    """Mark the jumps to one loop's start. Most loops are short, and unrolling would cost more checks than it saves."""
    module = jumps[0].module
    options = ["llvm.loop.unroll.disable"], ["llvm.loop.interleave.count", cgutils.int32_t(1)]
    hint = module.add_metadata([f"loop {len(module.metadata)}"])
    hint.operands = hint, *map(module.add_metadata, options)  # LLVM wants each loop's own node to name itself first
    for jump in jumps:
        jump.set_metadata("llvm.loop", hint)


def _axes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, BaseTuple) else (index,)


def _is_plain(array: Any, index: Any) -> bool:
    is_whole = all(isinstance(axis, types.Integer) for axis in _axes(index))
    return isinstance(array, types.Array) and array.layout == "C" and is_whole
