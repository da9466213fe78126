"""Winograd's inner product, which moves a third of a sum's work to the adders.

``(x0 + w1) * (x1 + w0)`` is ``x0 * w0 + x1 * w1``, plus a product of inputs and one of weights.
Those are summed once for each row and each column, and taken off. A third term goes as it is, so
that multipliers and adders have the same load.

The error is that of a plain sum if inputs and weights are of one size, and no few inputs outweigh
the rest. So rows are scaled as they are packed, and a tile with any other row goes term by term.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dispatch_ir.loop_nest.dots import Factors
from dispatch_ir.loop_nest.expression import (
    NATURAL,
    Expr,
    Literal,
    Op,
    Var,
    arith,
    cast,
    compare,
    plus,
    zero,
)
from dispatch_ir.loop_nest.index import Index, index, quotient, smaller
from dispatch_ir.loop_nest.memory import Write
from dispatch_ir.loop_nest.nest import Loop, Substitution, accumulator, fold
from search_spaces.contraction_plan import TERMS, ContractionPlan
from search_spaces.kernel import LoopTiling, ReductionTiling
from strategies.schedules.loops import LoopContext
from strategies.schedules.packing import Copy, per_element
from strategies.schedules.tiling import VectorSlice

_ZERO = zero("f32")
_LEAST_TERMS = 6.0
"""A row must weigh as much as so many equal inputs: its 1-norm over its 2-norm, squared."""
_SQUARES = 2.0**80
"""The sum of a row's squares must be within this factor of 1."""
_FRACTION_BITS, _BIAS = 23, 127


