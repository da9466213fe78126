"""Makes a strategy of a schedule."""

from collections.abc import Callable
from typing import TypeVar

from search_spaces.planned import PlannedSpace
from search_spaces.space import Knobs, Problem
from strategies.kernels.emitter import Emitter
from strategies.script import Script

P = TypeVar("P")


def injected(
    space: Callable[[Problem], PlannedSpace[P]], schedule: Callable[[Emitter, P], None]
) -> Callable[[Script, Problem, Knobs], None]:
    """Gives the strategy that replaces a dispatch's ops by the kernel that a schedule emits."""

    def strategy(script: Script, problem: Problem, knobs: Knobs) -> None:
        plan = space(problem).plan(knobs)
        with script.kernel() as kernel:
            emitter = Emitter(problem, kernel.buffers, kernel.scalars)
            schedule(emitter, plan)
            pool = emitter.buffers.scratch.place()
        if pool:
            script.add_zeroed_data(pool.symbol, pool.size)

    return strategy
