"""The knobs of sums of products in which both factors are reused: matmuls and convolutions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from search_spaces.contraction_guesses import contraction_guesses
from search_spaces.contraction_plan import ContractionPlan, Side
from search_spaces.elements import bits, byte_size, is_float
from search_spaces.knobs import Choices, ceil_div
from search_spaces.nests.algebra import factors
from search_spaces.nests.dots import Product, grouped, instructions_for
from search_spaces.nests.expression import Expr, Op, walk
from search_spaces.nests.isa import INSTRUCTIONS, Instruction
from search_spaces.nests.levels import TAILS, Folding, Level
from search_spaces.nests.memory import Read
from search_spaces.nests.nest import Loop
from search_spaces.nests.sizes import even_block, is_stream, length, native_lanes, scratch_limit
from search_spaces.planned import PREFETCHES, PlannedSpace, up_to
from search_spaces.space import Knobs, Problem, RefusedError

_VECTORS = (1, 2, 3, 4, 5, 6)
_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24)
_BLOCKS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
_DEPTHS = (1, 4, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 16384)
_SHARES = (1, 2, 3, 4, 8, 16, 32, 64)
_UNROLLS = (1, 2, 3, 4, 8)
_PACKINGS = ("cast", "no", "raw")
_LONG_EPILOGUE = 20


class ContractionSpace(PlannedSpace[ContractionPlan]):
    """Register tiles, packing, cache blocks, loop order and tails."""

    strategy = "contraction"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        reductions = self.nest.reductions
        pair = factors(reductions[0]) if len(reductions) == 1 else None
        if pair is None or self.nest.attentions:
            raise RefusedError("the dispatch is not one sum of products")
        self._reduction = reductions[0]
        self._own = {
            factor: [x for x in self.nest.loops if x.var in factor.free - other.free]
            for factor, other in (pair, pair[::-1])
        }
        if not all(self._own.values()):
            raise RefusedError("one factor is not reused")
        self._lanes = native_lanes(problem.target, self._reduction.element)
        groups = (2, 4) if problem.target.groups_registers else ()
        self._widths = sorted({max(self._lanes // 2, 1), *(n * self._lanes for n in (1, *groups))})
        best = (min(own, key=self._lane_cost) for own in self._own.values())
        self._candidates = sorted(best, key=self._lane_cost)
        self.knobs = {
            "vector_loop": [loop.name for loop in self._candidates],
            "dot": ["none", *(each.name for each in INSTRUCTIONS)],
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
        }

    def _lane_cost(self, loop: Loop) -> tuple[float, int]:
        """Prefers loops that fill the lanes and are contiguous in the output, then later ones."""
        steps = [write.address.stride(loop.var) for write in self.nest.writes]
        scattered = any(step is None or step.constant != 1 for step in steps)
        size = length(self.problem, loop)
        waste = ceil_div(size, self._lanes) * self._lanes / size
        return waste * (1.5 if scattered else 1), -self.nest.loops.index(loop)

    @property
    def _is_tiled(self) -> bool:
        """Whether the operands come in tiles of one vector, as those of ``mmt4d`` do."""
        vector = self._candidates[0]
        several = all(len(own) > 1 for own in self._own.values())
        return several and length(self.problem, vector) <= self._lanes

    def guesses(self) -> Iterator[Knobs]:
        """Starts from what suits the target, the layout and the fused ops."""
        target = self.problem.target
        yield from contraction_guesses(
            target,
            self._lanes,
            is_integer=not is_float(self._reduction.element),
            is_tiled=self._is_tiled,
            has_long_epilogue=self._epilogue_ops > _LONG_EPILOGUE,
        )
        for loop in self._candidates[1:]:
            yield {"vector_loop": loop.name, "rows": 8}

    @property
    def _epilogue_ops(self) -> int:
        outside = walk(self.nest.writes, lambda each: each is not self._reduction)
        return sum(isinstance(each, Op) for each in outside)

    def choose(self, choices: Choices) -> ContractionPlan:
        """Goes from the registers outwards, and shrinks the blocks until the scratch space fits."""
        vector = self.nest.loop(choices.pick("vector_loop", self.knobs["vector_loop"]))
        right = next(factor for factor, own in self._own.items() if vector in own)
        left = next(factor for factor in self._own if factor is not right)
        product = Product(self._reduction.loops, left, right)
        instruction = self._pick_instruction(choices, left)
        if instruction:
            product = grouped(product, instruction)
        columns, rows = self._pick_tile(choices, vector, self._own[right], self._own[left])
        packable = all(loop.extent.constant for loop in product.loops[1:])
        write, own = self.nest.writes[0], self._own[left] + self._own[right]
        plan = ContractionPlan(
            self.nest,
            self._reduction,
            product,
            instruction,
            self._batch([loop for loop in self.nest.loops if loop not in own]),
            Side(rows, self._pick_packing(choices, "pack_rows", product.left, packable)),
            Side(columns, self._pick_packing(choices, "pack_vectors", product.right, packable)),
            choices.pick("outer", ["rows", "vectors"]) == "rows",
            tuple(length(self.problem, loop) for loop in product.loops),
            blocks_depth=False,
            sums_in_output=write.element == self._reduction.element
            and not self.nest.in_place
            and self.nest.varying(write.address) == {loop.var for loop in self.nest.loops},
            folding=Folding(),
        )
        plan = self._pick_blocks(choices, plan)
        revisit = not self.nest.in_place and not (plan.blocks_depth and plan.sums_in_output)
        unroll = choices.pick("unroll", up_to(_UNROLLS, plan.depth[-1]), 2)
        return replace(
            plan,
            rows=self._pick_tails(choices, "row_tail", plan.rows, revisit),
            vectors=self._pick_tails(choices, "vector_tail", plan.vectors, revisit),
            folding=Folding(unroll=unroll, window=3),
            prefetch=self.pick_prefetch(choices),
            fetched=self._pick_fetched(choices, plan),
        )

    def _pick_fetched(self, choices: Choices, plan: ContractionPlan) -> Read | None:
        """Chooses whether the next panel of a large right factor is prefetched."""
        target, levels = self.problem.target, plan.vectors.levels
        reads = (each for each in walk([plan.product.right]) if isinstance(each, Read))
        large = next((each for each in reads if is_stream(target, each.buffer)), None)
        if large is None or plan.rows_outer or self._elements(plan.vectors) <= plan.vectors.tile:
            return None
        if any(large.address.stride(level.loop.var) is None for level in levels):
            return None
        return large if choices.pick("next_panel", (False, True)) else None

    def _pick_instruction(self, choices: Choices, left: Expr) -> Instruction | None:
        steps = length(self.problem, self._reduction.loops[-1])
        found = instructions_for(self._reduction, left, self.problem.target)
        usable = {
            i.name: i for i in sorted(found, key=lambda i: (ceil_div(steps, i.group), i.group))
        }
        return usable.get(choices.pick("dot", [*usable, "none"])) if usable else None

    def _pick_tile(
        self, choices: Choices, vector: Loop, columns: list[Loop], rows: list[Loop]
    ) -> tuple[tuple[Level, ...], tuple[Level, ...]]:
        size = length(self.problem, vector)
        widths = up_to(self._widths, max(self._lanes, size))
        lanes = choices.pick("lanes", widths, self._lanes if size > widths[0] else widths[0])
        registers = self.problem.target.registers // ceil_div(lanes, self._lanes)
        others = [loop for loop in columns if loop is not vector]
        across = ceil_div(size, lanes)
        room = across * (length(self.problem, others[-1]) if others else 1)
        vectors = choices.pick("vectors", up_to(_VECTORS, room), registers // 8)
        column_levels = [*map(Level, others), Level(vector, lanes, min(vectors, across))]
        if others and vectors >= 2 * across:
            column_levels[-2] = Level(others[-1], unroll=vectors // across)
        used = math.prod(level.unroll for level in column_levels)
        row = max(reversed(rows), key=lambda loop: min(length(self.problem, loop), 12))
        most = min((registers - used - 1) // used, length(self.problem, row))
        count = choices.pick("rows", up_to(_ROWS, most), 24 // used)
        row_levels = [*(Level(loop) for loop in rows if loop is not row), Level(row, unroll=count)]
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

    def _batch(self, loops: Sequence[Loop]) -> tuple[Level, ...]:
        return tuple(Level(loop, block=int(self.problem.target.threads > 1)) for loop in loops)

    def _pick_blocks(self, choices: Choices, plan: ContractionPlan) -> ContractionPlan:
        limit = scratch_limit(self.problem.target)

        def fits(depth: int, block: int, shares: int) -> bool:
            return self._blocked(plan, depth, block, shares).scratch_bytes <= limit

        outer, inner = (self._elements(side) for side in (plan.outer, plan.inner))
        depths = [d for d in _covering(_DEPTHS, plan.depth[0]) if fits(d, 1, outer)]
        if not depths:
            bare = replace(
                plan, rows=Side(plan.rows.levels, None), vectors=Side(plan.vectors.levels, None)
            )
            choices.made.update(pack_rows="no", pack_vectors="no")
            return self._pick_blocks(choices, bare)
        depth = choices.pick("depth_block", depths, _DEPTHS[-1])
        shares = up_to(_SHARES, outer // plan.outer.tile)
        share = choices.pick(
            "outer_shares", [s for s in shares if fits(depth, 64, s)] or shares[-1:]
        )
        while not fits(depth, 1, share):
            share *= 2
        blocks = [b for b in _covering(_BLOCKS, inner) if fits(depth, b, share)] or [1]
        each = (
            depth * math.prod(plan.depth[1:]) * plan.group * byte_size(plan.product.right.element)
        )
        block = choices.pick("inner_block", blocks, self.problem.target.l2_bytes // 2 // each)
        return self._blocked(plan, depth, block, share)

    def _elements(self, side: Side) -> int:
        return math.prod(length(self.problem, level.loop) for level in side.levels)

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

    def _cut(self, side: Side, elements: int, multiple: int) -> Side:
        """Makes equal blocks of about so many elements, taking the inner loops whole if it can."""
        levels: list[Level] = []
        for level in reversed(side.levels):
            size = length(self.problem, level.loop)
            last = elements < size or level is side.levels[0]
            tiles = even_block(
                ceil_div(size, level.tile), elements // level.tile, multiple if last else 1
            )
            levels.insert(0, replace(level, block=tiles * level.tile))
            elements, multiple = elements // size, 1 if last else multiple
        return Side(tuple(levels), side.packed)

    def _pick_tails(self, choices: Choices, name: str, side: Side, revisit: bool) -> Side:
        *others, last = side.levels
        tail = self.pick_tail(choices, name, last.loop, last.lanes, last.tile, revisit=revisit)
        return Side((*others, replace(last, tail=tail)), side.packed)


def _covering(sizes: Sequence[int], total: int) -> list[int]:
    """Keeps the sizes up to the first that covers a total."""
    return list(sizes[: sum(size < total for size in sizes) + 1])
