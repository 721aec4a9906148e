"""Single-precision dot products and updates, 16 numbers at a time.

Vectors are padded to a multiple of 16, and none is empty. The compiler's own vectorised loops only pay off from about
a hundred numbers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from tightrope._jit.indexing import within
from tightrope._jit.iterating import as_short_loop
from tightrope._utils.arrays import address_of

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)
_INDEX = ir.IntType(32)
_FUSED = ("contract",)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = math.prod(shape)
    block = np.zeros(size + LANES, np.float32)
    skip = -address_of(block) % (4 * LANES) // 4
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
    as_short_loop(builder.cbranch(builder.icmp_signed("<", following, arrays[0].nitems), body, after))
    builder.position_at_end(after)


def _dots(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The dot product of each pair of arguments. They are summed side by side, in alternate lanes of one vector."""
    totals = [cgutils.alloca_once_value(builder, _ZEROS) for _ in args[::2]]
    with _blocks(context, builder, signature.args, args) as (blocks, _):
        for total, x, y in zip(totals, blocks[::2], blocks[1::2], strict=True):
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y, flags=_FUSED), flags=_FUSED), total)

    def pick(first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), list(lanes)))

    sums, count = builder.load(totals[0]), len(totals)
    sums = pick(sums, builder.load(totals[-1]), [j // count + LANES * (j % count) for j in range(count * LANES)])
    while (size := sums.type.count) > count:
        sums = builder.fadd(pick(sums, sums, range(size // 2)), pick(sums, sums, range(size // 2, size)))
    results = [builder.extract_element(sums, _INDEX(j)) for j in range(count)]
    return results[0] if count == 1 else context.make_tuple(builder, signature.return_type, results)


def _dot(_: Any, a: Any, b: Any) -> Any:
    return numba.float32(a, b), _dots


def _two_dots(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return numba.types.UniTuple(numba.float32, 2)(a, b, c, d), _dots


def _square(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with _blocks(context, builder, signature.args, args) as ((_, x), place):
            within("float32", builder.store(builder.fmul(x, x), place, align=4))
        return context.get_dummy_value()

    return numba.void(target, source), generate


def _adding(term: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `target += term(factor, *sources)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (target, factor, *sources), kinds = args, signature.args
        one = builder.insert_element(_ZEROS, factor, _INDEX(0))
        factors = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INDEX, LANES), None))
        with _blocks(context, builder, (kinds[0], *kinds[2:]), (target, *sources)) as ((old, *blocks), place):
            new = builder.fadd(old, term(builder, factors, *blocks), flags=_FUSED)
            within("float32", builder.store(new, place, align=4))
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

two_dots: Callable[..., tuple[float, float]] = intrinsic(_two_dots)
"""`two_dots(a, b, c, d)` is `dot(a, b), dot(c, d)` for vectors of one length, and quicker."""

square: Callable[[np.ndarray, np.ndarray], None] = intrinsic(_square)
"""`square(target, source)` is `target[:] = source**2`."""

add_scaled: Callable[[np.ndarray, float, np.ndarray], None] = intrinsic(_add_scaled)
"""`add_scaled(target, factor, source)` is `target += factor * source`."""

add_above: Callable[[np.ndarray, float, np.ndarray, np.ndarray], None] = intrinsic(_add_above)
"""`add_above(target, amount, values, limits)` is `target += amount * (values > limits)`."""
