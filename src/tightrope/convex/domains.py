"""The simple sets that every decision lies in, and their exact projections."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightrope._jit.compiling import compiled, direct, routine, summing
from tightrope._jit.state import Ints, Ints2, Reals
from tightrope._utils.validation import number, whole
from tightrope.convex.choices import Choice
from tightrope.convex.vectors import LARGEST, Floats, finite, floats, squared_distance, total

BALL, SIMPLEX = 0, 1


class Domain(Choice):
    """A product of intervals, balls and simplices. The subclasses differ only in how they are written down."""

    low: Reals  # the smallest box that holds the domain
    high: Reals
    center: Reals
    blocks: Ints2  # kind, first coordinate and end of each ball or simplex
    sizes: Reals  # its radius or total
    simplex_of: Ints  # for each coordinate, the block of its simplex, or -1

    def _lay_out(self, low: Floats, high: Floats, center: Floats, blocks: Any = (), sizes: Any = ()) -> None:
        self.low, self.high, self.center = low.copy(), high.copy(), center.copy()
        self.blocks, self.sizes = np.reshape(blocks, (-1, 3)), sizes
        self.simplex_of = np.full(len(low), -1)
        for block, (kind, first, end) in enumerate(self.blocks):
            if kind == SIMPLEX:
                self.simplex_of[first:end] = block

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def extents(self) -> Floats:
        """Each coordinate's share of the diameter: an interval's width, or an even share of a ball's or simplex's."""
        extents = self.high - self.low
        for (kind, first, end), size in zip(self.blocks, self.sizes, strict=True):
            extents[first:end] = size * math.sqrt((4 if kind == BALL else 2) / (end - first))
        return extents

    @property
    def farthest(self) -> float:
        """The distance from the center to the farthest point."""
        squares = ((self.high - self.low) / 2) ** 2
        for (kind, first, end), size in zip(self.blocks, self.sizes, strict=True):
            squares[first:end] = 0.0
            squares[first] = size**2 * (1 if kind == BALL else 1 - 1 / (end - first))
        return math.sqrt(squares.sum())

    def project(self, point: ArrayLike) -> Floats:
        """The point of the domain that is nearest to `point`."""
        result = finite("the point", point, self.low.shape).copy()
        _projector()(self, result)
        return result

    def checked(self, name: str, given: ArrayLike, tolerance: float = 1e-6) -> Floats:
        """A point that a user says is in the domain, rid of its rounding."""
        point = finite(name, given, self.low.shape)
        nearest = self.project(point)
        if (outside := np.abs(point - nearest) > tolerance * (self.high - self.low + np.abs(point))).any():
            j = outside.argmax()
            raise ValueError(
                f"{name} is outside the domain: position {j} is {point[j]:g}, and {nearest[j]:g} at the nearest point"
            )
        return nearest

    def lowest(self, slope: Floats) -> Floats:
        """A point of the domain at which `slope @ point` is smallest."""
        point = np.where(slope > 0, self.low, self.high)
        for (kind, first, end), size in zip(self.blocks, self.sizes, strict=True):
            part = slope[first:end]
            if kind == BALL:
                point[first:end] = self.center[first:end] - size * part / (np.linalg.norm(part) or 1.0)
            else:
                point[first:end] = size * (np.arange(end - first) == part.argmin())
        return point

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of dimension {self.dimension}>"


class Box(Domain):
    """The points with `low <= x <= high`. One of the two may be a single number."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        low, high = finite("a Box's low", low), finite("a Box's high", high)
        if low.ndim and high.ndim and low.shape != high.shape:
            raise ValueError(f"a Box's low has shape {low.shape}, but its high has shape {high.shape}")
        low, high = np.broadcast_arrays(_coordinates("a Box's low", low), _coordinates("a Box's high", high))
        if (low > high).any():
            j = (low > high).argmax()
            raise ValueError(f"the Box is empty: at position {j}, low is {low[j]:g} and high is {high[j]:g}")
        self._lay_out(low, high, (low + high) / 2)
        self._arguments = {"low": self.low, "high": self.high}


class Ball(Domain):
    """The points within a Euclidean distance `radius` of `center`."""

    def __init__(self, center: ArrayLike, radius: float) -> None:
        center = _coordinates("a Ball's center", finite("a Ball's center", center))
        radius = number("a Ball's radius", radius, at_least=0, at_most=LARGEST)
        self._lay_out(center - radius, center + radius, center, [BALL, 0, len(center)], [radius])
        self._arguments = {"center": self.center, "radius": radius}


