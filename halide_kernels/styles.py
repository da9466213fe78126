"""The ways in which people schedule pipelines. Each gives every knob a value, and so a guess."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from dispatch_ir.target import Target
from halide_kernels.pipeline import FuncGraph, HalideFunc
from halide_kernels.uses import Need

_DEEP = 32
"""A reduction of so many steps is worth a register tile and packed operands."""
_DEEP_SHARE = 2
_FEW_OPERATIONS = 24
"""To do so many again costs less than to pass an element through memory."""
_MANY_STAGES = 30
_MANY_READS = 9
"""With fewer of each element, padding a whole input costs more than it saves."""
_WIDEST_HALO = 12
"""A producer that is needed further around a block would be computed too often."""


@dataclass(frozen=True)
class Style:
    """The values of the knobs that a wish leaves out.

    Attributes:
        vectors: The tile's width, in the target's vectors of the Func's own type.
        rows: Its height.
        stencils: Where a Func is computed whose elements are read several times.
        block_rows: Of the outermost large dimension, or 0 for all.
        block_columns: Of the vectorized dimension, or 0 for all.
        stages_borders: Whether a padded input is stored before it is read.
        packs: Whether tiles go down the rows first, and operands that they share are copied.
        factors: Whether reductions get partial results where that suits them.
        channels: Whether a tile spans the short dimensions, such as that of colours.
        depth: The steps in a block of a reduction, or 0 for all.
    """

    vectors: float = 2
    rows: int = 1
    stencils: Literal["slide", "block", "tile", "inline", "root"] = "slide"
    block_rows: int = 32
    block_columns: int = 0
    stages_borders: bool = True
    packs: bool = False
    factors: bool = True
    channels: bool = True
    depth: int = 0
    tail: str = "ShiftInwards"


def styles_for(pipeline: FuncGraph, target: Target) -> list[Style]:
    """Lists the most promising first."""
    stages = [stage for function in pipeline.functions for stage in function.stages]
    accumulators = target.registers * 3 // 4
    products = [
        Style(vectors, min(8, accumulators // vectors), block_rows=0, packs=True)
        for vectors in (2, 3, 4)
    ]
    products += [
        replace(products[0], factors=False),
        replace(products[0], depth=256),
        replace(products[0], block_rows=192),
        replace(products[0], packs=False),
        Style(2, 4, packs=True, stencils="root"),
        Style(1, 4),
    ]
    stencils = [
        Style(1),
        Style(2, channels=False),
        Style(1, stencils="root", stages_borders=False),
        Style(1, 2),
        Style(2, stencils="block"),
        Style(1, 4, packs=True, stencils="block", block_rows=8),
        Style(0.5, 4, packs=True),
        Style(1, 2, stencils="inline", stages_borders=False),
        Style(1, 4, stencils="tile", stages_borders=False),
        Style(2, stages_borders=False),
        Style(1, 2, stencils="block", block_columns=256),
        Style(4, block_rows=128),
        Style(0.5, 2),
        Style(1, stencils="inline", stages_borders=False, tail="RoundUp"),
        Style(2, stencils="root"),
        Style(1, tail="GuardWithIf"),
        Style(1, tail="RoundUp"),
    ]
    if len(stages) > _MANY_STAGES:  # This one is the likeliest to compile in time.
        stencils.insert(0, Style(1, stencils="root", stages_borders=False))
    work = {(f, s): f.work(at) for f in pipeline.functions for at, s in enumerate(f.stages)}
    deep = sum(n for (_, each), n in work.items() if each.depth >= _DEEP and each.is_associative)
    if any(function.scanned for function in pipeline.functions):  # Strips along either scan.
        stencils[1:1] = [
            Style(4, block_rows=0, block_columns=128, channels=False),
            Style(1, 8, block_rows=64, channels=False),
            Style(2, block_rows=0, channels=False),
        ]
    is_deep = deep * _DEEP_SHARE >= max(work.values(), default=1)
    return products + stencils if is_deep else stencils


def usual_place(function: HalideFunc, use: Need, style: Style) -> tuple[str, int, int]:
    """Gives a style's place for a Func, its level, and how much further out it is stored."""
    stage, nest, is_cheap = function.stages[0], use.nest, function.is_cheap
    is_border = any(index.is_clamped for access in stage.accesses for index in access.indices)
    is_border |= function.stem == "constant_exterior"  # It wraps the Func that clamps.
    if use.is_lookup:  # Storing it would compute every entry that could be looked up.
        is_table = not stage.accesses and not is_cheap and style.stages_borders
        is_shared = use.repeats > math.prod(
            e for e, r in zip(function.extents, use.reaches, strict=True) if r.is_data
        )
        is_stored = (
            function.has_updates or is_table or (is_shared and not is_cheap and not is_border)
        )
        return "root" if is_stored else "inline", 0, 0
    if is_border and not (style.stages_borders and (nest or use.repeats >= _MANY_READS)):
        return "inline", 0, 0
    if function.scanned:
        return _around_scans(function, use, style)
    if nest and any(not (loop.dims & use.dims or loop.runs_once) for loop in nest.loops):
        shared = next((at for at, loop in enumerate(nest.loops) if loop.dims & use.dims), None)
        is_packed = style.packs and use.in_reduction and nest.vector in use.dims
        if use.repeats == 1 or not any(reach.halo for reach in use.reaches if reach.dims):
            if shared and (is_packed or not is_cheap):
                return "inside", shared, 0
            return "inline" if is_cheap else "root", 0, 0
    is_light = not function.has_updates and use.repeats * stage.operations <= _FEW_OPERATIONS
    if not nest and is_light and use.repeats <= 4 and style.stencils != "root":
        return "inline", 0, 0
    if use.repeats == 1 or is_cheap:
        return ("inside", 0, 0) if function.has_updates else ("inline", 0, 0)
    if style.stencils == "inline" and not function.has_updates:
        return "inline", 0, 0
    is_resampled = any(reach.dims and not reach.window for reach in use.reaches)
    is_far = (is_resampled and not use.is_direct) or any(
        r.halo > _WIDEST_HALO for r in use.reaches if r.dims
    )
    if style.stencils == "root" or not nest or not nest.loops or is_far:
        return "root", 0, 0
    return "inside", *_stencil_level(use, style)


