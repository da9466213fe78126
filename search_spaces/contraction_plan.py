"""What a contraction's knobs come to."""

import math
from dataclasses import dataclass

from search_spaces.elements import byte_size
from search_spaces.knobs import round_up
from search_spaces.nests.dots import Product
from search_spaces.nests.expression import Expr
from search_spaces.nests.isa import Instruction
from search_spaces.nests.levels import Folding, Level
from search_spaces.nests.memory import Read
from search_spaces.nests.nest import Nest, Reduction
from search_spaces.nests.sizes import CACHE_LINE


@dataclass(frozen=True, eq=False)
class Side:
    """The loops that only one factor depends on, and the part of that factor to pack, if any."""

    levels: tuple[Level, ...]
    packed: Expr | None

    @property
    def tile(self) -> int:
        """How many elements a register tile has on this side."""
        return math.prod(level.tile for level in self.levels)

    @property
    def block(self) -> int:
        """How many elements a workgroup has on this side, if that is bounded."""
        return math.prod(level.whole_block for level in self.levels)


@dataclass(frozen=True)
class ContractionPlan:
    """A sum of products, with its left factor broadcast and its right one in vectors.

    Attributes:
        product: The reduction's loops and factors, in groups if there is an ``instruction``.
        depth: The steps of each reduced loop that are packed at a time.
        blocks_depth: Whether the first reduced loop is cut into blocks of ``depth[0]``.
        sums_in_output: Whether partial sums rest in the output between those blocks.
        fetched: The read of the right factor whose next panel is prefetched, if any is.
    """

    nest: Nest
    reduction: Reduction
    product: Product
    instruction: Instruction | None
    batch: tuple[Level, ...]
    rows: Side
    vectors: Side
    rows_outer: bool
    depth: tuple[int, ...]
    blocks_depth: bool
    sums_in_output: bool
    folding: Folding
    prefetch: int = 0
    fetched: Read | None = None

    @property
    def outer(self) -> Side:
        """The side that is visited once, a tile at a time."""
        return self.rows if self.rows_outer else self.vectors

    @property
    def inner(self) -> Side:
        """The side whose block is visited again for each tile of the other."""
        return self.vectors if self.rows_outer else self.rows

    def is_inner(self, side: Side) -> bool:
        """Tells whether a side is packed by the block rather than by the tile."""
        return side is self.inner

    @property
    def group(self) -> int:
        """How many products one step of the reduction adds."""
        return self.instruction.group if self.instruction else 1

    @property
    def row_lanes(self) -> int:
        """How many steps of the reduction are copied at once when rows are packed."""
        return min(self.vectors.levels[-1].lanes, 1 << (self.depth[-1].bit_length() - 1))

    def row_pitch(self, element_bytes: int) -> int:
        """Gives the elements from one packed row to the next: an odd number of cache lines."""
        steps = math.prod(self.depth[:-1]) * round_up(self.depth[-1], self.row_lanes)
        line = CACHE_LINE // element_bytes
        size = steps * self.group
        return size if size < 4 * line else (round_up(size, line) // line | 1) * line

    @property
    def scratch_bytes(self) -> int:
        """The scratch space that the kernel needs."""
        rows, vectors = (s.block if self.is_inner(s) else s.tile for s in (self.rows, self.vectors))
        total = 4 * vectors if self.product.shift else 0
        if self.rows.packed is not None:
            size = byte_size(self.rows.packed.element)
            total += rows * self.row_pitch(size) * size
        if self.vectors.packed is not None:
            size = byte_size(self.vectors.packed.element)
            total += vectors * math.prod(self.depth) * self.group * size
        if self.blocks_depth and not self.sums_in_output:
            total += self.rows.block * self.vectors.block * byte_size(self.reduction.element)
        return total
