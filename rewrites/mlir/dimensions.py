"""The integers from which a function's sizes follow, and the equalities that hold among them."""

import math
from dataclasses import replace
from functools import cache

from iree.compiler import ir
from iree.compiler.dialects import arith, cf

from dispatch_ir.loop_nest.expression import Expr, ValueRange, transformed
from dispatch_ir.loop_nest.index import Index, index
from rewrites.ir.size_algebra import as_size, folded
from rewrites.ir.sizes import Dimension, dimensions_in, typical
from rewrites.mlir.scalars import ScalarWriter, scalar_writer

GUESS = 256
"""Stands for the typical value of a size that no call shows."""
_MESSAGE = "two sizes differ that the program needs to be equal"


class Dimensions:
    """Names values of the function, and replaces one by others once it is known to equal them.

    Attributes:
        values: That of each dimension which has no definition, by name.
    """

    def __init__(self) -> None:
        self.values: dict[str, ir.Value] = {}
        self._ranks: dict[str, int] = {}
        self._equal: dict[Expr, Index] = {}
        self.resolved = cache(self._resolve)

    def new(self, value: ir.Value, usual: int, span: ValueRange, rank: int) -> Index:
        """``rank`` is the place in the function from which on the value exists."""
        name = f"n{len(self.values)}"
        self.values[name], self._ranks[name] = value, rank
        return index(Dimension("index", name, span, usual))

    def writer(self) -> ScalarWriter:
        """Gives a function that computes sizes, for places that its earlier ones dominate."""

        def leaf(expr: Expr) -> ir.Value | None:
            if not isinstance(expr, Dimension):
                return None
            if expr.definition:
                return write(expr.definition)
            value, kind = self.values[expr.name], ir.IndexType.get()
            return value if value.type == kind else arith.index_cast(kind, value)

        write = scalar_writer(leaf)
        return write

    def equate(self, left: Index, right: Index, before: ir.Operation) -> None:
        """Solves for the latest dimension if it can, and asserts the equality before an op."""
        gap = self.resolved(left - right)
        common = math.gcd(*(weight for _, weight in gap.terms))
        latest = max(map(self._rank, dimensions_in(gap)), default=None)
        solutions = {
            factors[0]: Index.sum((p, -w // weight) for p, w in gap.terms if p != factors)
            for factors, weight in gap.terms
            if len(factors) == 1 and abs(weight) == common and self._rank(factors[0]) == latest
        }
        usable = [(old, new) for old, new in solutions.items() if old not in _all_in(new)]
        if usable and before.name != "cf.assert":
            with ir.InsertionPoint(before):
                sides = map(self.writer(), (self.resolved(left), self.resolved(right)))
                cf.AssertOp(arith.cmpi(arith.CmpIPredicate.eq, *sides), _MESSAGE)
        if usable:
            self.assume(*max(reversed(usable), key=lambda pair: pair[1].span[0] >= 0))

    def assume(self, old: Expr, new: Index) -> None:
        self._equal[old] = new
        self.resolved.cache_clear()

    def keep_within(self, end: Index, limit: Index) -> None:
        """Lowers a guess that would take a slice past the end of its tensor."""
        excess = typical(self.resolved(end - limit))
        for each in dimensions_in(self.resolved(end)) if excess > 0 else ():
            if each.typical == GUESS and not each.definition:
                self.assume(each, index(replace(each, typical=max(GUESS - excess, 0))))
                return

    def _resolve(self, size: Index) -> Index:
        def settled(expr: Expr) -> Expr:
            if expr in self._equal:
                return self.resolved(self._equal[expr])
            if isinstance(expr, Dimension) and (old := expr.definition):
                new = transformed(old, settled)
                is_same = new is old or (again := as_size(new)) is index(expr)
                return expr if is_same else self.resolved(again)
            return folded(expr)

        return index(transformed(size, settled)) if self._equal else size

    def _rank(self, dimension: Expr) -> tuple[int, bool]:
        inside = (each for each in _all_in(dimension) if not each.definition)
        is_derived = isinstance(dimension, Dimension) and bool(dimension.definition)
        return max((self._ranks[each.name] for each in inside), default=0), is_derived


def _all_in(expr: Expr) -> list[Dimension]:
    """Also lists those in definitions."""
    found = dimensions_in(expr)
    for each in found:
        found += [x for x in dimensions_in(each.definition or index(0)) if x not in found]
    return found
