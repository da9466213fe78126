"""The schedule of attention: two matmuls around a running softmax, with queries in the lanes.

Scores are kept transposed, so the softmax needs no work across lanes.
"""

import math
from dataclasses import dataclass, replace

from dispatch_ir.elements import ceil_div
from dispatch_ir.graph import HIDING, Edge
from dispatch_ir.loop_nest.dots import Factors, Fields, bf16_pair, dot_sum, grouped, in_pairs
from dispatch_ir.loop_nest.expression import NATURAL, Expr, Literal, Op, arith, compare, zero
from dispatch_ir.loop_nest.functions import decay
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop, Substitution, accumulator, fold, substitute
from search_spaces.attention import AttentionPlan
from search_spaces.kernel import LoopTiling, ReductionTiling
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import PLAIN, LoopContext
from strategies.schedules.tiling import branch_on_size, distribute

_ZERO = zero("f32")
_HELD_VECTORS = 8
_LOWEST = Literal("f32", -3.4028234663852886e38)
"""Finite, so that a block of masked keys gives weights of zero rather than NaN."""


def schedule_attention(e: Emitter, plan: AttentionPlan) -> None:
    """Emits the kernel."""
    with distribute(e, (*plan.batch, plan.queries)) as ranges:
        for is_few in branch_on_size(e, [plan.queries.loop], plan.few):
            tilings = _one_query(plan) if is_few else _many_queries(plan)
            own = replace(plan, queries=tilings.queries, pack=plan.pack and not is_few)
            for place in LoopContext(e, ranges).tile((*plan.batch, tilings.queries)):
                tile = (_PairedTile if plan.dot and not is_few else _QueryTile)(place, own, tilings)
                tile.start()
                with e.loop(index(0), plan.keys.extent, plan.key_block, NATURAL, []) as first:
                    tile.take_in(first)
                tile.finish()


@dataclass(frozen=True)
class _Tilings:
    """How each step cuts its loop, and how its sum runs.

    Attributes:
        head, values: For copying the queries in, and the output out.
    """

    queries: LoopTiling
    head: LoopTiling
    values: LoopTiling
    scored: LoopTiling
    scoring: ReductionTiling
    weighing: ReductionTiling
    mixed: LoopTiling


def _many_queries(plan: AttentionPlan) -> _Tilings:
    head, values = (LoopTiling(x, unroll=plan.queries.lanes) for x in (plan.head, plan.values))
    scored, mixed = (LoopTiling(x, unroll=plan.rows) for x in (plan.keys, plan.values))
    return _Tilings(plan.queries, head, values, scored, plan.reducing, PLAIN, mixed)