def _around_scans(function: HalideFunc, use: Need, style: Style) -> tuple[str, int, int]:
    """Finds the first loop outside all those for whose steps a scan or a scatter would repeat."""
    loops = use.nest.loops if use.nest and style.stencils != "root" else []
    own = [use.reaches[dim].dims for dim in function.scanned]
    repeating = [
        at
        for at, loop in enumerate(loops)
        if not loop.runs_once and (not loop.dims & use.dims or any(loop.dims & d for d in own))
    ]
    blocks = [at for at, loop in enumerate(loops) if loop.is_block]
    level = max(1 + max(repeating, default=0), *blocks[:1], use.level)
    return ("inside", level, 0) if level < len(loops) else ("root", 0, 0)


def _stencil_level(use: Need, style: Style) -> tuple[int, int]:
    """Gives the level at which a stencil's operand is computed, and how far out it is stored."""
    assert use.nest
    loops = use.nest.loops
    block = next((at for at, loop in enumerate(loops) if loop.is_block), len(loops) - 1)
    haloed = {dim for reach in use.reaches if reach.halo for dim in reach.dims}
    sliding = [at for at, loop in enumerate(loops) if loop.dims & haloed and not loop.is_block]
    if style.stencils == "tile":
        return 0, 0
    if style.stencils == "block" or not sliding or use.level > max(sliding[-1], 1):
        return block, 0
    return (sliding[-1], 1) if sliding[-1] else (1, 0)
