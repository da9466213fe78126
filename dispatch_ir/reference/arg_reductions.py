"""Reductions that keep what goes with the first greatest or least key, such as argmax."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dispatch_ir.graph import Apply, Scalar, Structured
from dispatch_ir.reference.boxes import accumulator_of, is_term, sources
from dispatch_ir.reference.frames import Frame
from dispatch_ir.reference.intervals import MOST_CHOICES, Interval, combine, either, hull
from dispatch_ir.sample import Array

_GREATER = {"ogt": True, "ugt": True, "sgt": True, "olt": False, "ult": False, "slt": False}
_KEEPS = {
    True: ("arith.maximumf", "arith.maxnumf", "arith.maxsi"),
    False: ("arith.minimumf", "arith.minnumf", "arith.minsi"),
}


@dataclass(frozen=True)
class ArgReduction:
    """Each result takes its term whenever the key strictly beats the best key so far.

    Attributes:
        key: The result that holds the best key.
    """

    terms: tuple[Scalar, ...]
    key: int
    greatest: bool

    @staticmethod
    def find(op: Structured) -> ArgReduction | None:
        """Recognizes the whole body of an op as a search."""
        tests = [n for n in sources(*op.yields) if isinstance(n, Apply) and n.predicate]
        tests = [test for test in tests if not is_term(op, test)]
        if len(tests) != 1 or (predicate := tests[0].predicate or "") not in _GREATER:
            return None
        if tests[0].name == "arith.cmpi" and predicate.startswith("u"):
            return None
        (key, best), greatest = tests[0].operands, _GREATER[predicate]
        if is_term(op, best):
            key, best, greatest = best, key, not greatest
        position = accumulator_of(op, best)
        terms = []
        for index, node in enumerate(op.yields):
            match node:
                case Apply(name="arith.select", operands=(test, term, running)) if (
                    test is tests[0] and accumulator_of(op, running) == index
                ):
                    terms.append(term)
                case Apply() if node.name in _KEEPS[greatest] and index == position:
                    terms += [key] if set(node.operands) == {key, best} else []
        if position is None or len(terms) != len(op.yields) or terms[position] is not key:
            return None
        return (
            ArgReduction(tuple(terms), position, greatest)
            if all(is_term(op, t) for t in terms)
            else None
        )

    def run(
        self, frame: Frame, starts: list[Interval], axes: Mapping[int, int]
    ) -> list[Interval] | None:
        """Reduces a box over the given axes, or gives up if a key may be NaN."""
        rows = [
            _line_up(start, frame.scalar(term), frame.box.shape, axes)
            for start, term in zip(starts, self.terms, strict=True)
        ]
        keys = rows[self.key]
        if np.isnan(keys.low).any() or keys.is_unknown().any():
            return None
        if not self.greatest:
            keys = hull([-end if end.dtype.kind == "f" else ~end for end in keys.ends])
        may_win = _leaders(keys)
        shape = [1 if axis in axes else size for axis, size in enumerate(frame.box.shape)]
        return [_among(row, may_win).map(lambda end: end.reshape(shape)) for row in rows]


def _line_up(
    start: Interval, term: Interval, shape: tuple[int, ...], axes: Mapping[int, int]
) -> Interval:
    """Gives one row for each result element: its starting value, then its terms in order."""

    def line_up(first: Array, rest: Array) -> Array:
        moved = np.moveaxis(np.broadcast_to(rest, shape), list(axes), range(-len(axes), 0))
        return np.hstack([first.reshape(-1, 1), moved.reshape(first.size, -1)])

    return combine(line_up, [start, term])


def _leaders(keys: Interval) -> Array:
    """Marks the keys that can beat every earlier key and match every later one."""
    floor = np.maximum.accumulate(keys.low, axis=1)
    may_win = keys.high >= floor[:, -1:]
    may_win[:, 1:] &= keys.high[:, 1:] > floor[:, :-1]
    return np.asarray(may_win)


def _among(rows: Interval, marked: Array) -> Interval:
    """Gives the values that the marked elements of each row may have."""
    counts = np.cumsum(marked, axis=1, dtype=np.int32)

    def nth(rank: int) -> Interval:
        column = np.argmax(counts == np.minimum(rank, counts[:, -1:]), axis=1, keepdims=True)
        return rows.map(lambda end: np.take_along_axis(end, column, axis=1))

    most = int(counts[:, -1].max())
    if most <= MOST_CHOICES:
        return either([nth(rank + 1) for rank in range(most)])
    first = nth(1)
    low = np.where(marked, rows.low, first.low).min(axis=1)
    return Interval(low, np.where(marked, rows.high, first.high).max(axis=1))
