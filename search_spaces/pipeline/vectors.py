"""The vector tiles that fit the registers and that compile quickly."""

import math
from dataclasses import dataclass
from functools import cached_property

from search_spaces.dispatch import Attention, Pack, Symbol
from search_spaces.elements import byte_size, is_float
from search_spaces.knobs import ceil_div, round_up
from search_spaces.pipeline.domain import Domain, Pipeline
from search_spaces.pipeline.plan import fused_ops
from search_spaces.space import Problem

INNER_SIZES = (1, 4, 8, 16, 32)
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 24, 32, 48, 64, 96, 128, 256)

# Vector operations in one unrolled tile, beyond which LLVM takes many seconds.
_UNROLL_LIMIT = 256
_MASKED_UNROLL_LIMIT = 32
_ATTENTION_UNROLL_LIMIT = 384
_PACK_ELEMENT_LIMIT = 256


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
        extent, granule = self.domain.extents[loop], self.domain.granules.get(loop, 1)
        if Pipeline.MMT4D in self.domain.pipelines or (role == "depth" and self._keeps_order):
            return [1]
        sizes = {round_up(size, granule) for size in _SIZES}
        if isinstance(extent, Symbol):
            return sorted(sizes)
        whole = round_up(extent, granule)
        sizes = {min(size, whole) for size in sizes}
        if Pipeline.CONVOLUTION in self.domain.pipelines:
            # Convolutions are vectorized without masks.
            sizes = {n for n in range(granule, 65, granule) if whole % n == 0} or {granule}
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
