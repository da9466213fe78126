"""The schedule of attention: two matmuls around a running softmax, with queries in the lanes.

Scores are kept transposed, so the softmax needs no work across lanes.
"""

from dispatch_ir.loop_nest.expression import NATURAL, Expr, Literal, Op, arith, zero
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop, Substitution, accumulator, fold, substitute
from dispatch_ir.loop_nest.passes import decay
from search_spaces.attention import AttentionPlan
from search_spaces.kernel import LoopTiling
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.tiling import distribute

_ZERO = zero("f32")
_LOWEST = Literal("f32", -3.4028234663852886e38)
"""Finite, so that a block of masked keys gives weights of zero rather than NaN."""


def schedule_attention(e: Emitter, plan: AttentionPlan) -> None:
    """Emits the kernel."""
    levels = (*plan.batch, plan.queries)
    with distribute(e, levels) as ranges:
        for place in LoopContext(e, ranges).tile(levels):
            tile = _QueryTile(place, plan)
            tile.start()
            with e.loop(index(0), plan.keys.extent, plan.key_block, NATURAL, []) as first:
                tile.take_in(first)
            tile.finish()


def _scratch(name: str, address: Index, size: int) -> Write:
    return Write("f32", Buffer(name, "f32", size), address, (), _ZERO)


def _sum(loop: Loop, init: Expr, term: Expr) -> Expr:
    so_far = accumulator("f32", loop.name)
    return fold([loop], so_far, init, arith("addf", so_far, term))


def _decay(value: Expr, peak: Expr) -> Expr:
    return decay(arith("subf", value, peak))


class _QueryTile:
    """The running state of one tile of queries."""

    def __init__(self, place: LoopContext, plan: AttentionPlan) -> None:
        self._place, self._plan = place, plan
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
        plan, place = self._plan, self._place
        turned = LoopTiling(plan.head, unroll=plan.queries.lanes)
        place.vectorize([self._queries.storing(plan.attend.query)], [turned])
        place.vectorize([self._peak.storing(_LOWEST), self._total])
        place.vectorize([self._output], [LoopTiling(plan.values)])

    def take_in(self, first: Index) -> None:
        """Adds the block of keys that begins at ``first``."""
        plan, place = self._plan, self._place
        keys = plan.keys.block(first, plan.key_block)
        moved = Substitution({keys.var: first + keys.var})
        key = self._packed("keys", moved(plan.attend.key), keys, plan.head)
        value = self._packed("values", moved(plan.attend.value), keys, plan.values)
        score = _sum(
            plan.head, moved(plan.attend.bias), arith("mulf", self._queries.read_back(), key)
        )
        place.vectorize(
            [self._scores.storing(score)], [LoopTiling(keys, unroll=plan.rows)], plan.reducing
        )
        self._weigh(keys)
        faded = arith("mulf", self._output.read_back(), self._fade.read_back())
        mixed = _sum(keys, faded, arith("mulf", self._scores.read_back(), value))
        place.vectorize(
            [self._output.storing(mixed)],
            [LoopTiling(plan.values, unroll=plan.rows)],
            plan.reducing,
        )

    def _packed(self, name: str, operand: Expr, keys: Loop, across: Loop) -> Expr:
        if not self._plan.pack:
            return operand
        lanes = self._plan.queries.lanes
        pitch = self._plan.pitch(across)
        copy = _scratch(name, index(keys.var) * pitch + across.var, self._plan.key_block * pitch)
        self._place.vectorize(
            [copy.storing(operand)], [LoopTiling(keys), LoopTiling(across, lanes)]
        )
        return copy.read_back()

    def _weigh(self, keys: Loop) -> None:
        """Turns scores into weights, and notes how much the earlier ones fade."""
        score, peak, top = (
            self._scores.read_back(),
            self._peak.read_back(),
            accumulator("f32", "top"),
        )
        higher = arith("select", Op("i1", "arith.cmpf", (score, top), "ogt"), score, top)
        new_peak = fold([keys], top, peak, higher)
        self._place.vectorize(
            [self._fade.storing(_decay(peak, new_peak)), self._peak.storing(new_peak)]
        )
        faded = arith("mulf", self._total.read_back(), self._fade.read_back())
        total = _sum(keys, faded, self._scores.storing(_decay(score, peak)))
        self._place.vectorize([self._total.storing(total)])

    def finish(self) -> None:
        """Normalizes, and runs what is fused after the attention. No key at all gives zeros."""
        plan, total = self._plan, self._total.read_back()
        empty = Op("i1", "arith.cmpf", (total, _ZERO), "oeq")
        scale = arith("select", empty, _ZERO, arith("divf", Literal("f32", 1.0), total))
        self._place.vectorize([self._total.storing(scale)])
        writes = substitute(
            plan.nest.writes, {plan.attend: arith("mulf", self._output.read_back(), total)}
        )
        self._place.vectorize(writes, [LoopTiling(plan.values, unroll=plan.queries.lanes)])
