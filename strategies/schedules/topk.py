"""The schedule of a top-k: the output is a sorted list, which few elements get into."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from dispatch_ir.loop_nest.expression import NATURAL, Expr, Literal, arith, cast, compare
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop, Substitution
from dispatch_ir.loop_nest.ordering import Ordering
from search_spaces.linalg_ext import RowPlan
from strategies.emit import shuffles
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.threshold import ThresholdTopK
from strategies.schedules.tiling import distribute, tile


def schedule_topk(e: Emitter, plan: RowPlan) -> None:
    """Emits the kernel."""
    with distribute(e, plan.rows) as ranges:
        for row in LoopContext(e, ranges).tile(plan.rows):
            if plan.groups:
                ThresholdTopK(row, plan).run()
                continue
            best = _List(row, plan)
            first = best.fill()
            rest = Loop.over(plan.along.loop.name, plan.operands.length - first)
            is_better = best.admits(index(rest.var) + first)
            for slices in tile(e, replace(plan.along, loop=rest), {}):
                hits = reduce(lambda a, b: arith("ori", a, b), (x.bind(is_better) for x in slices))
                start = index(slices[0].bind(rest.var)) + first
                start = index(Substitution(dict.fromkeys(start.lanes, index(0)))(start))
                with e.builder.when(shuffles.any_lane(e.builder, e.code(hits))):
                    for at in e.steps(start, start + len(slices) * slices[0].lanes):
                        with e.builder.when(e.code(best.admits(at))):
                            best.insert(at, index(best.size - 1))


class _List:
    """The best values of one row so far, with their indices if the op gives those."""

    def __init__(self, row: LoopContext, plan: RowPlan) -> None:
        self._row, self._operands, self._op = row, plan.operands, plan.operands.op
        self._is_first_version = self._op.name == self._op.kind
        size = self._op.outputs[0].shape[self._op.axis]
        assert isinstance(size, int)
        self.size = size
        self._ordering = Ordering(self._operands, self._element(index(0))[:1])

    def fill(self) -> int:
        """Gives the list its first entries, and counts the elements of the row that this takes."""
        e, operands = self._row.e, self._operands
        for at in e.steps(index(0), index(self.size)):
            if self._is_first_version:
                starts = [operands.read(each, operands.at(at)) for each in self._op.outputs]
                e.write(self._slots(at, list(map(self._row.bound, starts))), at_once=True)
            else:
                self.insert(at, at)
        return 0 if self._is_first_version else self.size

    def admits(self, at: Index) -> Expr:
        """Tells whether an element beats the last entry."""
        return self._beats(self._element(at), self._entry(index(self.size - 1)))

    def insert(self, at: Index, last: Index) -> None:
        """Puts an element among the entries before ``last``, and moves the worse ones down."""
        e = self._row.e
        carried = [e.code(each) for each in (Literal("i1", 0), *self._element(at))]
        with e.loop(index(0), last, 1, NATURAL, carried) as place:
            was_placed, *new = (e.name(each) for each in carried)
            old = [e.name(e.code(each)) for each in self._entry(place)]
            is_placed = arith("ori", was_placed, self._beats(new, old))
            stays, moves = (
                [arith("select", is_placed, *pair) for pair in zip(*sides, strict=True)]
                for sides in ((new, old), (old, new))
            )
            e.write(self._slots(place, stays), at_once=True)
            carried[:] = map(e.code, (is_placed, *moves))
        e.write(self._slots(last, [e.name(each) for each in carried[1:]]), at_once=True)

    def _beats(self, new: Sequence[Expr], old: Sequence[Expr]) -> Expr:
        key, rival = map(self._ordering.keys, (new, old))
        is_better = self._ordering.precedes(key, rival)
        if not self._is_first_version:  # An earlier element wins a tie by being there already.
            return is_better
        is_no_worse = arith("xori", self._ordering.precedes(rival, key), Literal("i1", 1))
        return arith("ori", is_better, arith("andi", is_no_worse, compare("slt", new[1], old[1])))

    def _element(self, at: Index) -> list[Expr]:
        given = [self._operands.read(each, self._operands.at(at)) for each in self._op.inputs]
        position = cast("index_cast", at, self._op.outputs[-1].element)
        return [self._row.bound(each) for each in (*given, position)[: len(self._op.outputs)]]

    def _entry(self, place: Index) -> list[Expr]:
        return [slot.read_back() for slot in self._slots(place, self._element(place))]

    def _slots(self, place: Index, values: Sequence[Expr]) -> list[Write]:
        """What is no result of the dispatch stays in scratch space."""
        return [
            self._row.bound(self._operands.write(n, self._operands.at(place), value))
            if self._operands.is_stored(n)
            else Write(
                value.element, Buffer(f"best{n}", value.element, self.size), place, (), value
            )
            for n, value in enumerate(values)
        ]
