"""The schedule of a top-k with a long list: find a threshold, keep what passes, and rank that.

The k-th largest of the maxima of some groups is at most the k-th largest of the row, and rarely
far below it. All that is compared are integer keys, of which the best is the greatest.
"""

from collections.abc import Callable
from dataclasses import replace

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.expression import NATURAL, Expr, Literal, arith, cast, compare, zero
from dispatch_ir.loop_nest.index import Index, index, quotient
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop, Substitution, accumulator, fold
from dispatch_ir.loop_nest.ordering import descends, integer_key
from dispatch_ir.loop_nest.pulling import size_of
from search_spaces.kernel import ReductionTiling
from search_spaces.linalg_ext import RowPlan
from strategies.emit import shuffles
from strategies.schedules.loops import LoopContext
from strategies.schedules.reductions import reduce
from strategies.schedules.tiling import tile

_Keys = Callable[[Index], Expr]


class ThresholdTopK:
    """Writes the top-k of one row."""

    def __init__(self, row: LoopContext, plan: RowPlan) -> None:
        self._row, self._e, self._plan, self._operands = row, row.e, plan, plan.operands
        op, along = plan.operands.op, plan.along
        self._count = size_of(op.outputs[0].shape[op.axis]).offset
        self._descends = descends(op.yields[0])
        self._word = self._key(index(0)).element
        self._least = Literal(self._word, -(1 << bits(self._word) - 1))
        self._summing = ReductionTiling(along.lanes, along.unroll, along.unroll, "scalar")

    def run(self) -> None:
        e, length, groups = self._e, self._operands.length, self._plan.groups
        group, member = (
            Loop.over("group", index(groups)),
            Loop.over("member", quotient(length, groups)),
        )
        peak = accumulator(self._word, "peak")
        higher = arith("maxsi", peak, self._key(index(member.var) * groups + group.var))
        maxima = self._slot("maxima", index(group.var), fold([member], peak, self._least, higher))
        self._row.vectorize([maxima], [replace(self._plan.along, loop=group)])
        rough = self._threshold(lambda at: replace(maxima, address=at).read_back(), group.extent)
        above = self._tally(lambda at: compare("sgt", self._key(at), rough), length)
        is_crowded = compare("sgt", above, Literal("i32", groups))
        exact = self._threshold(self._key, index(arith("select", is_crowded, length, index(0))))
        self._write_ranked(self._keep(e.name(e.code(arith("maxsi", rough, exact)))))

    def _value(self, at: Index) -> Expr:
        return self._row.bound(self._operands.read(self._operands.op.data, self._operands.at(at)))

    def _key(self, at: Index) -> Expr:
        key = integer_key(self._value(at))
        return key if self._descends else arith("xori", key, Literal(key.element, -1))

    def _slot(self, name: str, at: Index, value: Expr) -> Write:
        return Write(
            value.element, Buffer(name, value.element, self._plan.most_kept), at, (), value
        )

    def _tally(self, test: _Keys, length: Index) -> Expr:
        loop = Loop.over("counted", length)
        return reduce(self._e, [_count(loop, test(index(loop.var)))], self._summing)[0]

    def _threshold(self, keys: _Keys, length: Index) -> Expr:
        """Finds the k-th largest key bit by bit. With too few keys, it is the least there is."""
        e, word, found = self._e, self._word, [self._e.code(self._least)]
        with e.loop(index(0), index(bits(word)), 1, NATURAL, found) as step:
            place = cast("index_cast", index(bits(word) - 1) - step, word)
            known = e.name(found[0])
            tried = arith("addi", known, arith("shli", Literal(word, 1), place))
            passing = self._tally(lambda at: compare("sge", keys(at), tried), length)
            is_low = compare("sge", passing, Literal("i32", self._count))
            found[0] = e.code(arith("select", is_low, tried, known))
        return e.name(found[0])

    def _keep(self, threshold: Expr) -> Index:
        """Lists the elements above a threshold and the first k on it, and counts them."""
        e, along = self._e, replace(self._plan.along, unroll=1)
        counts = [e.code(index(0))] * 2
        for [part] in tile(e, along, {}, counts):
            at = index(part.bind(along.loop.var))
            hits = e.name(
                shuffles.any_lane(e.builder, e.code(compare("sge", self._key(at), threshold)))
            )
            start = index(Substitution(dict.fromkeys(at.lanes, index(0)))(at))
            stop = index(arith("select", hits, start + part.lanes, start))
            with e.loop(start, stop, 1, NATURAL, counts) as place:
                kept, ties = (index(e.name(each)) for each in counts)
                key = self._key(place)
                is_tie = arith(
                    "andi", compare("eq", key, threshold), compare("slt", ties, index(self._count))
                )
                is_kept = arith("ori", compare("sgt", key, threshold), is_tie)
                entry = (
                    self._slot("keys", kept, key),
                    self._slot("places", kept, cast("index_cast", place, "i32")),
                )
                e.write(entry, at_once=True)
                steps = zip((kept, ties), (is_kept, is_tie), strict=True)
                counts[:] = (e.code(n + cast("index_castui", step, "index")) for n, step in steps)
        return index(e.name(counts[0], span=NATURAL))

    def _write_ranked(self, kept: Index) -> None:
        """An entry's place in the result is the number of those that come before it."""
        e, operands = self._e, self._operands
        own, other = Loop.over("own", kept), Loop.over("other", kept)

        def entry(at: Expr) -> tuple[Expr, Expr]:
            kinds = ("keys", self._word), ("places", "i32")
            key, place = (
                self._slot(name, index(at), zero(kind)).read_back() for name, kind in kinds
            )
            return key, place

        (key, place), (rival, rivals_place) = entry(own.var), entry(other.var)
        is_earlier = arith("andi", compare("eq", rival, key), compare("slt", rivals_place, place))
        ranks = self._slot(
            "ranks",
            index(own.var),
            _count(other, arith("ori", compare("sgt", rival, key), is_earlier)),
        )
        self._row.vectorize([ranks], [replace(self._plan.along, loop=own, tail="mask")])
        for at in e.steps(index(0), kept):
            rank, source = (
                index(e.name(e.code(cast("index_cast", each, "index"))))
                for each in (replace(ranks, address=at).read_back(), entry(at)[1])
            )
            values = (
                self._value(source),
                cast("index_cast", source, operands.op.outputs[-1].element),
            )
            with e.builder.when(e.code(compare("slt", rank, index(self._count)))):
                stored = filter(operands.is_stored, range(len(operands.op.outputs)))
                self._row.vectorize(
                    [operands.write(n, operands.at(rank), values[n]) for n in stored]
                )


def _count(loop: Loop, test: Expr) -> Expr:
    so_far = accumulator("i32", loop.name)
    return fold([loop], so_far, zero("i32"), arith("addi", so_far, cast("extui", test, "i32")))
