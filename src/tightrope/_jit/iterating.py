"""Generates `for` loops over a range or a vector. Their iterators have numba's layout, and need less code to move."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.iterators import ArrayIterator, EnumerateType

from tightrope._jit import indexing

_WORD = cgutils.intp_t


def is_iterable(kind: Any) -> bool:
    return bool(kind == types.range_state64_type or indexing.is_element(kind, types.intp))


def is_iterator(kind: Any) -> bool:
    kind = kind.source_type if isinstance(kind, EnumerateType) and _is_over_vector(kind.source_type) else kind
    return bool(kind == types.range_iter64_type or _is_over_vector(kind))


def _is_over_vector(kind: Any) -> bool:
    return isinstance(kind, ArrayIterator) and is_iterable(kind.array_type)


def new_range(builder: Any, arguments: list[Any]) -> Any:
    start, stop, step, *_ = [_WORD(0)] * (len(arguments) == 1) + arguments + [_WORD(1)]
    return cgutils.make_anonymous_struct(builder, [start, stop, step])


def start(builder: Any, kind: Any, iterable: Any) -> Any:
    """An iterator. Its first field is the address of its position."""
    if isinstance(kind, types.Array):
        return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, _WORD(0)), iterable])
    first, stop, step = cgutils.unpack_tuple(builder, iterable, 3)
    position = cgutils.alloca_once_value(builder, first)
    return cgutils.make_anonymous_struct(builder, [position, stop, step, position.type(None)])


def advance(context: Any, builder: Any, kind: Any, iterator: Any) -> Any:
    """A pair of the next value, and whether there is one."""
    position, source = cgutils.unpack_tuple(builder, iterator, 2)
    at = builder.load(position)
    step = builder.extract_value(iterator, 2) if kind == types.range_iter64_type else _WORD(1)
    builder.store(builder.add(at, step, flags=["nsw"]), position)
    if isinstance(kind, EnumerateType):
        element, is_valid = cgutils.unpack_tuple(builder, advance(context, builder, kind.source_type, source), 2)
        value = context.make_tuple(builder, kind.yield_type, [at, element])
    elif isinstance(kind, ArrayIterator):
        value, is_valid = _element(context, builder, kind.array_type, source, at)
    else:
        below, above = builder.icmp_signed("<", at, source), builder.icmp_signed(">", at, source)
        value, is_valid = at, builder.select(builder.icmp_signed("<", step, _WORD(0)), above, below)
    return cgutils.make_anonymous_struct(builder, [value, is_valid])


def _element(context: Any, builder: Any, kind: Any, vector: Any, at: Any) -> tuple[Any, Any]:
    is_valid, before = builder.icmp_signed("<", at, indexing.length(context, builder, kind, vector)), builder.block
    with builder.if_then(is_valid):
        element = indexing.read(context, builder, kind.dtype, *indexing.locate(context, builder, kind, vector, [at]))
        inside = builder.block
    value = builder.phi(element.type)
    value.add_incoming(element.type(ir.Undefined), before)
    value.add_incoming(element, inside)
    return value, is_valid


def as_short_loop(*jumps: Any) -> None:
    """Mark the jumps to one loop's start. Most loops are short, and unrolling would cost more checks than it saves."""
    module = jumps[0].module
    options = ["llvm.loop.unroll.disable"], ["llvm.loop.interleave.count", cgutils.int32_t(1)]
    hint = module.add_metadata([f"loop {len(module.metadata)}"])
    hint.operands = hint, *map(module.add_metadata, options)  # LLVM wants each loop's own node to name itself first
    for jump in jumps:
        jump.set_metadata("llvm.loop", hint)
