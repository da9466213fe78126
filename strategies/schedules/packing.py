"""Copies a factor of a contraction to scratch space, in the order that its tiles read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dispatch_ir.elements import byte_size, round_up
from dispatch_ir.loop_nest.dots import group_lane
from dispatch_ir.loop_nest.expression import Expr, Lane
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop
from search_spaces.contraction_plan import ContractionPlan, Operand
from search_spaces.kernel import NEAR, LoopTiling, ReductionTiling, stride_in
from strategies.schedules.loops import PLAIN, LoopContext


@dataclass(frozen=True)
class Copy:
    """A write to scratch space, and the reduced loops that it runs over."""

    write: Write
    depth: tuple[LoopTiling, ...] = ()
    depth_first: bool = False
    reducing: ReductionTiling = PLAIN

    def run(self, place: LoopContext, levels: Sequence[LoopTiling]) -> None:
        """Copies what the tiles of ``levels`` need, or with none what this place's tile needs."""
        order = [*self.depth, *levels] if self.depth_first else [*levels, *self.depth]
        place.vectorize([self.write], order, self.reducing)


def tile_major(
    name: str,
    value: Expr,
    levels: Sequence[LoopTiling],
    within: Index,
    size: int,
    *,
    whole_block: bool,
) -> Write:
    """Lays out ``size`` elements for one tile, or each tile of a block; ``within`` picks one."""
    address = within
    for level in reversed(levels if whole_block else ()):
        address += index(level.slot) * (size // level.tile)
        size *= level.whole_block // level.tile
    return Write(value.element, Buffer(name, value.element, size), address, (), value)


def in_tile(levels: Sequence[LoopTiling]) -> tuple[Index, int]:
    """Gives an element's position in a tile, and how many positions there are."""
    position = index(0)
    for level in levels:
        position = position * level.tile + level.offset
    return position, math.prod(level.tile for level in levels)


def _in_depth(loops: Sequence[Loop], sizes: Sequence[int]) -> Index:
    position = index(0)
    for loop, size in zip(loops, sizes, strict=True):
        position = position * size + loop.var
    return position


def _group(plan: ContractionPlan) -> tuple[Lane | int, int]:
    return group_lane(plan.instruction) if plan.instruction and plan.group > 1 else 0, plan.group


def pack_panels(
    place: LoopContext, plan: ContractionPlan, value: Expr, loops: Sequence[Loop]
) -> Copy:
    """Packs the vector side: for each step of the reduction, a tile's vectors in a row."""
    operand, (member, group) = plan.vectors, _group(plan)
    position, count = in_tile(operand.levels)
    within = (_in_depth(loops, plan.depth) * count + position) * group + member
    size = math.prod(plan.depth) * count * group
    write = tile_major(
        "panels", value, operand.levels, within, size, whole_block=plan.is_inner(operand)
    )
    across = stride_in(place.e.problem, value, operand.levels[-1].loop.var) <= NEAR
    turned = 1 if across else operand.levels[-1].lanes
    return Copy(write, (*map(LoopTiling, loops[:-1]), LoopTiling(loops[-1], unroll=turned)), across)


def pack_rows(
    place: LoopContext, plan: ContractionPlan, value: Expr, loops: Sequence[Loop]
) -> Copy:
    """Packs the broadcast side: each row's whole reduction in a run of its own."""
    operand, (member, group) = plan.rows, _group(plan)
    position, count = in_tile(operand.levels)
    sizes = [*plan.depth[:-1], round_up(plan.depth[-1], plan.row_lanes)]
    pitch = plan.row_pitch(byte_size(value.element))
    within = position * pitch + _in_depth(loops, sizes) * group + member
    write = tile_major(
        "rows", value, operand.levels, within, count * pitch, whole_block=plan.is_inner(operand)
    )
    return Copy(write, (*map(LoopTiling, loops[:-1]), LoopTiling(loops[-1], plan.row_lanes)))


def per_element(name: str, value: Expr, operands: Sequence[Operand], *, whole_block: bool) -> Write:
    """Gives each element of some sides' tiles one place in scratch space."""
    levels = [level for operand in operands for level in operand.levels]
    return tile_major(name, value, levels, *in_tile(levels), whole_block=whole_block)
