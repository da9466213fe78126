"""The knobs of any loop nest: elementwise ops, layouts, reductions, depthwise and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from dispatch_ir.elements import bits, ceil_div
from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.dots import with_dots
from dispatch_ir.loop_nest.expression import Expr, Op, walk
from dispatch_ir.loop_nest.functions import DECAY
from dispatch_ir.loop_nest.memory import Memory
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.nibbles import NIBBLE_DOTS, dotted_words
from dispatch_ir.loop_nest.passes import FACTOR_SCALES, INTEGER_EXTREMA, reuse_row_results
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.rules import rewrite
from search_spaces.kernel import (
    CACHE_LINE,
    PREFETCHES,
    TAILS,
    LoopTiling,
    PlannedSpace,
    ReductionTiling,
    even_block,
    is_fallback,
    length,
    native_lanes,
    up_to,
)
from search_spaces.locality import Locality
from search_spaces.space import Choices, Knobs

_LANES = (1, 2, 4, 8, 16, 32, 64)
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32)
_UNROLLS = (1, 2, 3, 4, 8, 16)
_WAYS = (1, 2, 4, 8)
_WINDOWS = (1, 3, 9, 27)
_BLOCKS = (32, 64, 128, 256, 512, 1024, 1 << 20)
_SHARES = (1, 2, 4, 8)
_ORDERS = ("vector_inner", "row_inner", "vector_outer")
_SWEEPS = ("writes", "reads")
_LONG_BODY = 30
_FEW_SETS_BYTES = 1024
"""Pixels that lie a multiple of this apart share few sets of the cache, unless a tile is wide."""
_MOST_OPS = 1600
"""A bound on the ops in a tile, which keeps the compile quick."""


@dataclass(frozen=True)
class LoopsPlan:
    """A nest, its loops from the outermost inwards, and how its reductions run."""

    nest: Nest
    levels: tuple[LoopTiling, ...]
    reducing: ReductionTiling
    prefetch: int


class LoopsSpace(PlannedSpace[LoopsPlan]):
    """Which loops go into lanes and registers, in what order, and how reductions accumulate."""

    strategy = "loops"

    def __init__(self, problem: Problem, stage: Nest | None = None) -> None:
        super().__init__(problem, stage)
        nest = self.nest
        if nest.attentions:
            raise RefusedError("attention has a schedule of its own")
        self._lanes = native_lanes(problem.target, "f32")
        self._locality = Locality(problem, nest, self._lanes)
        # A large cluster has a space settle a thousand wishes a second.
        self._rewrite = cache(lambda nest, rule: rewrite(nest, [rule], problem))
        self._with_dots = cache(lambda nest, along: with_dots(nest, problem, is_grouped=not along))
        self._reuse_row_results = cache(reuse_row_results)
        self._ops_of = cache(lambda x: sum(1 for _ in walk(x.updates, lambda e: isinstance(e, Op))))
        self._ops = sum(isinstance(each, Op | Memory) for each in walk(nest.writes))
        joins = [combiner(each) for each in nest.reductions]
        self._regroups = any(join and not (join.rounds and problem.strict_fp) for join in joins)
        if any(bits(each.element) < 8 for each in nest.writes):
            raise RefusedError("elements narrower than a byte cannot be written in tiles")
        self.knobs = {
            "reduce": ("across", "along"),
            "vector_loop": [loop.name for loop in self._locality.vector_loops()] or ["none"],
            "lanes": _LANES,
            "outer_lanes": _LANES,
            "vectors": _COUNTS,
            "row_loop": [loop.name for loop in nest.loops] or ["none"],
            "rows": _COUNTS,
            "order": _ORDERS,
            "sweep": _SWEEPS,
            "vector_tail": TAILS,
            "row_tail": TAILS,
            "vector_block": _BLOCKS,
            "row_block": _BLOCKS,
            "shares": _SHARES,
            "reduce_lanes": _LANES,
            "reduce_tail": TAILS,
            "unroll": _UNROLLS,
            "ways": _WAYS,
            "window": _WINDOWS,
            "prefetch": PREFETCHES,
            "dot": (False, True),
            "keep": (False, True),
            "integer_extrema": (False, True),
            "factor_scales": (False, True),
        }

    def guesses(self) -> Iterator[Knobs]:
        """Starts from the direction in which memory is contiguous."""
        if is_fallback(self.nest) and self.nest.loops:
            return self._guesses_for_fallbacks()
        if self.nest.loops and (words := dotted_words(self.nest, self.problem)):
            return self._guesses_for_nibbles(words)
        if self._regroups and self._locality.reduces_along_memory:
            return self._guesses_along()
        return self._guesses_across()

    def _guesses_for_fallbacks(self) -> Iterator[Knobs]:
        """Streams through memory, and keeps the code of the sums short."""
        plain: Knobs = {"vector_loop": self.nest.loops[-1].name, "unroll": 1, "window": 1}
        for vectors, rows in (4, 2), (8, 1), (2, 4):
            yield {**plain, "vectors": vectors, "rows": rows}

    def _guesses_for_nibbles(self, words: Expr) -> Iterator[Knobs]:
        """Unpacks a panel's words once for a few rows, each with an integer and a float sum."""
        columns, size = self.nest.loops[-1], partial(length, self.problem)
        vectors = min(ceil_div(size(columns), self._lanes), 4)
        tile: Knobs = {"vector_loop": columns.name, "vectors": vectors, "unroll": 1, "rows": 1}
        if rows := [loop for loop in self.nest.loops if loop.var not in words.free]:
            count = min(self.problem.target.registers // vectors - 2, 4)
            tile = {**tile, "row_loop": max(rows, key=size).name, "rows": count}
        for prefetch in PREFETCHES[2], PREFETCHES[-1], 0:
            yield {**tile, "prefetch": prefetch}

    def _guesses_along(self) -> Iterator[Knobs]:
        last = self.nest.loops[-1].name if self.nest.loops else "none"
        along: Knobs = {"reduce": "along", "vector_loop": last}
        if sharing := self._locality.sharing_loops():
            shared: Knobs = {**along, "vector_loop": sharing[-1].name, "lanes": 1}
            yield {**shared, "vectors": 4, "rows": 4 if sharing[1:] else 1}
            yield {**shared, "vectors": 8, "rows": 3 if sharing[1:] else 1, "order": "vector_outer"}
        if any(isinstance(each, Op) and each.name == DECAY for each in walk(self.nest.writes)):
            wide = 4 * self._lanes  # Its four chains of dependent ops come out interleaved.
            yield {**along, "reduce_lanes": wide, "unroll": 2, "ways": 1, "vectors": 6}
        yield along
        yield {**along, "prefetch": PREFETCHES[-1]}
        yield {**along, "lanes": self._lanes, "vectors": 1}
        yield {**along, "rows": 2, "vectors": 4, "unroll": 2, "sweep": "reads"}
        yield {}

    def _guesses_across(self) -> Iterator[Knobs]:
        lanes = self._lanes
        overlap: Knobs = {"vector_tail": "pad", "row_tail": "pad"}
        if panel := self._locality.panel_loop():
            vectors = ceil_div(length(self.problem, panel), lanes)
            whole: Knobs = {"vector_loop": panel.name, "vectors": vectors, "unroll": 1}
            counts = {"f32": (4, 2), "i32": (max(4 // vectors, 1), 2)}.get(
                self._locality.element, (2, 1)
            )
            for count in counts:  # Memory is faster with several streams, if registers allow.
                yield {**whole, "rows": count, "prefetch": PREFETCHES[2] if count < 4 else 0}
        if self.nest.reductions:
            yield from self._guesses_for_large_filters()
            yield from self._guesses_for_windows()
        elif self.nest.loops and (short := self._locality.interleaved_loop()):
            yield {"row_loop": short.name, "rows": length(self.problem, short)}
        yield {}
        if not self.nest.reductions and all(bits(w.buffer.element) == 8 for w in self.nest.writes):
            yield {"lanes": 2 * lanes, "vectors": 2, "rows": 8, "order": "vector_outer"}
        yield {"prefetch": PREFETCHES[-1]}
        yield {**overlap, "vectors": 1, "order": "row_inner", "sweep": "reads"}
        yield {**overlap, "vectors": 2, "order": "vector_outer"}
        yield {"vector_block": 128, "row_block": 128, "unroll": lanes // 2}
        if self.nest.reductions:
            yield {"vectors": 10, "rows": 1}
            yield {"reduce": "along", "rows": 1}
        for loop in self._locality.vector_loops()[1:]:
            yield {"vector_loop": loop.name, "sweep": "reads", "rows": 1, "outer_lanes": lanes}

    def _guesses_for_large_filters(self) -> Iterator[Knobs]:
        """Finishes a few channels at a time, if the filter and window of all would overflow L1.

        With vectors shorter than a cache line, that gains for some shapes and loses for others.
        """
        target, sharing = self.problem.target, self._locality.sharing_loops()
        is_window = all(each.loops[1:] for each in self.nest.reductions)
        if not is_window or not sharing or target.vector_bytes < CACHE_LINE:
            return
        row = sharing[-1]
        if self._locality.filter_bytes(row) > target.l1_bytes // 4:
            vectors = 2 if self._locality.step_bytes(row) % _FEW_SETS_BYTES else 4
            rows = even_block(length(self.problem, row), target.registers // (2 * vectors))
            yield {"order": "vector_outer", "vectors": vectors, "rows": rows}

    def _guesses_for_windows(self) -> Iterator[Knobs]:
        """Keeps the filter of a few channels in registers, where there are not many to spare."""
        target = self.problem.target
        held: Knobs = {"vectors": 1, "order": "vector_outer"}
        if not target.vector_bytes:
            yield {**held, "rows": 1}
        elif target.groups_registers:
            wide: Knobs = {"lanes": 4 * self._lanes, "outer_lanes": 4, "vectors": 1, "rows": 1}
            yield wide
            yield {**held, "lanes": 2 * self._lanes, "rows": 2}
        elif self._ops > _LONG_BODY:
            yield {**held, "rows": 2, "vector_tail": "pad", "row_tail": "pad"}

    def choose(self, choices: Choices) -> LoopsPlan:
        """Picks the register tile, then its loops, then how it reduces."""
        along = self._regroups and choices.pick("reduce", ("across", "along")) == "along"
        nest = self._rewritten(choices, along)
        levels: list[LoopTiling] = []
        if nest.loops:
            vector = nest.loop(choices.pick("vector_loop", self.knobs["vector_loop"]))
            kept = self._reuse_row_results(nest, vector)
            if kept is not nest and choices.pick("keep", (True, False)):
                nest = kept
            levels = self._shared(choices, self._pick_levels(choices, nest, vector, along))
        reducing = self._pick_reducing(choices, nest, levels, along)
        return LoopsPlan(nest, tuple(levels), reducing, self.pick_prefetch(choices))

    def _rewritten(self, choices: Choices, along: bool) -> Nest:
        nest = self.nest
        for rule in INTEGER_EXTREMA, FACTOR_SCALES:
            changed = self._rewrite(nest, rule)
            if changed is not nest and choices.pick(rule.name, (True, False)):
                nest = changed
        dotted = self._with_dots(nest if along else self._rewrite(nest, NIBBLE_DOTS), along)
        return dotted if dotted is not nest and choices.pick("dot", (True, False)) else nest

    def _pick_levels(
        self, choices: Choices, nest: Nest, vector: Loop, along: bool
    ) -> list[LoopTiling]:
        size = length(self.problem, vector)
        rowwise = any(vector.var not in each.free for each in nest.reductions)
        folded = along and not all(vector.var not in each.free for each in nest.reductions)
        registers = self.problem.target.registers
        widths = up_to(_LANES, min(2 * size - 1, 16 if folded else 4 * self._lanes))
        lanes = choices.pick("lanes", widths, 4 if folded else self._lanes)
        room = min(_MOST_OPS // self._ops, registers if nest.reductions else 64) // (
            lanes if folded else 1
        )
        others = [loop for loop in nest.loops if loop is not vector]
        row = transposed = None
        if others:
            transposed = None if along else self._locality.transposed_loop(vector)
            sharing = [loop for loop in self._locality.sharing_loops() if loop is not vector]
            usual = (transposed or (sharing or others)[-1]).name
            row = nest.loop(choices.pick("row_loop", [loop.name for loop in others], usual))
        usual_rows = lanes if transposed else 1 if along or not nest.reductions else 4
        most_rows = min(room, length(self.problem, row)) if row else 1
        rows = choices.pick("rows", up_to(_COUNTS, most_rows), usual_rows)
        most = min(room // rows, ceil_div(size, lanes))
        is_busy = transposed or folded or len(nest.writes) >= registers // 2
        vectors = choices.pick("vectors", up_to(_COUNTS, most), 1 if is_busy else 2)
        last = self._level(choices, "vector", nest, LoopTiling(vector, lanes, vectors))
        if row is None:
            return [last]
        outer_lanes = 1
        if not along and vector.extent.constant == lanes > 1 and row is others[-1]:
            most = min(4 * self._lanes // lanes, length(self.problem, row) // rows)
            outer_lanes = choices.pick("outer_lanes", up_to(_LANES, most), self._lanes // lanes)
        second = self._level(choices, "row", nest, LoopTiling(row, outer_lanes, rows))
        last = replace(last, inner=outer_lanes > 1)
        outer = [loop for loop in others if loop is not row]
        swept = self._locality.in_read_order(outer)
        if swept != outer and not rowwise and choices.pick("sweep", _SWEEPS) == "reads":
            outer = swept
        rest = [LoopTiling(loop) for loop in outer]
        order = "vector_inner" if rowwise else choices.pick("order", _ORDERS)
        return {
            "vector_inner": [*rest, second, last],
            "row_inner": [*rest, last, second],
            "vector_outer": [last, *rest, second],
        }[order]

    def _level(self, choices: Choices, name: str, nest: Nest, level: LoopTiling) -> LoopTiling:
        loop, size = level.loop, length(self.problem, level.loop)
        tail = self.pick_tail(
            choices, f"{name}_tail", loop, level.lanes, level.tile, revisit=not nest.in_place
        )
        blocks = [block for block in _BLOCKS if level.tile < block < size]
        if not blocks or len(nest.loops) < 2 or not self._divisible(nest, loop):
            return replace(level, tail=tail)
        block = choices.pick(f"{name}_block", [*blocks, _BLOCKS[-1]], _BLOCKS[-1])
        return replace(level, tail=tail, block=even_block(size, block) if block in blocks else 0)

    @staticmethod
    def _divisible(nest: Nest, loop: Loop) -> bool:
        """Tells whether workgroups can share a loop with no reduction being repeated."""
        return not nest.reductions or (
            all(loop.var in each.free for each in nest.reductions if nest.varying(each))
            and any(loop.var in each.free for each in nest.reductions)
        )

    def _shared(self, choices: Choices, levels: list[LoopTiling]) -> list[LoopTiling]:
        """Cuts the outermost loops until each thread has its share of workgroups."""
        threads = self.problem.target.threads
        if threads == 1:
            return levels
        wanted, shared = threads * choices.pick("shares", _SHARES, 2), []
        for level in levels:
            size = length(self.problem, level.loop)
            if wanted > 1 and self._divisible(self.nest, level.loop):
                block = min(level.block or size, ceil_div(size, wanted))
                level = replace(level, block=block)
                wanted = ceil_div(wanted, ceil_div(size, level.whole_block))
            shared.append(level)
        return shared

    def _pick_reducing(
        self, choices: Choices, nest: Nest, levels: Sequence[LoopTiling], along: bool
    ) -> ReductionTiling:
        if not nest.reductions:
            return ReductionTiling()
        longest = max(nest.reductions, key=lambda each: length(self.problem, each.loops[-1]))
        steps = length(self.problem, longest.loops[-1])
        tiled = [level for level in levels if level.loop.var in longest.free]
        held = math.prod(level.tile if along else level.unroll for level in tiled)
        room = max(_MOST_OPS // (held * self._ops_of(longest)), 1)
        lanes = 1
        if along:
            widest = self._lanes * (1 if choices.made.get("dot") else 4)
            lanes = choices.pick("reduce_lanes", up_to(_LANES[1:], min(steps, widest)), self._lanes)
        volume = math.prod(loop.extent.constant or 1 << 10 for loop in longest.loops)
        windows = up_to(_WINDOWS, min(room, 3 * volume - 1))
        window = (
            choices.pick("window", windows, 9)
            if volume <= _WINDOWS[-1] or len(longest.loops) > 1
            else 1
        )
        if steps <= window and lanes == 1:
            return ReductionTiling(window=window)
        strided = not along and any(self._locality.is_strided(x.loop) for x in tiled if x.lanes > 1)
        usual = self._lanes if strided else max(4 // held, 1)
        unroll = choices.pick("unroll", up_to(_UNROLLS, min(room, steps // lanes)), usual)
        most = min(unroll, self.problem.target.registers // held)
        ways = choices.pick("ways", up_to(_WAYS, most), 4) if self._regroups else 1
        tail = "peel"
        if along:
            tail = self.pick_tail(
                choices, "reduce_tail", longest.loops[-1], lanes, lanes * unroll, revisit=False
            )
        return ReductionTiling(lanes, unroll, ways, tail, window)
