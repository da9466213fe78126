"""Prints what a config comes to, as the steps of a schedule."""

from collections.abc import Iterable, Iterator

from dispatch_ir.problem import Problem
from search_spaces.attention import AttentionPlan
from search_spaces.contraction_plan import ContractionPlan
from search_spaces.kernel import LoopTiling, PlannedSpace, ReductionTiling
from search_spaces.linalg_ext import RowPlan
from search_spaces.loops import LoopsPlan
from search_spaces.pipeline import PipelineSpace
from search_spaces.pipeline.plan import format_levels, plan_of
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config
from search_spaces.stages import StagesPlan


def format_schedule(problem: Problem, config: Config) -> str:
    """Gives a line for each step, from the outermost loop inwards."""
    if config == DEFAULT:
        return "IREE's own choice"
    if config.strategy == PipelineSpace.strategy:
        plan = plan_of(problem.dispatch, config.knobs)
        return f"{' '.join([plan.pipeline, *plan.options])}\n{format_levels(plan.root)}"
    for space in spaces_for(problem):
        if space.strategy == config.strategy and isinstance(space, PlannedSpace):
            return "\n".join(_steps(space.plan(config.knobs)))
    return config.key


def _steps(
    plan: StagesPlan | ContractionPlan | AttentionPlan | RowPlan | LoopsPlan,
) -> Iterator[str]:
    if isinstance(plan, StagesPlan):
        yield from _distribute([plan.bands])
        yield f"loop over {plan.bands.loop.extent.constant} bands"
        for number, stage in enumerate(plan.stages):
            yield f"stage {number}:"
            yield from (f"  {step}" for step in _steps(stage))
    elif isinstance(plan, ContractionPlan):
        yield from _contraction(plan)
    elif isinstance(plan, AttentionPlan):
        yield from _distribute([*plan.batch, plan.queries])
        yield from [f"up to {plan.few} queries go one by one; for more:"] * bool(plan.few)
        yield from _tile([plan.queries])
        yield f"block {plan.keys.name} by {plan.key_block}, with a running softmax"
        yield from ["pack the keys and values of a block"] * plan.pack
        yield f"unroll {plan.keys.name} and {plan.values.name} by {plan.rows}"
    elif isinstance(plan, RowPlan):
        yield from _distribute([*plan.rows, plan.along])
        yield from _tile([*plan.rows, plan.along])
        yield from [f"take a threshold from the maxima of {plan.groups} groups"] * bool(plan.groups)
    else:
        yield from _distribute(plan.levels)
        yield from _tile(plan.levels)
        yield from [_reduce(plan.reducing)] * bool(plan.nest.reductions)


def _contraction(plan: ContractionPlan) -> Iterator[str]:
    yield from _distribute([*plan.batch, *plan.inner.levels, *plan.outer.levels])
    if plan.few:
        yield f"up to {plan.few.most} rows go one by one, with nothing packed; for more:"
    if plan.blocks_depth:
        yield f"block {plan.product.loops[0].name} by {plan.depth[0]}"
    names = {plan.rows: "broadcast", plan.vectors: "vector"}
    if plan.inner.packed is not None:
        yield f"pack the {names[plan.inner]} operand of a block, as {plan.inner.packed.element}"
    yield from _tile(plan.outer.levels)
    if plan.outer.packed is not None:
        yield f"pack the {names[plan.outer]} operand of a tile, as {plan.outer.packed.element}"
    yield from _tile(plan.inner.levels)
    way = f", with {plan.instruction.name}" if plan.instruction else ", in pairs" * plan.pairs
    yield _reduce(plan.reducing) + way


def _distribute(levels: Iterable[LoopTiling]) -> Iterator[str]:
    if blocks := [f"{level.loop.name} by {level.whole_block}" for level in levels if level.block]:
        yield f"distribute {', '.join(blocks)}"


def _tile(levels: Iterable[LoopTiling]) -> Iterator[str]:
    for level in levels:
        shape = f"{level.unroll} x {level.lanes} lanes" if level.lanes > 1 else str(level.unroll)
        is_even = (level.loop.extent.constant or 1) % level.tile == 0
        tail = "" if is_even else f", tail: {level.tail}"
        yield (
            f"tile {level.loop.name} by {shape}{tail}"
            if level.tile > 1
            else f"loop {level.loop.name}"
        )


def _reduce(tiling: ReductionTiling) -> str:
    where = f"along {tiling.lanes} lanes" if tiling.lanes > 1 else "in registers"
    ways = f", into {tiling.ways} accumulators" if tiling.ways > 1 else ""
    return f"reduce {where}, unrolled by {tiling.unroll}{ways}"