class Simplex(Domain):
    """The points whose `n` coordinates are at least zero and add up to `total`."""

    def __init__(self, n: int, total: float = 1) -> None:
        n = whole("a Simplex's n", n, at_most=1e9)
        total = number("a Simplex's total", total, at_least=0, at_most=LARGEST)
        self._lay_out(np.zeros(n), np.full(n, total), np.full(n, total / n), [SIMPLEX, 0, n], [total])
        self._arguments = {"n": n, "total": total}


class Product(Domain):
    """A point of each domain, joined end to end."""

    def __init__(self, *domains: Domain) -> None:
        if not domains:
            raise ValueError("the Product is empty: give it at least one domain")
        for domain in domains:
            if not isinstance(domain, Domain):
                raise TypeError(f"a Product takes domains, each as its own argument, not a {type(domain).__name__}")
        firsts = np.cumsum([0] + [domain.dimension for domain in domains[:-1]])
        blocks = [domain.blocks + np.array([0, first, first]) for domain, first in zip(domains, firsts, strict=True)]
        low, high, center, sizes = (
            np.concatenate([getattr(domain, name) for domain in domains]) for name in ("low", "high", "center", "sizes")
        )
        self._lay_out(low, high, center, np.concatenate(blocks), sizes)
        self._arguments = {"*": list(domains)}


def _coordinates(name: str, value: ArrayLike) -> Floats:
    array = np.atleast_1d(floats(name, value))
    if array.ndim > 1:
        raise ValueError(f"{name} must have one dimension, not shape {array.shape}")
    if not array.size:
        raise ValueError(f"{name} is empty: a domain needs at least one coordinate")
    return array


@routine
def project(domain: Domain, point: Floats) -> None:
    for block in range(len(domain.sizes)):
        first, end = domain.blocks[block, 1], domain.blocks[block, 2]
        if domain.blocks[block, 0] == BALL:
            _onto_ball(point[first:end], domain.center[first:end], domain.sizes[block])
        else:
            _onto_simplex(point[first:end], domain.sizes[block])
    low, high = domain.low, domain.high
    for j in range(len(point)):
        point[j] = min(max(point[j], low[j]), high[j])


@routine
def _onto_ball(point: Floats, center: Floats, radius: float) -> None:
    distance = math.sqrt(squared_distance(point, center))
    if distance > radius:
        for j in range(len(point)):
            point[j] = center[j] + (point[j] - center[j]) * (radius / distance)


@routine
def _onto_simplex(point: Floats, size: float) -> None:
    """Michelot's method: lower every coordinate by a threshold, which rises until the same ones stay above it."""
    top = point[0]
    for j in range(len(point)):
        top = max(top, point[j])
    for j in range(len(point)):
        point[j] -= top  # or a far point would lose the total to rounding
    threshold, before = -size, len(point) + 1
    while True:
        count, above = _above(point, threshold)
        if count >= before or count == 0:
            break
        threshold, before = (above - size) / count, count
    for j in range(len(point)):
        point[j] -= threshold  # `project` clips what falls below zero


@summing
def _above(point: Floats, threshold: float) -> tuple[int, float]:
    count, result = 0, 0.0
    for j in range(len(point)):
        count += 1 if point[j] > threshold else 0
        result += point[j] if point[j] > threshold else 0.0
    return count, result


@routine
def flatten(domain: Domain, slope: Floats) -> None:
    """Remove what is common to a simplex's coordinates. That part of a gradient cannot move a point."""
    for block in range(len(domain.sizes)):
        if domain.blocks[block, 0] == SIMPLEX:
            part = slope[domain.blocks[block, 1] : domain.blocks[block, 2]]
            _shift(part, part[0])  # first, so that equal entries give exactly zero
            _shift(part, total(part) / len(part))


@routine
def _shift(values: Floats, amount: float) -> None:
    for j in range(len(values)):
        values[j] -= amount


@routine
def pool(domain: Domain, values: Floats) -> None:
    """Give the coordinates of each ball and simplex their mean. They must share a step for `project` to be exact."""
    for block in range(len(domain.sizes)):
        part = values[domain.blocks[block, 1] : domain.blocks[block, 2]]
        part[:] = total(part) / len(part)


@compiled
def _project(domain: Domain, point: Floats) -> None:
    project(domain, point)


@cache
def _projector() -> Any:
    return direct(_project, Domain(), np.zeros(1))
