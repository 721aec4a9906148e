"""Single-precision dot products and updates, 16 numbers at a time.

Vectors are padded to a multiple of 16. The compiler's own vectorised loops only pay off from about a hundred numbers.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSED = ("contract",)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def _blocks(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, list[Any]]:
    arrays = [context.make_array(kind)(context, builder, value) for kind, value in zip(kinds, values, strict=True)]
    count = builder.udiv(arrays[0].nitems, arrays[0].nitems.type(LANES))
    return count, [builder.bitcast(array.data, _VECTOR.as_pointer()) for array in arrays]


def _dot(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, pointers = _blocks(context, builder, signature.args, args)
        total = cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None))
        with cgutils.for_range(builder, count) as loop:
            x, y = (builder.load(builder.gep(pointer, [loop.index]), align=4) for pointer in pointers)
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y, flags=_FUSED), flags=_FUSED), total)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(0), builder.load(total)], fastmath=("reassoc", "nsz"))

    return numba.float32(a, b), generate


def _add_scaled(_: Any, target: Any, factor: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, (to, origin) = _blocks(context, builder, signature.args[::2], args[::2])
        one = builder.insert_element(ir.Constant(_VECTOR, None), args[1], ir.IntType(32)(0))
        spread = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        with cgutils.for_range(builder, count) as loop:
            place = builder.gep(to, [loop.index])
            change = builder.fmul(spread, builder.load(builder.gep(origin, [loop.index]), align=4), flags=_FUSED)
            builder.store(builder.fadd(builder.load(place, align=4), change, flags=_FUSED), place, align=4)
        return context.get_dummy_value()

    return numba.void(target, numba.float32, source), generate


dot: Callable[[np.ndarray, np.ndarray], float] = intrinsic(_dot)
"""`dot(a, b)`, over the length of `a`."""

add_scaled: Callable[[np.ndarray, float, np.ndarray], None] = intrinsic(_add_scaled)
"""`add_scaled(target, factor, source)` is `target += factor * source`."""


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    block = np.zeros(size + LANES, np.float32)
    skip = -block.ctypes.data % (4 * LANES) // 4
    return block[skip : skip + size].reshape(shape)