def _one_query(plan: AttentionPlan) -> _Tilings:
    """Has no lanes to give to queries, so sums run along the head and along the keys."""
    lanes = plan.queries.lanes
    head, values = (LoopTiling(x, lanes, tail="scalar") for x in (plan.head, plan.values))
    along = ReductionTiling(lanes, tail="scalar")
    return _Tilings(
        LoopTiling(plan.queries.loop),
        head,
        values,
        LoopTiling(plan.keys, lanes, tail="scalar"),
        replace(along, unroll=plan.reducing.unroll),
        along,
        replace(values, unroll=min(_HELD_VECTORS, max(plan.values.extent.offset // lanes, 1))),
    )


def _scratch(name: str, address: Index, size: int) -> Write:
    return Write("f32", Buffer(name, "f32", size), address, (), _ZERO)


def _sum(loop: Loop, init: Expr, term: Expr) -> Expr:
    so_far = accumulator("f32", loop.name)
    return fold([loop], so_far, init, arith("addf", so_far, term))


def _compare(predicate: str, left: Expr, right: Expr) -> Expr:
    return Op("i1", "arith.cmpf", (left, right), predicate)


def _decay(value: Expr, peak: Expr) -> Expr:
    return decay(arith("subf", value, peak))


class _QueryTile:
    """The running state of one tile of queries."""

    def __init__(self, place: LoopContext, plan: AttentionPlan, tilings: _Tilings) -> None:
        self._place, self._plan, self._tilings = place, plan, tilings
        self._queries = self._per_query("queries", plan.head, plan.head.extent.offset)
        self._scores = self._per_query("scores", plan.keys, plan.key_block)
        self._output = self._per_query("output", plan.values, plan.values.extent.offset)
        self._peak, self._total, self._fade = (
            _scratch(name, index(plan.queries.offset), plan.queries.tile)
            for name in ("peak", "total", "fade")
        )

    def _per_query(self, name: str, loop: Loop, size: int) -> Write:
        level = self._plan.queries
        return _scratch(name, index(loop.var) * level.tile + level.offset, size * level.tile)

    def start(self) -> None:
        """Packs the queries and clears the state."""
        place = self._place
        self._pack_queries()
        place.vectorize([self._peak.storing(_LOWEST), self._total])
        place.vectorize([self._output], [replace(self._tilings.values, unroll=1)])

    def _pack_queries(self) -> None:
        self._place.vectorize(
            [self._queries.storing(self._plan.attend.query)], [self._tilings.head]
        )

    def take_in(self, first: Index) -> None:
        """Adds the block of keys that begins at ``first``."""
        plan, place = self._plan, self._place
        keys = plan.keys.block(first, plan.key_block)
        key, value, bias = map(Substitution({keys.var: first + keys.var}), plan.attend.parts[1:])
        score = self._scored(keys, key, bias)
        if Edge.MASK_SELECTS in plan.attend.edges:
            score = arith("select", _compare("ole", bias, Literal("f32", HIDING)), bias, score)
        place.vectorize(
            [self._scores.storing(score)],
            [replace(self._tilings.scored, loop=keys)],
            self._tilings.scoring,
        )
        self._raise_peak(keys)
        weight = _decay(self._scores.read_back(), self._peak.read_back())
        total = self._weighed(keys, weight, self._faded(self._total))
        place.vectorize([self._total.storing(total)], (), self._tilings.weighing)
        mixed = self._mixed(keys, value, self._faded(self._output))
        place.vectorize([self._output.storing(mixed)], [self._tilings.mixed], plan.reducing)

    def _faded(self, state: Write) -> Expr:
        return arith("mulf", state.read_back(), self._fade.read_back())

    def _scored(self, keys: Loop, key: Expr, init: Expr) -> Expr:
        key = self._packed("keys", key, keys, self._plan.head) if self._plan.pack else key
        return _sum(self._plan.head, init, arith("mulf", self._queries.read_back(), key))

    def _weighed(self, keys: Loop, weight: Expr, init: Expr) -> Expr:
        """Gives the sum of the weights, which stores them as it goes."""
        stored: Expr = self._scores.storing(self._tamed(weight))
        if self._tamed(weight) is not weight:  # The total remembers the NaN.
            stored = arith("select", _compare("uno", weight, weight), weight, stored)
        return _sum(keys, init, stored)

    def _mixed(self, keys: Loop, value: Expr, init: Expr) -> Expr:
        plan = self._plan
        value = self._packed("values", value, keys, plan.values) if plan.pack else value
        return _sum(keys, init, arith("mulf", self._scores.read_back(), value))

    def _packed(self, name: str, operand: Expr, keys: Loop, across: Loop) -> Expr:
        lanes = self._plan.queries.lanes
        pitch = self._plan.pitch(across)
        copy = _scratch(name, index(keys.var) * pitch + across.var, self._plan.key_block * pitch)
        self._place.vectorize(
            [copy.storing(operand)], [LoopTiling(keys), LoopTiling(across, lanes)]
        )
        return copy.read_back()

    def _raise_peak(self, keys: Loop) -> None:
        """Also notes how much the earlier weights fade."""
        score, peak, top = (
            self._scores.read_back(),
            self._peak.read_back(),
            accumulator("f32", "top"),
        )
        higher = arith("select", _compare("ogt", score, top), score, top)
        new_peak = fold([keys], top, peak, higher)
        self._place.vectorize(
            [self._fade.storing(self._tamed(_decay(peak, new_peak))), self._peak.storing(new_peak)],
            (),
            self._tilings.weighing,
        )

    def _tamed(self, weight: Expr) -> Expr:
        is_guarded = Edge.NAN_IS_ZERO in self._plan.attend.edges
        return (
            arith("select", _compare("uno", weight, weight), _ZERO, weight)
            if is_guarded
            else weight
        )

    def finish(self) -> None:
        """Normalizes, and runs what is fused after the attention."""
        plan, total = self._plan, self._total.read_back()
        empty = _compare("ueq" if Edge.NAN_IS_ZERO in plan.attend.edges else "oeq", total, _ZERO)
        if Edge.EMPTY_IS_NAN in plan.attend.edges:
            empty = compare("eq", plan.keys.extent, index(0))
        scale = arith("select", empty, _ZERO, arith("divf", Literal("f32", 1.0), total))
        self._place.vectorize([self._total.storing(scale)])
        writes = substitute(
            plan.nest.writes, {plan.attend: arith("mulf", self._output.read_back(), total)}
        )
        self._place.vectorize(writes, [self._tilings.values])


class _PairedTile(_QueryTile):
    """Keeps its queries, weights and values in pairs of ``bf16``, for a dot instruction."""

    def _dots(self, pairs: Loop, init: Expr, words: Expr, other: Expr) -> Expr:
        assert self._plan.dot
        return dot_sum(
            pairs.name, init, Factors((pairs,), Fields("bf16", words), other), self._plan.dot
        )

    def _in_words(self, name: str, pairs: Loop, size: int) -> Write:
        return self._per_query(f"paired_{name}", pairs, ceil_div(size, 2))

    def _pack_queries(self) -> None:
        head = self._plan.head
        pairs, *both = in_pairs(head, self._plan.attend.query)
        self._queries = self._in_words("queries", pairs, head.extent.offset)
        level = LoopTiling(pairs, unroll=max(self._plan.queries.lanes // 2, 1))
        self._place.vectorize([self._queries.storing(bf16_pair(*both))], [level])

    def _scored(self, keys: Loop, key: Expr, init: Expr) -> Expr:
        assert self._plan.dot
        spread = grouped(Factors((self._plan.head,), key, key), self._plan.dot)
        return self._dots(spread.loops[0], init, self._queries.read_back(), spread.right)

    def _weighed(self, keys: Loop, weight: Expr, init: Expr) -> Expr:
        pairs, *both = in_pairs(keys, weight)
        self._weights = self._in_words("weights", pairs, self._plan.key_block)
        stored: Expr = self._weights.storing(bf16_pair(*map(self._tamed, both)))
        if self._tamed(weight) is not weight:
            stored = arith("select", _compare("uno", *both), Literal("f32", math.nan), stored)
        return self._dots(pairs, init, stored, Literal("bf16", 1.0))

    def _mixed(self, keys: Loop, value: Expr, init: Expr) -> Expr:
        pairs, *both = in_pairs(keys, value)
        words = self._packed("values", bf16_pair(*both), pairs, self._plan.values)
        return self._dots(pairs, init, self._weights.read_back(), Fields("bf16", words))
