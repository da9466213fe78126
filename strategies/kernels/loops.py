"""The schedule of any loop nest: elementwise ops, layouts, reductions, depthwise and pooling."""

from search_spaces.loops import LoopsPlan
from strategies.kernels.emitter import Emitter
from strategies.kernels.nesting import Place
from strategies.kernels.tiling import distribute


def schedule_loops(e: Emitter, plan: LoopsPlan) -> None:
    """Distributes, tiles and vectorizes the nest."""
    e.lookahead = plan.prefetch
    with distribute(e, plan.levels) as ranges:
        Place(e, ranges).vectorize(plan.nest.writes, plan.levels, plan.folding)
