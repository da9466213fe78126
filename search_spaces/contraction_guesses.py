"""The first guesses for a contraction, from its target, its layout and its fused ops."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from dispatch_ir.elements import bits, byte_size, ceil_div, is_float, round_up
from dispatch_ir.loop_nest.algebra import balanced_factor
from dispatch_ir.loop_nest.dots import instructions_for
from dispatch_ir.loop_nest.expression import Expr, Op, walk
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.problem import Problem
from dispatch_ir.target import Target
from search_spaces.kernel import (
    FAR,
    NEAR,
    even_block,
    length,
    native_lanes,
    stride_in,
    stride_of,
)
from search_spaces.space import Knobs

_LONG_EPILOGUE = 20

_WAY_BYTES = 32 << 10
_WHOLE = 1 << 20
_PAIRED_ROWS = (16, 14, 13, 12, 10, 8, 7)
_PACKED_SHARE = 5 / 8
"""Of the L2 cache, for a block of rows that sum in pairs."""
_THREAD_ROWS = 48
"""With so many rows of its own, a thread can afford to read all the weights."""
_FEW_PLAIN: Knobs = {"few_rows": 1, "few_panels": 4, "few_unroll": 2, "few_prefetch": 0}
_FEW_WIDENED: Knobs = {"few_rows": 3, "few_panels": 2, "few_unroll": 1, "few_prefetch": 1024}


class Guesses:
    """Yields wishes, the most promising first.

    Args:
        own: For each factor, the loops that only it depends on.
        candidates: The loops that may go in the lanes, the best first.
    """

    def __init__(
        self,
        problem: Problem,
        nest: Nest,
        own: Mapping[Expr, Sequence[Loop]],
        candidates: Sequence[Loop],
    ) -> None:
        self.problem, self.nest, self._own, self._candidates = problem, nest, own, candidates
        self._reduction = nest.reductions[0]
        self._lanes = native_lanes(problem.target, self._reduction.element)

    @property
    def _is_tiled(self) -> bool:
        """Whether the operands come in tiles of one vector, as those of ``mmt4d`` do."""
        vector = self._candidates[0]
        several = all(len(own) > 1 for own in self._own.values())
        is_narrow = length(self.problem, vector) <= self._lanes
        return several and is_narrow and not balanced_factor(self._reduction)

    def __iter__(self) -> Iterator[Knobs]:
        target = self.problem.target
        yield from self._guesses_for_panels()
        left = next(factor for factor, own in self._own.items() if self._candidates[0] not in own)
        if any(each.is_matrix for each in instructions_for(self._reduction, left, self.problem)):
            yield {**_panels(target), "vectors": 3, "rows": 8, "unroll": 1}
        yield from _guesses(
            target,
            self._lanes,
            is_integer=not is_float(self._reduction.element),
            is_tiled=self._is_tiled,
            has_long_epilogue=self._epilogue_ops > _LONG_EPILOGUE,
            depth=math.prod(length(self.problem, loop) for loop in self._reduction.loops),
        )
        for loop in self._candidates[1:]:
            yield {"vector_loop": loop.name, "rows": 8}

    def _guesses_for_panels(self) -> Iterator[Knobs]:
        """Takes a register tile of one panel, if the vector operand already lies in panels."""
        problem, vector = self.problem, self._candidates[0]
        right = next(factor for factor, own in self._own.items() if vector in own)
        reads = [expr for expr in walk([right]) if isinstance(expr, Read)]
        left = next(factor for factor in self._own if factor is not right)
        has_dot = bool(instructions_for(self._reduction, left, problem))
        is_widened = is_float(right.element) and right not in reads and not has_dot
        reads = sorted(reads, key=lambda read: -(read.buffer.size or 0))[
            : 1 if is_widened else None
        ]
        width, registers = length(problem, vector), problem.target.registers
        vectors = ceil_div(width, self._lanes)
        if (
            len(reads) != 1
            or self._is_tiled
            or vectors > registers // 8 + 1
            or not reads[0].buffer.size
        ):
            return
        step, *steps = (
            stride_of(problem, reads[0], x.var) for x in (vector, *self._reduction.loops)
        )
        if step > NEAR or step * width not in steps:
            return
        rows = next(own for factor, own in self._own.items() if factor is not right)
        height = max((length(problem, loop) for loop in reversed(rows)), key=lambda n: min(n, 12))
        most = min((registers - vectors - 1 - (not is_float(right.element))) // vectors, 12)
        size = reads[0].buffer.size * byte_size(reads[0].element)
        is_cached = size <= problem.target.l1_bytes
        panels: Knobs = {
            "vectors": vectors,
            "rows": even_block(height, most),
            "outer": "rows" if is_cached else "vectors",
            "outer_shares": 1 if problem.target.threads == 1 else 2 * problem.target.threads,
            "pack_vectors": "no"
            if bits(reads[0].element) * step == 32 and not is_widened
            else "cast",
            "next_panel": True,
        }
        if not is_cached and self._own[right][1:] and self._rows_collide(left, rows):
            panels = {**panels, "pack_rows": "cast"}
        if any(loop.extent.constant is None for loop in rows):
            few = _FEW_WIDENED if is_widened else _FEW_PLAIN
            shares_words = is_widened and bits(reads[0].element) == 32
            panels = {
                **panels,
                **few,
                "inner_block": 128,
                **({"few_panels": 1} if shares_words else {}),
            }
        if right is balanced_factor(self._reduction):
            yield from self._guesses_for_pairs(panels, rows, size)
            panels = {**panels, "pairs": False, "vectors": 4, "rows": 6}
        if is_widened and len(self._reduction.loops) > 1:
            panels = {**panels, "unroll": 8}
        elif most < height <= (vectors - 1) * most and self._rereads_cheaply(reads[0], right):
            yield {**panels, "inner_block": _WHOLE, "outer": "rows"}
        yield panels
        yield {**panels, "next_panel": False, "unroll": 4, "outer": "vectors"}
        yield {**panels, "inner_block": _WHOLE, "outer": "vectors" if is_cached else "rows"}
        yield {**panels, "prefetch": 1024, "next_panel": False, "inner_block": _WHOLE}

    def _guesses_for_pairs(
        self, panels: Knobs, rows: Sequence[Loop], weight_bytes: int
    ) -> Iterator[Knobs]:
        """Packs each row once, unless that leaves threads without work."""
        size, target = partial(length, self.problem), self.problem.target
        row = max(reversed(rows), key=lambda loop: min(size(loop), 12))
        count = min(_PAIRED_ROWS, key=partial(round_up, size(row))) if row.extent.constant else 8
        height, depth = (math.prod(map(size, loops)) for loops in (rows, self._reduction.loops))
        block = even_block(height, int(_PACKED_SHARE * target.l2_bytes) // (4 * depth))
        tile: Knobs = {**panels, "rows": count, "row_tail": "mask", "unroll": 1}
        by_rows: Knobs = {**tile, "outer": "rows", "inner_block": _WHOLE}
        by_panels: Knobs = {**tile, "outer": "vectors", "inner_block": block * 5 // 4}
        shared = {**by_panels, "outer_shares": 1}, {**by_panels, "outer_shares": target.threads}
        is_tall = height > block or height >= _THREAD_ROWS * target.threads
        if weight_bytes <= target.l2_bytes // 8:
            yield by_rows
        yield from shared if is_tall else shared[::-1]
        yield by_rows

    def _rows_collide(self, left: Expr, rows: Sequence[Loop]) -> bool:
        """Whether the rows of a tile lie so far apart that they share a set of both caches."""
        is_read = isinstance(left, Read) and rows[-1].extent.constant
        step = stride_in(self.problem, left, rows[-1].var) * byte_size(left.element)
        return bool(is_read) and step < FAR and step % _WAY_BYTES == 0

    def _rereads_cheaply(self, read: Read, right: Expr) -> bool:
        """Whether its matrix stays near. So few rows have no time to prefetch a panel."""
        loops = (*self._reduction.loops, *self._own[right])
        matrix = byte_size(read.element) * math.prod(length(self.problem, x) for x in loops)
        return matrix <= 2 * self.problem.target.l2_bytes

    @property
    def _epilogue_ops(self) -> int:
        outside = walk(self.nest.writes, lambda each: each is not self._reduction)
        return sum(isinstance(each, Op) for each in outside)


def _panels(target: Target) -> Knobs:
    """Keeps one panel of the vector operand in cache, while all rows pass."""
    return {
        "outer": "vectors",
        "inner_block": _WHOLE,
        "outer_shares": 1 if target.threads == 1 else 2 * target.threads,
        "next_panel": target.registers >= 32,  # With 16 it slows a matmul whose weights are cached.
    }


def _guesses(
    target: Target,
    lanes: int,
    *,
    is_integer: bool,
    is_tiled: bool,
    has_long_epilogue: bool,
    depth: int,
) -> Iterator[Knobs]:
    """Gives tiles that fill the registers, with blocks sized for each level of cache.

    Args:
        lanes: The elements in one register.
        is_tiled: Whether the operands come in tiles of one vector, as those of ``mmt4d`` do.
        has_long_epilogue: Whether so many ops follow the sum that a large tile compiles slowly.
        depth: The terms of each sum.
    """
    is_roomy = target.registers >= 32
    wide, narrow = (4, 6), (2, 12)
    if not is_roomy:  # An integer product needs a register of its own, and a panel room in L2.
        is_deep = target.threads > 1 and 3 * target.vector_bytes * depth > target.l2_bytes // 8
        wide, narrow = ((2, 6), (3, 4)) if is_integer or is_deep else ((3, 4), (2, 6))
    panels = _panels(target)
    unpacked: Knobs = {**panels, "pack_vectors": "no", "pack_rows": "no"}
    if is_integer and not target.vector_bytes:  # Sums share their registers with addresses.
        for vectors, rows in ((4, 3), (3, 3), (2, 4)):
            yield {**unpacked, "vectors": vectors, "rows": rows, "unroll": 1}
    if target.groups_registers:
        grouped: Knobs = {**panels, "lanes": 4 * lanes, "vectors": 1, "pack_rows": "no"}
        yield {**grouped, "rows": 6, "unroll": 4}
        yield {**grouped, "rows": 4}
        yield {**panels, "lanes": 2 * lanes, "vectors": 1, "rows": 8, "pack_rows": "no"}
    if is_tiled:
        as_is: Knobs = {**panels, "pack_vectors": "no", "unroll": 1}
        yield {**as_is, "vectors": wide[0] // 2, "rows": 8}
        yield {**as_is, "vectors": 1, "rows": 16}
        yield {**as_is, "vectors": 3, "rows": 8}
    if has_long_epilogue and is_integer:
        yield {**panels, "vectors": 2, "rows": 6, "unroll": 1, "row_tail": "pad"}
    most = target.l2_bytes // 4 // (wide[0] * max(target.vector_bytes, 1))
    if is_roomy and not is_integer and depth > 1.5 * most:  # The next panel needs room in L2 too.
        yield {**panels, "vectors": wide[0], "rows": wide[1], "depth_block": most}
    for vectors, rows in (wide, narrow):
        tile: Knobs = {"vectors": vectors, "rows": rows}
        yield {**tile, **panels}
        yield tile
        yield {**tile, **unpacked}
    if not is_roomy:
        yield {**panels, "vectors": wide[0], "rows": wide[1], "next_panel": True}
    yield {"pack_rows": "cast", "depth_block": 256, "inner_block": 512}
    yield {"vectors": wide[0] - 1, "rows": wide[1] + 2, "pack_rows": "cast"}
