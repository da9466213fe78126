"""Evaluates the body of a structured op over a box of its loops, all points at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Protocol

import numpy as np

from dispatch_ir.graph import (
    Access,
    Apply,
    Argument,
    Extract,
    LinalgExt,
    LoopIndex,
    Number,
    Result,
    Scalar,
    Shape,
    Structured,
    Symbol,
    Tensor,
)
from dispatch_ir.reference.boxes import Box, check_access, is_permutation, sources
from dispatch_ir.reference.formats import NoReferenceError, OutOfRangeError
from dispatch_ir.reference.intervals import Interval, either, exact
from dispatch_ir.reference.scalars import apply, given
from dispatch_ir.sample import Array

# An elementwise result with more elements is computed box by box, as its consumer reads it.
_LARGEST_KEPT = 1 << 22


class Intervals(Protocol):
    """The tensors and symbols of one call."""

    def tensor(self, node: Tensor) -> Interval: ...

    def sizes(self, shape: Shape) -> tuple[int, ...]: ...

    def symbol(self, symbol: Symbol) -> int | float: ...


@dataclass(frozen=True)
class Frame:
    """The scalars of a body. Each has the box's rank, and length 1 on axes that it ignores."""

    values: Intervals
    box: Box
    accesses: Sequence[Access] = ()
    known: dict[Scalar, Interval] = field(default_factory=dict)

    def scalar(self, node: Scalar) -> Interval:
        """Evaluates a node, once."""
        if node not in self.known:
            self.known[node] = self._evaluate(node)
        return self.known[node]

    def read(self, access: Access) -> Interval:
        """Gives the element of an operand at each point."""
        match access.tensor:
            case Result(op=Structured() as op, position=position) if self._streams(access, op):
                return self._produce(access, op, position)
        return self.values.tensor(access.tensor).map(self.box.view(access.subscripts))

    def _evaluate(self, node: Scalar) -> Interval:
        match node:
            case Number() | Symbol():
                value = node.value if isinstance(node, Number) else self.values.symbol(node)
                return given(np.full((1,) * len(self.box.shape), value), node.element)
            case Argument():
                return self.read(self.accesses[node.position])
            case LoopIndex():
                return exact(self.box.indices(node.loop))
            case Apply():
                return apply(node, [self.scalar(operand) for operand in node.operands])
            case Extract():
                return self._gather(node)

    def _gather(self, node: Extract) -> Interval:
        source = self.values.tensor(node.source)
        indices = [self.scalar(index) for index in node.indices]
        for axis, (index, size) in enumerate(zip(indices, source.shape, strict=True)):
            if not index.options:
                raise NoReferenceError("a gather's index is undefined, or depends on rounding")
            if index.low.min() < 0 or index.high.max() >= size:
                stray = index.low.min() if index.low.min() < 0 else index.high.max()
                raise OutOfRangeError(f"a gather reads index {stray} of {size} on axis {axis}")
        origin = np.zeros((1,) * len(self.box.shape), np.intp)

        def take(place: tuple[Array, ...]) -> Interval:
            return source.map(lambda end: end[np.newaxis][(origin, *place)])

        taken = [take(place) for place in product(*(index.options for index in indices))]
        return taken[0] if len(taken) == 1 else either(taken)

    def _streams(self, access: Access, producer: Structured) -> bool:
        return (
            math.prod(self.values.sizes(access.tensor.shape)) > _LARGEST_KEPT
            and not producer.reductions
            and all(is_permutation(output.subscripts) for output in producer.outputs)
            and all(np.count_nonzero(each.weights) <= 1 for each in access.subscripts)
        )

    def _produce(self, access: Access, op: Structured, position: int) -> Interval:
        accesses = op.inputs + op.outputs
        for each in accesses:
            check_access(each, self.values.sizes(each.tensor.shape), self.values.sizes(op.extents))
        box = self.box.through(access.subscripts, op.outputs[position].subscripts)
        return Frame(self.values, box, accesses).scalar(op.yields[position])


def run_region(op: LinalgExt, values: Intervals, *arguments: Interval) -> Interval:
    """Applies an op's region to arrays that broadcast together."""
    used = (node for node in sources(*op.yields) if isinstance(node, Argument))
    known: dict[Scalar, Interval] = {node: arguments[node.position] for node in used}
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    result = Frame(values, Box.at((), ()), known=known).scalar(op.yields[0])
    return result.map(lambda end: np.broadcast_to(end, shape))
