"""The search space of the ``pipeline`` strategy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from dispatch_ir.elements import byte_size, ceil_div, is_float, round_up
from dispatch_ir.graph import Attention, Pack, Symbol, Unpack
from dispatch_ir.problem import Problem
from search_spaces.pipeline.domain import Domain, Pipeline, domain_of
from search_spaces.pipeline.plan import fused_ops, has_inner_loops, loop_tiles
from search_spaces.space import Choices, Config, Knob, Knobs, distinct

INNER_SIZES = (1, 4, 8, 16, 32)
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 24, 32, 48, 64, 96, 128, 256)

# Vector operations in one unrolled tile, beyond which LLVM takes many seconds.
_UNROLL_LIMIT = 256
_MASKED_UNROLL_LIMIT = 32
_ATTENTION_UNROLL_LIMIT = 384
_PACK_ELEMENT_LIMIT = 256

_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
_PEELING = (Pipeline.TILING, Pipeline.CONVOLUTION)
_WORKGROUP_EDGE = 64

# A block that is accumulated in several steps is filled as one vector.
_FILL_LIMIT = 4096


@dataclass(frozen=True)
class VectorTiles:
    """Gives the legal sizes of a vector tile: first its columns, then its rows, then its depth."""

    problem: Problem
    domain: Domain

    @cached_property
    def lanes(self) -> int:
        """How many of the root's elements fill a register."""
        return max(1, self.problem.target.vector_bytes // byte_size(self.domain.element))

    def sizes(self, role: str) -> list[int]:
        """Lists what a role's size may be when the others are at their smallest."""
        loop = self.domain.roles[role]
        extent, multiple = self.domain.extents[loop], self.domain.multiples.get(loop, 1)
        if Pipeline.MMT4D in self.domain.pipelines or (role == "depth" and self._keeps_order):
            return [1]
        sizes = {round_up(size, multiple) for size in _SIZES}
        if isinstance(extent, Symbol):
            return sorted(sizes)
        whole = round_up(extent, multiple)
        sizes = {min(size, whole) for size in sizes}
        if Pipeline.CONVOLUTION in self.domain.pipelines:
            # Convolutions are vectorized without masks.
            sizes = {n for n in range(multiple, 65, multiple) if whole % n == 0} or {multiple}
        return sorted(sizes)

    def options(self, role: str, chosen: dict[str, int]) -> list[int]:
        """Lists the sizes of a role that go with those chosen so far."""
        sizes = self.sizes(role)
        return [size for size in sizes if self._fits({**chosen, role: size})] or sizes[:1]

    def inner_options(self, tile: dict[str, int]) -> list[int]:
        """Lists the sizes that a fused op may take along a loop of its own."""
        shared = tile.get("rows", 1) * tile.get("columns", 1)
        room = self._unroll_limit(tile) * self.lanes // shared
        return [size for size in INNER_SIZES if size <= max(room, 1)]

    def is_ragged(self, tile: dict[str, int]) -> bool:
        """Tells whether some loop ends in a partial tile."""
        extents = ((self.domain.extents[self.domain.roles[r]], n) for r, n in tile.items())
        return any(n > 1 and (isinstance(extent, Symbol) or extent % n) for extent, n in extents)

    @cached_property
    def _keeps_order(self) -> bool:
        sums = [op for op in fused_ops(self.problem.dispatch) if op.reductions]
        elements = [self.domain.element, *(op.outputs[0].tensor.element for op in sums)]
        return self.problem.strict_fp and any(map(is_float, elements))

    def _fits(self, tile: dict[str, int]) -> bool:
        rows, columns, depth = (tile.get(role, 1) for role in ("rows", "columns", "depth"))
        vectors = rows * ceil_div(columns, self.lanes)
        root = self.problem.dispatch.root
        if isinstance(root, Pack):
            return rows * columns * math.prod(root.tiling.tiles) <= _PACK_ELEMENT_LIMIT
        if vectors > self.problem.target.registers:
            return False
        if isinstance(root, Attention):
            head = math.prod(self.problem.size(self.domain.extents[i]) for i in self.domain.whole)
            products = rows * depth * ceil_div(head + columns, self.lanes)
            return products * (4 if self.is_ragged(tile) else 1) <= _ATTENTION_UNROLL_LIMIT
        return vectors * depth <= self._unroll_limit(tile)

    def _unroll_limit(self, tile: dict[str, int]) -> int:
        return _MASKED_UNROLL_LIMIT if self.is_ragged(tile) else _UNROLL_LIMIT


class PipelineSpace:
    """Which of IREE's pipelines lowers a dispatch, and at which tile sizes.

    Vector knobs are sizes. Cache and workgroup knobs count tiles of the next level in, so that the
    levels nest; a count of 0 leaves the loop uncut.
    """

    strategy = "pipeline"

    def __init__(self, problem: Problem, domain: Domain) -> None:
        self._problem = problem
        self._domain = domain
        self._vectors = VectorTiles(problem, domain)
        self._sizes = cache(lambda role, **tile: self._vectors.options(role, tile))
        self._counts = cache(self._list_counts)
        self._has_fused_ops = bool(fused_ops(problem.dispatch))

    @cached_property
    def knobs(self) -> Mapping[str, Sequence[Knob]]:
        """Every value that each knob may take."""
        domain, dispatch = self._domain, self._problem.dispatch
        knobs: dict[str, Sequence[Knob]] = {"pipeline": [each.value for each in domain.pipelines]}
        for role, loop in domain.roles.items():
            knobs[f"vector_{role}"] = self._vectors.options(role, {})
            if Pipeline.TILING in domain.pipelines:
                knobs[f"cache_{role}"] = self._all_counts(loop)
            if role != "depth":
                knobs[f"workgroup_{role}"] = self._all_counts(loop)
        if self._outer_loop is not None:
            knobs["workgroup_outer"] = self._all_counts(self._outer_loop)
        if has_inner_loops(dispatch, domain):
            knobs["vector_inner"] = INNER_SIZES
        if set(_PEELING) & set(domain.pipelines):
            knobs["peel"] = (False, True)
        if isinstance(dispatch.root, Pack | Unpack):
            knobs["decompose"] = (False, True)
        return knobs

    def settle(self, wish: Knobs) -> Config:
        """Gives the legal config nearest to a wish, choosing from the innermost level outwards."""
        choices = Choices(wish)
        pipeline = choices.pick("pipeline", self.knobs["pipeline"])
        if pipeline != Pipeline.SCALAR:
            self._settle_vectors(choices, may_peel=pipeline in _PEELING)
        if pipeline == Pipeline.TILING:
            self._settle_caches(choices)
        self._settle_workgroups(choices)
        if "decompose" in self.knobs:
            choices.pick("decompose", (False, True))
        return Config(self.strategy, choices.made)

    def seeds(self) -> Sequence[Config]:
        """Gives up to three shapes of vector tile, or for ``mmt4d`` three sizes of workgroup."""
        wishes: list[Knobs] = [
            {"vector_columns": columns, "vector_rows": rows, "vector_depth": depth, "peel": True}
            for columns, rows, depth in self._seed_tiles()
        ]
        if Pipeline.MMT4D in self._domain.pipelines:
            wishes = [{"workgroup_rows": n, "workgroup_columns": n} for n in (4, 1, 16)]
        return distinct(map(self.settle, wishes))

    def _seed_tiles(self) -> list[tuple[int, int, int]]:
        """Gives columns, rows and depth."""
        lanes, root = self._vectors.lanes, self._problem.dispatch.root
        if isinstance(root, Attention):
            return [(4 * lanes, 4, 4), (4 * lanes, 1, lanes), (lanes, 4, lanes)]
        if isinstance(root, Pack):
            return [(1, 1, 1), (4, 1, 1), (lanes, 1, 1)]
        if not self._domain.reductions:
            return [(lanes, 1, 1), (lanes, lanes, 1), (4 * lanes, 4, 1)]
        if self._domain.rows is None:
            return [(4, 1, 4 * lanes), (1, 1, 8 * lanes), (lanes, 1, lanes)]
        filling = self._problem.target.registers * 3 // 8
        return [(2 * lanes, filling, 4), (lanes, 8, lanes), (4 * lanes, filling // 2, 4)]

    @cached_property
    def _outer_loop(self) -> int | None:
        """The longest of the loops that share one knob."""
        loops = [loop for loop in self._domain.outer if self._domain.extents[loop] != 1]
        return max(loops, key=self._extent, default=None)

    def _extent(self, loop: int) -> int:
        return self._problem.size(self._domain.extents[loop])

    def _list_counts(self, loop: int, tile: int) -> list[int]:
        """Tiles that cover a loop exactly are grouped evenly, or they would all be masked."""
        extent = self._extent(loop)
        if isinstance(self._domain.extents[loop], Symbol) or extent % tile:
            return [count for count in _COUNTS if count <= 1 or count * tile < extent]
        even = (
            n for n in range(2, min(extent // tile, _COUNTS[-1] + 1)) if extent // tile % n == 0
        )
        return [0, 1, *even]

    def _all_counts(self, loop: int) -> list[int]:
        usual = (count for count in _COUNTS if count < self._extent(loop))
        return sorted({*usual, *self._counts(loop, 1)})

    def _settle_vectors(self, choices: Choices, *, may_peel: bool) -> None:
        tile: dict[str, int] = {}
        for role in self._domain.roles:
            usual = self._vectors.lanes if role == "columns" else 1
            tile[role] = choices.pick(f"vector_{role}", self._sizes(role, **tile), usual)
        if "vector_inner" in self.knobs:
            choices.pick("vector_inner", self._vectors.inner_options(tile), self._vectors.lanes)
        if may_peel and self._vectors.is_ragged(tile):
            choices.pick("peel", (False, True) if self._problem.target.has_masks else (True,))

    def _settle_caches(self, choices: Choices) -> None:
        block = 1
        for role, loop in self._domain.roles.items():
            vector = loop_tiles(self._domain, loop, choices.made).vector
            if role == "depth" and not self._may_split_depth(block):
                continue
            room = self._problem.target.l2_bytes // byte_size(self._domain.element) // block
            counts = [n for n in self._counts(loop, vector) if n != 1 and n * vector <= room]
            count = choices.pick(f"cache_{role}", counts)
            extent = self._domain.extents[loop]
            block *= count * vector or (_FILL_LIMIT + 1 if isinstance(extent, Symbol) else extent)

    def _may_split_depth(self, block: int) -> bool:
        """Partial sums need a place, and only the output's own buffer is large enough."""
        domain = self._domain
        reordered = self._problem.strict_fp and len(domain.reductions) > 1
        alone = not self._has_fused_ops and not domain.multiples and self._outer_loop is None
        return alone and block <= _FILL_LIMIT and not reordered

    def _settle_workgroups(self, choices: Choices) -> None:
        loops = {role: loop for role, loop in self._domain.roles.items() if role != "depth"}
        edge = math.ceil(_WORKGROUP_EDGE ** (2 / max(1, len(loops))))
        if self._outer_loop is not None:
            loops["outer"] = self._outer_loop
        for role, loop in loops.items():
            tiles = loop_tiles(self._domain, loop, choices.made)
            tile = tiles.cache or tiles.vector
            wanted = 1 if role == "outer" else _WORKGROUP_EDGE if self._domain.reductions else edge
            choices.pick(f"workgroup_{role}", self._counts(loop, tile), ceil_div(wanted, tile))


def pipeline_space(problem: Problem) -> PipelineSpace | None:
    """Gives the space of a dispatch whose root has loops to tile. IREE cannot lower stages."""
    domain = None if problem.dispatch.stages() else domain_of(problem.dispatch)
    return PipelineSpace(problem, domain) if domain else None


def cheap_configs(problem: Problem) -> list[Config]:
    """Gives configs that compile quickly, for when IREE's default does not, the fastest first."""
    space = pipeline_space(problem)
    if space is None or problem.target.is_vmvx:
        return []
    if isinstance(problem.dispatch.root, Attention):
        return list(space.seeds())
    wishes: list[Knobs] = [
        {"vector_columns": 1, "vector_depth": 8} if "vector_depth" in space.knobs else {},
        {"vector_columns": 1, "pipeline": Pipeline.SCALAR.value},
    ]
    return distinct(map(space.settle, wishes))
