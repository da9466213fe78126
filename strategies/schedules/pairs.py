"""Winograd's inner product, which moves a third of a sum's work to the adders.

``(x0 + w1) * (x1 + w0)`` is ``x0 * w0 + x1 * w1``, plus a product of inputs and one of weights.
Those are summed once for each row and each column, and taken off. A third term goes as it is, so
that multipliers and adders have the same load.

The error is that of a plain sum if inputs and weights are of one size, and no few inputs outweigh
the rest. So rows are scaled as they are packed, and a tile with any other row goes term by term.
"""

import math
from collections.abc import Sequence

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
from dispatch_ir.loop_nest.index import index, quotient, smaller
from dispatch_ir.loop_nest.memory import Write
from dispatch_ir.loop_nest.nest import Loop, Substitution, accumulator, fold
from search_spaces.contraction_plan import TERMS, ContractionPlan
from search_spaces.kernel import LoopTiling, ReductionTiling
from strategies.schedules.loops import LoopContext
from strategies.schedules.packing import Copy, per_element

_ZERO = zero("f32")
_LEAST_TERMS = 6.0
"""A row must weigh as much as so many equal inputs: its 1-norm over its 2-norm, squared."""
_SQUARES = 2.0**80
"""The sum of a row's squares must be within this factor of 1."""
_FRACTION_BITS, _BIAS = 23, 127
_AT_ONCE = 4


class Pairs:
    """One block of a sum of products, whose left factor has been copied.

    Args:
        rows: That copy, which is made here.
    """

    def __init__(self, plan: ContractionPlan, product: Factors, rows: Copy) -> None:
        self._plan, self._product, self._rows = plan, product, rows
        *self._outer, self._last = product.loops
        self._groups = Loop.over(f"{self._last.name}g", quotient(self._last.extent, TERMS))
        self._scale, self._inverse, self._excess = map(self._per_row, ("up", "down", "row_excess"))
        first = Substitution({level.offset: index(0) for level in plan.rows.levels})
        [self._least] = first.each([self._per_row("least_up")])
        self._steps = Var("index", "paired_steps")
        excess = self._neighbours("column_excess", product.right)
        is_inner = plan.is_inner(plan.vectors)
        kept = per_element("column_excess", excess, [plan.vectors], whole_block=is_inner)
        self.columns = Copy(kept, reducing=ReductionTiling(unroll=4, ways=4))

    def _per_row(self, name: str) -> Write:
        rows = self._plan.rows
        return per_element(name, _number(1), [rows], whole_block=self._plan.is_inner(rows))

    def _term(self, factor: Expr, member: int) -> Expr:
        return Substitution({self._last.var: index(self._groups.var) * TERMS + member})(factor)

    def _neighbours(self, name: str, factor: Expr) -> Expr:
        """Sums what the pairs have too much, negated."""
        pair = arith("mulf", self._term(factor, 0), self._term(factor, 1))
        return arith("negf", _sum(name, (*self._outer, self._groups), _ZERO, pair))

    def run(self, place: LoopContext, levels: Sequence[LoopTiling]) -> None:
        """Packs rows, as ``Copy`` does. A few at once share the folding of their lanes."""
        along, packed = ReductionTiling(self._plan.row_lanes), self._rows.write
        scaled = packed.storing(arith("mulf", packed.value, self._inverse.read_back()))
        excess = self._excess.storing(self._neighbours("row_excess", packed.read_back()))
        least, scale = self._least.read_back(), self._scale.read_back()
        lowered = self._least.storing(arith("select", _is_below(scale, least), scale, least))
        for tile in place.tile(levels):
            rows, bind = self._rows_of(tile)
            inside = LoopContext(tile.e, {}, tile.tiles[:-1])
            several = LoopTiling(
                rows, _AT_ONCE if rows.extent.offset >= _AT_ONCE else 1, tail="pad"
            )
            inside.vectorize(bind.each(self._weighed()), [several], along)
            tile.vectorize([self._least])
            for row in inside.tile([LoopTiling(rows)]):
                row.vectorize(bind.each([lowered]))
                row.vectorize(bind.each([scaled]), self._rows.depth)
            inside.vectorize(bind.each([excess]), [several], along)

    def _weighed(self) -> list[Write]:
        """Finds the power of two nearest to a row's typical input. An uneven row gets -1."""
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
        scale = arith("select", is_even, root, _number(-1))
        return [self._scale.storing(scale), self._inverse.storing(arith("divf", _number(1), scale))]

    def _rows_of(self, tile: LoopContext) -> tuple[Loop, Substitution]:
        """Gives a loop over the rows of a tile. Past the end, the last row is repeated."""
        level, slices = self._plan.rows.levels[-1], tile.tiles[-1]
        first, rows = slices[0].bind, Loop.over("row", index(len(slices)))
        position = index(rows.var) + first(level.loop.var)
        values: dict[Var, Expr] = {
            level.loop.var: smaller(position, level.loop.extent - 1),
            level.slot: first(level.slot),
            level.offset: index(rows.var) + first(level.offset),
        }
        return rows, Substitution(values)

    def decided(self, tile: LoopContext, writes: Sequence[Write]) -> list[Write]:
        """Decides how much of a tile's sums goes in pairs."""
        is_even: Expr = _is_below(_ZERO, self._least.read_back())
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
        scaled = arith(
            "mulf", _sum("sum", (*self._outer, rest), paired, term), self._scale.read_back()
        )
        return scaled if init is _ZERO else plus(scaled, init)


def _sum(name: str, loops: Sequence[Loop], init: Expr, *terms: Expr) -> Expr:
    so_far = accumulator("f32", name)
    update: Expr = so_far
    for term in terms:
        update = plus(update, term)
    return fold(loops, so_far, init, update)


def _number(value: float) -> Expr:
    return Literal("f32", float(value))


def _is_below(left: Expr, right: Expr) -> Expr:
    return Op("i1", "arith.cmpf", (left, right), "olt")


def _exponent(positive: Expr) -> Expr:
    return arith("shrui", cast("bitcast", positive, "i32"), Literal("i32", _FRACTION_BITS))


def _power(exponent: Expr) -> Expr:
    return cast("bitcast", arith("shli", exponent, Literal("i32", _FRACTION_BITS)), "f32")
