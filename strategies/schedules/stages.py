"""The schedule of several stages: each takes a band in turn, while that is in the cache."""

from dispatch_ir.loop_nest.index import index
from search_spaces.contraction_plan import ContractionPlan
from search_spaces.stages import StagesPlan
from strategies.emit.emitter import Emitter
from strategies.schedules.contraction import schedule_contraction
from strategies.schedules.loops import LoopContext, fill, schedule_loops
from strategies.schedules.tiling import distribute


def schedule_stages(e: Emitter, plan: StagesPlan) -> None:
    """A workgroup writes the margins of its scratch memory once, for all its bands."""
    with distribute(e, [plan.bands]) as ranges:
        for nest in plan.margins:
            fill(e, nest)
        for place in LoopContext(e, ranges).tile([plan.bands]):
            e.define(plan.band, place.bound(index(plan.bands.loop.var)))
            for stage in plan.stages:
                if isinstance(stage, ContractionPlan):
                    schedule_contraction(e, stage)
                else:
                    schedule_loops(e, stage)
