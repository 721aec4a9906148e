"""Generates the code for `array[i, j]` and `array[i, j:k]`. Unlike numba's, an index never counts from the end."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.np.numpy_support import as_dtype


def axes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, BaseTuple) else (index,)


def is_plain(array: Any, index: Any) -> bool:
    """Whether the index picks one stretch of memory: it is whole numbers, of which the last may be a slice instead."""
    whole = axes(index)[:-1] if axes(index)[-1] == types.slice2_type else axes(index)
    return isinstance(array, types.Array) and array.layout == "C" and all(isinstance(k, types.Integer) for k in whole)


def is_element(array: Any, index: Any) -> bool:
    return is_plain(array, index) and len(axes(index)) == array.ndim and isinstance(axes(index)[-1], types.Integer)


def length(context: Any, builder: Any, kind: Any, array: Any, axis: int = 0) -> Any:
    return builder.extract_value(array, [context.data_model_manager[kind].get_field_position("shape"), axis])


def locate(context: Any, builder: Any, kind: Any, array: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
    """The address of what the indices pick, and its shape."""
    model, offset = context.data_model_manager[kind], cgutils.intp_t(0)
    shape = [length(context, builder, kind, array, axis) for axis in range(kind.ndim)]
    left = shape[len(indices) :]
    for axis, size in enumerate(shape):
        offset = builder.mul(offset, size, flags=["nsw"]) if axis else offset
        if axis < len(indices):
            at = indices[axis]
            if at.type != cgutils.intp_t:
                at, count = _clipped(context, builder, at, size)
                left.insert(0, count)
            elif context.enable_boundscheck:
                _check(context, builder, builder.icmp_unsigned("<", at, size))
            offset = builder.add(offset, at, flags=["nsw"]) if axis else at
    return builder.gep(model.get(builder, array, "data"), [offset], inbounds=True), left


def _clipped(context: Any, builder: Any, given: Any, size: Any) -> tuple[Any, Any]:
    """A slice's start and length. As in NumPy, it stops at the axis's end."""

    def least(a: Any, b: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", a, b), a, b)

    start, stop = cgutils.unpack_tuple(builder, given, 2)
    if context.enable_boundscheck:
        _check(context, builder, builder.icmp_signed(">=", builder.or_(start, stop), start.type(0)))
    stop = least(stop, size)
    start = least(start, stop)
    return start, builder.sub(stop, start, flags=["nuw", "nsw"])


def _check(context: Any, builder: Any, fits: Any) -> None:
    """All of a function's checks share the block that raises."""
    failure = next((block for block in builder.function.blocks if block.name == "bad_index"), None)
    if failure is None:
        with builder.goto_block(failure := builder.append_basic_block("bad_index")):
            context.call_conv.return_user_exc(builder, IndexError, ("an index is negative or past the end",))
    builder.cbranch(fits, passed := builder.append_basic_block(), failure)
    builder.position_at_end(passed)


def read(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    """An element, or a view of an array."""
    return (
        array_at(context, builder, kind, address, shape) if shape else load(context, builder, kind, address, str(kind))
    )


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
    stored = within(region, builder.load(address))
    if kind == types.boolean:  # numba would branch
        return cgutils.is_not_null(builder, stored)
    return context.data_model_manager[kind].from_data(builder, stored)


def store(context: Any, builder: Any, kind: Any, address: Any, region: str, value: Any) -> None:
    within(region, builder.store(context.data_model_manager[kind].as_data(builder, value), address))


def within(region: str, access: Any) -> Any:
    """Tell LLVM that a load or store meets none in another region, so that it need not read again after each write."""
    module, zero = access.module, cgutils.intp_t(0)
    kind = module.add_metadata([region, module.add_metadata(["tightrope"]), zero])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, zero]))
    return access
