"""Boxes of an iteration space, views of operands over them, and what a body depends on."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dispatch_ir.graph import (
    Access,
    Apply,
    Argument,
    Extract,
    LoopIndex,
    Scalar,
    Structured,
    Subscript,
)
from dispatch_ir.reference.formats import OutOfRangeError
from dispatch_ir.reference.intervals import View
from dispatch_ir.sample import Array

# Elements in the largest array of a box: few enough for the cache, or enough for BLAS.
_STREAMED = 1 << 16
_REUSED = 1 << 21
_SHORTEST_ROW = 128


@dataclass(frozen=True, eq=False)
class Box:
    """The loop indices ``starts + steps @ point``, for each point of an array of ``shape``."""

    shape: tuple[int, ...]
    starts: Array
    steps: Array

    @staticmethod
    def at(starts: Sequence[int], shape: Sequence[int]) -> Box:
        """Gives the box with one axis for each loop."""
        return Box(tuple(shape), np.array(starts, np.int64), np.eye(len(shape), dtype=np.int64))

    def indices(self, loop: int) -> Array:
        """Gives one loop's index at each point."""
        indices = np.full((1,) * len(self.shape), self.starts[loop])
        for step, axis in zip(self.steps[loop], np.indices(self.shape, sparse=True), strict=True):
            indices = indices + step * axis if step else indices
        return indices

    def view(self, subscripts: Sequence[Subscript]) -> View:
        """Gives the view of a tensor through an indexing map that `check_access` has passed."""
        starts, steps = self._follow(subscripts)
        shape = np.where(steps.any(axis=0), self.shape, 1).tolist()

        def view(array: Array) -> Array:
            array = np.asarray(array)
            corner = array[tuple(slice(start, None) for start in starts)] if array.ndim else array
            return as_strided(corner, shape, (np.array(array.strides, np.int64) @ steps).tolist())

        return view

    def through(self, read: Sequence[Subscript], written: Sequence[Subscript]) -> Box:
        """Gives the loops of a producer that write, by a permutation, what this box reads."""
        starts, steps = self._follow(read)
        order = np.argsort([each.weights.index(1) for each in written])
        return Box(self.shape, starts[order], steps[order])

    def _follow(self, subscripts: Sequence[Subscript]) -> tuple[Array, Array]:
        weights = np.array([each.weights for each in subscripts], np.int64)
        weights = weights.reshape(len(subscripts), len(self.starts))
        offsets = np.array([each.offset for each in subscripts], np.int64)
        return offsets + weights @ self.starts, weights @ self.steps


def loops_in(subscripts: Sequence[Subscript]) -> frozenset[int]:
    """Gives the loops that an indexing map depends on."""
    return frozenset(n for each in subscripts for n, weight in enumerate(each.weights) if weight)


def is_plain(subscript: Subscript) -> bool:
    """Tells whether a subscript is just one loop's index."""
    return not subscript.offset and [weight for weight in subscript.weights if weight] == [1]


def is_permutation(subscripts: Sequence[Subscript]) -> bool:
    """Tells whether an indexing map names each loop once."""
    count = len(loops_in(subscripts))
    return all(is_plain(each) and len(each.weights) == count for each in subscripts)


def check_access(access: Access, shape: Sequence[int], extents: Sequence[int]) -> None:
    """Raises `OutOfRangeError` unless an operand's shape agrees with the loops' extents."""
    for axis, (subscript, size) in enumerate(zip(access.subscripts, shape, strict=True)):
        spans = [w * (extent - 1) for w, extent in zip(subscript.weights, extents, strict=True)]
        first = subscript.offset + sum(span for span in spans if span < 0)
        last = subscript.offset + sum(span for span in spans if span > 0)
        fits = last == size - 1 if is_plain(subscript) else first >= 0 and last < size
        if all(extents) and not fits:
            raise OutOfRangeError(
                f"the loops cover indices {first} to {last} on axis {axis} "
                f"of an operand of shape {'x'.join(map(str, shape))}"
            )


def tiles(
    extents: Sequence[int], parallel: Collection[int], arrays: Collection[frozenset[int]]
) -> Iterator[Box]:
    """Cuts the parallel loops so that arrays, each over some of the loops, stay small."""
    tile = list(extents)

    def size(loops: frozenset[int]) -> int:
        return math.prod(tile[loop] for loop in loops)

    def can_cut(loop: int) -> bool:
        return loop in parallel and tile[loop] > (_SHORTEST_ROW if loop == len(tile) - 1 else 1)

    limit = _REUSED if math.prod(extents) >= 16 * max(map(size, arrays)) else _STREAMED
    while cuts := [n for loops in arrays if size(loops) > limit for n in loops if can_cut(n)]:
        loop = min(cuts) if limit == _STREAMED else max(cuts, key=tile.__getitem__)
        tile[loop] = -(-tile[loop] // 2)
    for starts in product(*(range(0, n, step) for n, step in zip(extents, tile, strict=True))):
        yield Box.at(starts, np.minimum(tile, np.subtract(extents, starts)).tolist())


def sources(*roots: Scalar) -> set[Scalar]:
    """Gives scalars together with all that they are computed from."""
    found: set[Scalar] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.operands if isinstance(node, Apply) else ()
            pending += node.indices if isinstance(node, Extract) else ()
    return found


def loops_behind(op: Structured, node: Scalar) -> frozenset[int]:
    """Gives the loops along which a scalar varies."""
    accesses = op.inputs + op.outputs
    loops: set[int] = set()
    for each in sources(node):
        if isinstance(each, Argument):
            loops |= loops_in(accesses[each.position].subscripts)
        elif isinstance(each, LoopIndex):
            loops.add(each.loop)
    return frozenset(loops)


def accumulator_of(op: Structured, node: Scalar) -> int | None:
    """Gives the result whose running value a scalar is, if it is one."""
    if isinstance(node, Argument) and node.position >= len(op.inputs):
        return node.position - len(op.inputs)
    return None


def is_term(op: Structured, node: Scalar) -> bool:
    """Tells whether a scalar is independent of every running value."""
    return all(accumulator_of(op, each) is None for each in sources(node))
