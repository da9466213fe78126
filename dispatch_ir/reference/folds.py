"""Reductions that combine a running value with one term by one op: sums, extremes, products."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.graph import Apply, Number, Scalar, Structured
from dispatch_ir.reference.boxes import accumulator_of, is_term, loops_behind
from dispatch_ir.reference.floats import magnitude
from dispatch_ir.reference.formats import float_format, unsigned, wrap
from dispatch_ir.reference.frames import Frame
from dispatch_ir.reference.intervals import Interval, exact, hull, loosened, widened
from dispatch_ir.reference.scalars import apply
from dispatch_ir.reference.sums import float_sum, integer_sum
from dispatch_ir.sample import Array

_SUMS = {"arith.addf", "arith.subf", "arith.addi", "arith.subi"}
_EXTREMES: dict[str, np.ufunc] = {
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
}
_WRAPPING: dict[str, np.ufunc] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.muli": np.multiply,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
}


@dataclass(frozen=True)
class Fold:
    """``combiner(running value, product of the factors)``. Only a sum has two factors."""

    combiner: Apply
    running: Scalar
    factors: tuple[Scalar, ...]

    @staticmethod
    def find(op: Structured, position: int) -> Fold | None:
        """Recognizes the computation of one result as a fold."""
        node = op.yields[position]
        if not isinstance(node, Apply):
            return None
        if node.name not in {*_SUMS, *_EXTREMES, *_WRAPPING, "arith.mulf"}:
            return None
        orders = [node.operands] if "sub" in node.name else [node.operands, node.operands[::-1]]
        for running, term in orders:
            if accumulator_of(op, running) == position and is_term(op, term):
                return Fold(node, running, _factors(op, term) if node.name in _SUMS else (term,))
        return None

    def run(self, frame: Frame, axes: Mapping[int, int]) -> Interval:
        """Reduces a box over the given axes, which have the given lengths."""
        name, element = self.combiner.name, self.combiner.element
        start = frame.scalar(self.running)
        factors = [frame.scalar(factor) for factor in self.factors]
        if name not in _SUMS:
            return apply(self.combiner, [start, _fold(name, factors[0], axes, element)])
        a, b = factors
        if not is_float(element):
            return apply(self.combiner, [start, integer_sum((a, b), axes, element)])
        if name == "arith.subf":
            b = hull([-end for end in b.ends])
        return float_sum((a, b), start, axes, element, self.factors[0].element)


def _factors(op: Structured, term: Scalar) -> tuple[Scalar, ...]:
    """Writes a term as a product of two scalars that each vary along as few loops as can be."""
    match term:
        case Apply(name="arith.extf", operands=(Apply(name="arith.mulf") as product,)):
            term = product
    name = "arith.mulf" if is_float(term.element) else "arith.muli"

    def flatten(node: Scalar) -> list[Scalar]:
        spans_term = loops_behind(op, node) == loops_behind(op, term)
        if isinstance(node, Apply) and node.name == name and spans_term:
            return [leaf for operand in node.operands for leaf in flatten(operand)]
        return [node]

    factors = flatten(term)
    if len(factors) == 1:
        return term, Number(term.element, 1)
    while len(factors) > 2:
        merged = {
            (i, j): Apply(term.element, name, (factors[i], factors[j]))
            for i, j in combinations(range(len(factors)), 2)
        }
        pair, product = min(merged.items(), key=lambda item: len(loops_behind(op, item[1])))
        factors = [each for index, each in enumerate(factors) if index not in pair] + [product]
    return tuple(factors)


def _fold(name: str, term: Interval, axes: Mapping[int, int], element: str) -> Interval:
    """Reduces the terms of anything but a sum."""

    def over(function: np.ufunc, array: Array) -> Array:
        shape = [axes.get(axis, size) for axis, size in enumerate(array.shape)]
        return np.asarray(
            function.reduce(np.broadcast_to(array, shape), tuple(axes), keepdims=True)
        )

    if name in _EXTREMES:
        result = Interval(term.low, term.high).map(lambda end: over(_EXTREMES[name], end))
        doubtful = term.is_unknown() if is_float(element) else np.asarray(False)
    elif name in _WRAPPING:
        raw = unsigned(term.low, element)
        result = exact(wrap(over(_WRAPPING[name], raw), element))
        doubtful = term.low != term.high
    else:
        term = widened(term)
        sign = over(np.multiply, np.copysign(1, term.high))
        size = magnitude(term).map(lambda end: over(np.multiply, end))
        number = float_format(element)
        drift = math.expm1(min(1, 2 * math.prod(axes.values()) * number.unit))
        result = loosened(hull([sign * end for end in size.ends]), drift, number.underflow)
        doubtful = (term.low < 0) & (term.high >= 0)
    return result.forget(over(np.logical_or, doubtful), element) if doubtful.any() else result
