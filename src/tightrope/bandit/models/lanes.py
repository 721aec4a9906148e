"""Single-precision dot products and updates, 16 numbers at a time.

Vectors are padded to a multiple of 16, and none is empty. The compiler's own vectorised loops only pay off from about
a hundred numbers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)
_FUSED = ("contract",)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = math.prod(shape)
    block = np.zeros(size + LANES, np.float32)
    skip = -block.ctypes.data % (4 * LANES) // 4
    return block[skip : skip + size].reshape(shape)


@contextmanager
def _blocks(context: Any, builder: Any, kinds: Any, values: Any) -> Iterator[tuple[list[Any], Any]]:
    """A loop over the length of the first array. It gives each array's block, and the address of the first."""
    arrays = [context.make_array(kind)(context, builder, value) for kind, value in zip(kinds, values, strict=True)]
    word, before, body = arrays[0].nitems.type, builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    at = builder.phi(word)
    places = [builder.bitcast(builder.gep(array.data, [at]), _VECTOR.as_pointer()) for array in arrays]
    yield [builder.load(place, align=4) for place in places], places[0]
    following, after = builder.add(at, word(LANES)), builder.append_basic_block()
    at.add_incoming(word(0), before)
    at.add_incoming(following, body)
    back = builder.cbranch(builder.icmp_signed("<", following, arrays[0].nitems), body, after)
    back.set_metadata("llvm.loop", _not_unrolled(builder.module))
    builder.position_at_end(after)


def _not_unrolled(module: Any) -> Any:
    """Most vectors are a few blocks long, and the checks of an unrolled loop would cost more than the loop."""
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    hint = module.add_metadata([f"loop {len(module.metadata)}"])
    hint.operands = hint, option  # LLVM wants each loop's own node, which names itself first
    return hint


def _dot(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = cgutils.alloca_once_value(builder, _ZEROS)
        with _blocks(context, builder, signature.args, args) as ((x, y), _):
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y, flags=_FUSED), flags=_FUSED), total)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(0), builder.load(total)], fastmath=("reassoc", "nsz"))

    return numba.float32(a, b), generate


def _square(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with _blocks(context, builder, signature.args, args) as ((_, x), place):
            builder.store(builder.fmul(x, x), place, align=4)
        return context.get_dummy_value()

    return numba.void(target, source), generate


def _adding(term: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `target += term(factor, *sources)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (target, factor, *sources), kinds = args, signature.args
        one = builder.insert_element(_ZEROS, factor, ir.IntType(32)(0))
        factors = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        with _blocks(context, builder, (kinds[0], *kinds[2:]), (target, *sources)) as ((old, *blocks), place):
            builder.store(builder.fadd(old, term(builder, factors, *blocks), flags=_FUSED), place, align=4)
        return context.get_dummy_value()

    return generate


def _add_scaled(_: Any, target: Any, factor: Any, source: Any) -> Any:
    return numba.void(target, numba.float32, source), _adding(lambda builder, f, x: builder.fmul(f, x, flags=_FUSED))


def _add_above(_: Any, target: Any, amount: Any, values: Any, limits: Any) -> Any:
    def term(builder: Any, amount: Any, values: Any, limits: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values, limits), amount, _ZEROS)

    return numba.void(target, numba.float32, values, limits), _adding(term)


dot: Callable[[np.ndarray, np.ndarray], float] = intrinsic(_dot)
"""`dot(a, b)`, over the length of `a`."""

square: Callable[[np.ndarray, np.ndarray], None] = intrinsic(_square)
"""`square(target, source)` is `target[:] = source**2`."""

add_scaled: Callable[[np.ndarray, float, np.ndarray], None] = intrinsic(_add_scaled)
"""`add_scaled(target, factor, source)` is `target += factor * source`."""

add_above: Callable[[np.ndarray, float, np.ndarray, np.ndarray], None] = intrinsic(_add_above)
"""`add_above(target, amount, values, limits)` is `target += amount * (values > limits)`."""
