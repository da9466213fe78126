"""The knobs of sums of products in which both factors are reused: matmuls and convolutions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from dispatch_ir.elements import bits, byte_size, ceil_div
from dispatch_ir.isa import INSTRUCTIONS, Instruction
from dispatch_ir.loop_nest.algebra import balanced_factor, factors
from dispatch_ir.loop_nest.dots import Factors, grouped, instructions_for, with_dots
from dispatch_ir.loop_nest.expression import Expr, Op, walk
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.nibbles import dotted_words
from dispatch_ir.loop_nest.passes import FACTOR_SCALES
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.rules import rewrite
from search_spaces.contraction_guesses import Guesses
from search_spaces.contraction_plan import TERMS, ContractionPlan, FewRows, Operand
from search_spaces.kernel import (
    FEW,
    PREFETCHES,
    TAILS,
    LoopTiling,
    PlannedSpace,
    ReductionTiling,
    even_block,
    is_fallback,
    is_stream,
    length,
    native_lanes,
    scratch_limit,
    up_to,
    up_to_covering,
)
from search_spaces.space import Choices, Knobs

_VECTORS = (1, 2, 3, 4, 5, 6)
_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 14, 16, 20, 24)
_BLOCKS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
_DEPTHS = (1, 4, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 16384)
_SHARES = (1, 2, 3, 4, 8, 16, 32, 64)
_UNROLLS = (1, 2, 3, 4, 8)
_PANELS = (1, 2, 3, 4)
_PACKINGS = ("cast", "no", "raw")


class ContractionSpace(PlannedSpace[ContractionPlan]):
    """Register tiles, packing, cache blocks, loop order and tails."""

    strategy = "contraction"

    def __init__(self, problem: Problem, stage: Nest | None = None) -> None:
        super().__init__(problem, stage)
        reductions = self.nest.reductions
        pair = factors(reductions[0]) if len(reductions) == 1 else None
        if pair is None or self.nest.attentions or is_fallback(self.nest):
            raise RefusedError("the dispatch is not one sum of products that is always taken")
        self._reduction = reductions[0]
        self._own = {
            factor: [x for x in self.nest.loops if x.var in factor.free - other.free]
            for factor, other in (pair, pair[::-1])
        }
        if not all(self._own.values()):
            raise RefusedError("one factor is not reused")
        if dotted_words(self.nest, problem):
            raise RefusedError("each group of its weights has a sum of its own, in integers")
        self._dots = cache(lambda left: instructions_for(self._reduction, left, problem))
        self._lanes = native_lanes(problem.target, self._reduction.element)
        groups = (2, 4) if problem.target.groups_registers else ()
        self._widths = sorted({max(self._lanes // 2, 1), *(n * self._lanes for n in (1, *groups))})
        best = (min(own, key=self._lane_cost) for own in self._own.values())
        self._candidates = sorted(best, key=self._lane_cost)
        self.knobs = {
            "vector_loop": [loop.name for loop in self._candidates],
            "dot": ["none", *(each.name for each in INSTRUCTIONS)],
            "pairs": (False, True),
            "lanes": self._widths,
            "vectors": _VECTORS,
            "rows": _ROWS,
            "outer": ["rows", "vectors"],
            "pack_vectors": _PACKINGS,
            "pack_rows": _PACKINGS,
            "depth_block": _DEPTHS,
            "inner_block": _BLOCKS,
            "outer_shares": _SHARES,
            "vector_tail": TAILS,
            "row_tail": TAILS,
            "unroll": _UNROLLS,
            "prefetch": PREFETCHES,
            "next_panel": (False, True),
            "few_rows": FEW,
            "few_panels": _PANELS,
            "few_unroll": _UNROLLS,
            "few_prefetch": PREFETCHES,
        }

    def _lane_cost(self, loop: Loop) -> tuple[float, int]:
        """Prefers loops that fill the lanes and are contiguous in the output, then later ones."""
        steps = [write.address.stride(loop.var) for write in self.nest.writes]
        scattered = any(step is None or step.constant != 1 for step in steps)
        size = length(self.problem, loop)
        waste = ceil_div(size, self._lanes) * self._lanes / size
        return waste * (1.5 if scattered else 1), -self.nest.loops.index(loop)

    def guesses(self) -> Iterator[Knobs]:
        """Starts from what suits the target, the layout and the fused ops."""
        return iter(Guesses(self.problem, self.nest, self._own, self._candidates))

    def choose(self, choices: Choices) -> ContractionPlan:
        """Goes from the registers outwards, and shrinks the blocks until the scratch space fits."""
        vector = self.nest.loop(choices.pick("vector_loop", self.knobs["vector_loop"]))
        right = next(factor for factor, own in self._own.items() if vector in own)
        left = next(factor for factor in self._own if factor is not right)
        product = Factors(self._reduction.loops, left, right)
        instruction = self._pick_instruction(choices, left)
        if instruction:
            product = grouped(product, instruction)
        pairs = self._pick_pairs(choices, right)
        columns, rows = self._pick_tile(choices, vector, self._own[right], self._own[left], pairs)
        packable = all(loop.extent.constant for loop in product.loops[1:])
        write, own = self.nest.writes[0], self._own[left] + self._own[right]
        plan = ContractionPlan(
            self.nest,
            self._reduction,
            product,
            instruction,
            self._batch([loop for loop in self.nest.loops if loop not in own]),
            Operand(
                rows,
                left if pairs else self._pick_packing(choices, "pack_rows", product.left, packable),
            ),
            Operand(columns, self._pick_packing(choices, "pack_vectors", product.right, packable)),
            choices.pick("outer", ["rows", "vectors"]) == "rows",
            tuple(length(self.problem, loop) for loop in product.loops),
            blocks_depth=False,
            sums_in_output=write.element == self._reduction.element
            and not self.nest.in_place
            and self.nest.varying(write.address) == {loop.var for loop in self.nest.loops},
            reducing=ReductionTiling(),
            pairs=pairs,
        )
        plan = self._pick_blocks(choices, plan)
        revisit = not self.nest.in_place and not (plan.blocks_depth and plan.sums_in_output)
        unroll = choices.pick("unroll", up_to(_UNROLLS, plan.depth[-1]), 1 if plan.pairs else 2)
        return replace(
            plan,
            rows=self._pick_tails(choices, "row_tail", plan.rows, revisit),
            vectors=self._pick_tails(choices, "vector_tail", plan.vectors, revisit),
            reducing=ReductionTiling(unroll=unroll, window=3),
            prefetch=self.pick_prefetch(choices),
            fetched=self._pick_fetched(choices, plan),
            few=self._pick_few(choices, plan),
        )

    def _pick_pairs(self, choices: Choices, right: Expr) -> bool:
        loops = self._reduction.loops
        is_long = all(x.extent.constant for x in loops) and loops[-1].extent.offset >= self._lanes
        is_able = right is balanced_factor(self._reduction) and not self.problem.strict_fp
        return is_able and is_long and choices.pick("pairs", (True, False))

    def _pick_few(self, choices: Choices, plan: ContractionPlan) -> FewRows | None:
        is_dynamic = any(level.loop.extent.constant is None for level in plan.rows.levels)
        if not is_dynamic or not (most := choices.pick("few_rows", FEW)):
            return None
        columns, panels = list(plan.vectors.levels), 1
        if columns[1:] and columns[-2].tile == 1:  # Memory is faster with several streams.
            even = [count for count in _PANELS if columns[-2].block % count == 0]
            panels = choices.pick("few_panels", even)
            columns[-2] = replace(columns[-2], unroll=panels)
        unroll = choices.pick("few_unroll", _UNROLLS, 2)
        nest = rewrite(self.nest, [FACTOR_SCALES], self.problem)
        return FewRows(
            most,
            with_dots(nest, self.problem, is_grouped=True) if plan.instruction else nest,
            tuple(columns),
            ReductionTiling(unroll=unroll, ways=min(unroll, 2) if panels == 1 else 1, window=9),
            choices.pick("few_prefetch", PREFETCHES, PREFETCHES[2]),
        )

    def _pick_fetched(self, choices: Choices, plan: ContractionPlan) -> Read | None:
        """Chooses whether the next panel of a large right factor is prefetched."""
        target, moving = self.problem.target, plan.panel_level
        reads = (each for each in walk([plan.product.right]) if isinstance(each, Read))
        large = next((x for x in reads if is_stream(target, x.buffer, target.l1_bytes)), None)
        if large is None or plan.rows_outer or moving is None:
            return None
        if any(large.address.stride(x.loop.var) is None for x in (moving, *plan.vectors.levels)):
            return None
        return large if choices.pick("next_panel", (False, True)) else None

    def _pick_instruction(self, choices: Choices, left: Expr) -> Instruction | None:
        steps = length(self.problem, self._reduction.loops[-1])
        found = self._dots(left)
        usable = {
            i.name: i for i in sorted(found, key=lambda i: (ceil_div(steps, i.group), i.group))
        }
        return usable.get(choices.pick("dot", [*usable, "none"])) if usable else None

    def _pick_tile(
        self, choices: Choices, vector: Loop, columns: list[Loop], rows: list[Loop], pairs: bool
    ) -> tuple[tuple[LoopTiling, ...], tuple[LoopTiling, ...]]:
        size = length(self.problem, vector)
        widths = up_to(self._widths, max(self._lanes, size))
        lanes = choices.pick("lanes", widths, self._lanes if size > widths[0] else widths[0])
        registers = self.problem.target.registers // ceil_div(lanes, self._lanes)
        others = [loop for loop in columns if loop is not vector]
        across = ceil_div(size, lanes)
        room = across * (length(self.problem, others[-1]) if others else 1)
        vectors = choices.pick("vectors", up_to(_VECTORS, room), registers // 8)
        column_levels = [*map(LoopTiling, others), LoopTiling(vector, lanes, min(vectors, across))]
        if others and vectors >= 2 * across:
            column_levels[-2] = LoopTiling(others[-1], unroll=vectors // across)
        used = math.prod(level.unroll for level in column_levels)
        row = max(reversed(rows), key=lambda loop: min(length(self.problem, loop), 12))
        operands = (used + 1) * (TERMS if pairs else 1)
        most = min((registers - operands) // used, length(self.problem, row))
        count = choices.pick("rows", up_to(_ROWS, most), 24 // used)
        row_levels = [
            *(LoopTiling(loop) for loop in rows if loop is not row),
            LoopTiling(row, unroll=count),
        ]
        return tuple(column_levels), tuple(row_levels)

    def _pick_packing(
        self, choices: Choices, name: str, factor: Expr, packable: bool
    ) -> Expr | None:
        """Gives the factor after its casts, the read before them, or None to pack nothing."""
        raw = factor
        while isinstance(raw, Op) and len(raw.operands) == 1:
            raw = raw.operands[0]
        options: dict[str, Expr | None] = {"no": None}
        if packable and bits(factor.element) >= 8:
            options["cast"] = factor
            if isinstance(raw, Read) and 8 <= bits(raw.element) != bits(factor.element):
                options["raw"] = raw
        plain = isinstance(raw, Read) and raw.element == factor.element and not raw.mask
        usual = "no" if plain and name == "pack_rows" else "cast"
        return options[choices.pick(name, list(options), usual)]

    def _batch(self, loops: Sequence[Loop]) -> tuple[LoopTiling, ...]:
        return tuple(LoopTiling(loop, block=int(self.problem.target.threads > 1)) for loop in loops)

    def _pick_blocks(self, choices: Choices, plan: ContractionPlan) -> ContractionPlan:
        limit, blocked = scratch_limit(self.problem.target), cache(partial(self._blocked, plan))

        def fits(depth: int, block: int, shares: int) -> bool:
            return blocked(depth, block, shares).scratch_bytes <= limit

        outer, inner = (self._elements(operand) for operand in (plan.outer, plan.inner))
        depths = up_to_covering(_DEPTHS, plan.depth[0])
        if plan.pairs and not plan.depth[1:]:
            depths = [each for each in depths if each >= self._lanes]
        depth = choices.pick_fitting(
            "depth_block", depths, lambda d: fits(d, 1, outer), _DEPTHS[-1]
        )
        if depth is None:
            bare = replace(
                plan,
                rows=Operand(plan.rows.levels, None),
                vectors=Operand(plan.vectors.levels, None),
                pairs=False,
            )
            choices.made.update({"pairs": False} if plan.pairs else {})
            choices.made.update(pack_rows="no", pack_vectors="no")
            return self._pick_blocks(choices, bare)
        shares = up_to(_SHARES, outer // plan.outer.tile)
        share = choices.pick_fitting("outer_shares", shares, lambda s: fits(depth, 64, s))
        share = share or choices.pick("outer_shares", shares[-1:])
        while not fits(depth, 1, share):
            share *= 2
        each = (
            depth * math.prod(plan.depth[1:]) * plan.group * byte_size(plan.product.right.element)
        )
        blocks, usual = up_to_covering(_BLOCKS, inner), self.problem.target.l2_bytes // 2 // each
        block = choices.pick_fitting("inner_block", blocks, lambda b: fits(depth, b, share), usual)
        return blocked(depth, block or choices.pick("inner_block", [1]), share)

    def _elements(self, operand: Operand) -> int:
        return math.prod(length(self.problem, level.loop) for level in operand.levels)

    def _blocked(
        self, plan: ContractionPlan, depth: int, block: int, shares: int
    ) -> ContractionPlan:
        first, threads = plan.product.loops[0], self.problem.target.threads
        packs = plan.rows.packed is not None or plan.vectors.packed is not None
        cut = depth < plan.depth[0] or (packs and first.extent.constant is None)
        groups = shares * math.prod(length(self.problem, level.loop) for level in plan.batch)
        inner = self._cut(plan.inner, block, threads // math.gcd(threads, groups))
        outer = plan.outer
        if shares > 1 or (cut and not plan.sums_in_output):
            outer = self._cut(outer, ceil_div(self._elements(outer), shares), 1)
        return replace(
            plan,
            rows=outer if plan.rows_outer else inner,
            vectors=inner if plan.rows_outer else outer,
            depth=(even_block(plan.depth[0], depth), *plan.depth[1:]),
            blocks_depth=cut,
        )

    def _cut(self, operand: Operand, elements: int, multiple: int) -> Operand:
        """Makes equal blocks of about so many elements, taking the inner loops whole if it can."""
        levels: list[LoopTiling] = []
        for level in reversed(operand.levels):
            size = length(self.problem, level.loop)
            last = elements < size or level is operand.levels[0]
            tiles = even_block(
                ceil_div(size, level.tile), elements // level.tile, multiple if last else 1
            )
            levels.insert(0, replace(level, block=tiles * level.tile))
            elements, multiple = elements // size, 1 if last else multiple
        return Operand(tuple(levels), operand.packed)

    def _pick_tails(self, choices: Choices, name: str, operand: Operand, revisit: bool) -> Operand:
        *others, last = operand.levels
        tail = self.pick_tail(choices, name, last.loop, last.lanes, last.tile, revisit=revisit)
        return Operand((*others, replace(last, tail=tail)), operand.packed)
