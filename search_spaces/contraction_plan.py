"""What the knobs of a contraction come to, and the scratch space that this needs."""

import math
from dataclasses import dataclass

from dispatch_ir.elements import byte_size, round_up
from dispatch_ir.isa import Instruction
from dispatch_ir.loop_nest.dots import Factors
from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.loop_nest.nest import Nest, Reduction
from search_spaces.kernel import (
    CACHE_LINE,
    LoopTiling,
    ReductionTiling,
)

TERMS = 3
"""Those of one step of a sum in pairs: the pair, and one more."""


@dataclass(frozen=True, eq=False)
class Operand:
    """The loops that only one factor depends on, and the part of that factor to pack, if any."""

    levels: tuple[LoopTiling, ...]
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
class FewRows:
    """The branch for up to ``most`` rows. It packs nothing, since nothing would be reused."""

    most: int
    nest: Nest
    columns: tuple[LoopTiling, ...]
    reducing: ReductionTiling
    prefetch: int


@dataclass(frozen=True)
class ContractionPlan:
    """A sum of products, with its left factor broadcast and its right one in vectors.

    Attributes:
        product: The reduction's loops and factors, in groups if there is an ``instruction``.
        depth: The steps of each reduced loop that are packed at a time.
        blocks_depth: Whether the first reduced loop is cut into blocks of ``depth[0]``.
        sums_in_output: Whether partial sums rest in the output between those blocks.
        fetched: The read of the right factor whose next panel is prefetched, if any is.
        pairs: Whether it sums by Winograd's inner product.
    """

    nest: Nest
    reduction: Reduction
    product: Factors
    instruction: Instruction | None
    batch: tuple[LoopTiling, ...]
    rows: Operand
    vectors: Operand
    rows_outer: bool
    depth: tuple[int, ...]
    blocks_depth: bool
    sums_in_output: bool
    reducing: ReductionTiling
    prefetch: int = 0
    fetched: Read | None = None
    few: FewRows | None = None
    pairs: bool = False

    @property
    def outer(self) -> Operand:
        """The side that is visited once, a tile at a time."""
        return self.rows if self.rows_outer else self.vectors

    @property
    def inner(self) -> Operand:
        """The side whose block is visited again for each tile of the other."""
        return self.vectors if self.rows_outer else self.rows

    @property
    def panel_level(self) -> LoopTiling | None:
        """The loop whose next tile has the next panel of the right factor, if there is one."""
        batch = (each for each in self.batch if each.loop.var in self.product.right.free)
        levels = reversed((*batch, *self.vectors.levels))
        return next((each for each in levels if each.loop.extent.span[1] > each.tile), None)

    def is_inner(self, operand: Operand) -> bool:
        """Tells whether a side is packed by the block rather than by the tile."""
        return operand is self.inner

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
        size = steps * self.group + self.pairs * TERMS * self.row_lanes  # Its last step reads on.
        return size if size < 4 * line else (round_up(size, line) // line | 1) * line

    @property
    def scratch_bytes(self) -> int:
        """The scratch space that the kernel needs."""
        rows, vectors = (s.block if self.is_inner(s) else s.tile for s in (self.rows, self.vectors))
        total = 4 * vectors if self.product.shift else 0
        total += 4 * (vectors + 4 * rows) if self.pairs else 0
        if self.rows.packed is not None:
            size = byte_size(self.rows.packed.element)
            total += rows * self.row_pitch(size) * size
        if self.vectors.packed is not None:
            size = byte_size(self.vectors.packed.element)
            total += vectors * math.prod(self.depth) * self.group * size
        if self.blocks_depth and not self.sums_in_output:
            total += self.rows.block * self.vectors.block * byte_size(self.reduction.element)
        return total