class Pairs:
    """One block of a sum of products, whose left factor has been copied.

    Args:
        rows: That copy, which is made here.
    """

    def __init__(self, plan: ContractionPlan, product: Factors, rows: Copy) -> None:
        self._plan, self._product, self._rows = plan, product, rows
        *self._outer, self._last = product.loops
        self._groups = Loop.over(f"{self._last.name}g", quotient(self._last.extent, TERMS))
        self._scale, self._excess = (self._per_row(x, _ZERO) for x in ("scales", "row_excess"))
        first = Substitution({level.offset: index(0) for level in plan.rows.levels})
        [self._is_even] = first.each([self._per_row("is_even", Literal("i32", 1))])
        self._steps = Var("index", "paired_steps")
        excess = self._neighbours("column_excess", product.right)
        is_inner = plan.is_inner(plan.vectors)
        kept = per_element("column_excess", excess, [plan.vectors], whole_block=is_inner)
        self.columns = Copy(kept, reducing=ReductionTiling(unroll=4, ways=4))

    def _per_row(self, name: str, value: Expr) -> Write:
        rows = self._plan.rows
        return per_element(name, value, [rows], whole_block=self._plan.is_inner(rows))

    def _term(self, factor: Expr, member: int) -> Expr:
        return Substitution({self._last.var: index(self._groups.var) * TERMS + member})(factor)

    def _neighbours(self, name: str, factor: Expr) -> Expr:
        """Sums what the pairs have too much, negated."""
        pair = arith("mulf", self._term(factor, 0), self._term(factor, 1))
        return arith("negf", _sum(name, (*self._outer, self._groups), _ZERO, pair))

    def run(self, place: LoopContext, levels: Sequence[LoopTiling]) -> None:
        """Packs rows, as ``Copy`` does."""
        along = ReductionTiling(self._plan.row_lanes, unroll=2, ways=2)
        excess = self._neighbours("row_excess", self._rows.write.read_back())
        for tile in place.tile(levels):
            tile.vectorize([self._is_even])
            for row in self._row_by_row(tile):
                self._weigh(row, along)
            for row in self._row_by_row(tile):
                down = arith("divf", _number(1), self._scale.read_back())
                factor = row.e.name(row.e.code(row.bound(down)))
                write = self._rows.write
                replace(self._rows, write=write.storing(arith("mulf", write.value, factor))).run(
                    row, ()
                )
            for row in self._row_by_row(tile):
                row.vectorize([self._excess.storing(excess)], (), replace(along, unroll=1, ways=1))

    def _weigh(self, row: LoopContext, along: ReductionTiling) -> None:
        """Stores the power of two nearest to a row's typical input, or notes that it has none."""
        loops, value = self._product.loops, self._rows.write.value
        sizes = _sum("norm", loops, _ZERO, Op("f32", "math.absf", (value,)))
        squares = _sum("norm", loops, _ZERO, arith("mulf", value, value))
        tests = (
            _is_below(arith("mulf", squares, _number(_LEAST_TERMS)), arith("mulf", sizes, sizes)),
            _is_below(_number(1 / _SQUARES), squares),
            _is_below(squares, _number(_SQUARES)),
        )
        is_even = arith("andi", arith("andi", *tests[:2]), tests[2])
        mean = arith("mulf", squares, _number(1 / math.prod(self._plan.depth)))
        doubled = arith("addi", _exponent(mean), Literal("i32", _BIAS + 1))
        root = _power(arith("shrui", doubled, Literal("i32", 1)))
        so_far = arith("andi", self._is_even.read_back(), cast("extui", is_even, "i32"))
        scale = arith("select", is_even, root, _number(1))
        row.vectorize([self._scale.storing(scale), self._is_even.storing(so_far)], (), along)

    def _row_by_row(self, tile: LoopContext) -> Iterator[LoopContext]:
        """Opens a loop over the rows of a tile. Past the end, the last row is repeated."""
        level, (*others, slices) = self._plan.rows.levels[-1], tile.tiles
        first = slices[0].bind
        for at in tile.e.steps(index(0), index(len(slices))):
            values: dict[Var, Expr] = {
                level.loop.var: smaller(at + first(level.loop.var), level.loop.extent - 1),
                level.slot: first(level.slot),
                level.offset: at + first(level.offset),
            }
            yield replace(tile, tiles=(*others, [VectorSlice(Substitution(values), 1, ())]))

    def decided(self, tile: LoopContext, writes: Sequence[Write]) -> list[Write]:
        """Decides how much of a tile's sums goes in pairs."""
        is_even: Expr = compare("ne", self._is_even.read_back(), zero("i32"))
        for slices in tile.tiles:
            is_even = slices[0].bind(is_even)
        steps = tile.e.code(arith("select", is_even, self._groups.extent, index(0)))
        return Substitution({self._steps: tile.e.name(steps, span=NATURAL)}).each(writes)

    def total(self, init: Expr, hinted: Expr) -> Expr:
        """Gives the block's sum. ``hinted`` is the left factor, with any prefetch."""
        is_brief = self._plan.rows.block <= TERMS * self._plan.rows.tile
        others = hinted if is_brief else self._product.left  # Few tiles need a line for each term.
        left, right, steps = self._product.left, self._product.right, index(self._steps)
        x0, x1, x2 = (self._term(x, n) for n, x in enumerate((hinted, others, others)))
        w0, w1, w2 = (self._term(right, n) for n in range(TERMS))
        excess = plus(self._excess.read_back(), self.columns.write.read_back())
        paired = _sum(
            "pairs",
            (*self._outer, Loop(self._groups.var, steps)),
            arith("select", compare("eq", steps, index(0)), _ZERO, excess),
            arith("mulf", plus(x0, w1), plus(x1, w0)),
            arith("mulf", x2, w2),
        )
        rest = Loop(self._last.var, self._last.extent - steps * TERMS)
        term = Substitution({rest.var: steps * TERMS + rest.var})(arith("mulf", left, right))
        scaled = arith("mulf", _sum("sum", (*self._outer, rest), paired, term), self._scale.read_back())
        return scaled if init is _ZERO else plus(scaled, init)


def _sum(name: str, loops: Sequence[Loop], init: Expr, *terms: Expr) -> Expr:
    so_far = accumulator("f32", name)
    return fold(loops, so_far, init, functools.reduce(plus, terms, so_far))


def _number(value: float) -> Expr:
    return Literal("f32", float(value))


def _is_below(left: Expr, right: Expr) -> Expr:
    return Op("i1", "arith.cmpf", (left, right), "olt")


def _exponent(positive: Expr) -> Expr:
    return arith("shrui", cast("bitcast", positive, "i32"), Literal("i32", _FRACTION_BITS))


def _power(exponent: Expr) -> Expr:
    return cast("bitcast", arith("shli", exponent, Literal("i32", _FRACTION_BITS)), "f32")
