"""The knobs of a dispatch of several stages: its bands, and each stage's own."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Op, Value
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.margins import without_margins
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.passes import after_passes, nest_of
from dispatch_ir.loop_nest.stages import Stages, lower_stages
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.rules import require
from search_spaces.contraction import ContractionSpace
from search_spaces.contraction_plan import ContractionPlan
from search_spaces.kernel import (
    LoopTiling,
    PlannedSpace,
    native_lanes,
    scratch_capacity,
    scratch_limit,
)
from search_spaces.loops import LoopsPlan, LoopsSpace
from search_spaces.space import Choices, Knob, Knobs

_SHARES = (1, 2, 4)
_STAGE_SEEDS = 4
_L2_SHARE = 4
"""Bands are cut until their scratch memory is this many times smaller than the L2 cache."""


@dataclass(frozen=True)
class StagesPlan:
    """For each band, whose number is ``band``, the stages run in turn."""

    band: Value
    bands: LoopTiling
    margins: tuple[Nest, ...]
    stages: tuple[ContractionPlan | LoopsPlan, ...]


class StagesSpace(PlannedSpace[StagesPlan]):
    """The knobs of stage ``n`` are those of its own space, after ``sn.``."""

    strategy = "stages"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        require(problem.dispatch.stages(), "the dispatch has one stage")
        shape = without_margins(problem.dispatch, problem.dispatch.stores[0]).tensor.shape
        sizes, lanes = list(map(problem.size, shape)), native_lanes(problem.target, "f32")
        sizes[-1] //= math.gcd(sizes[-1], lanes)
        usual = scratch_limit(problem.target)
        limits = usual, scratch_capacity(problem.target, is_wide=True) - problem.target.l2_bytes
        cuts = (self._cuts(axis, n, limit) for limit in limits for axis, n in enumerate(sizes))
        self._cuts_by_count = next(filter(None, cuts), {})
        require(self._cuts_by_count, "no band of its stages fits into scratch memory")
        self._spaces = cache(self._spaces_of)
        own: dict[str, list[Knob]] = {"bands": [*self._cuts_by_count], "shares": [*_SHARES]}
        self.knobs = own | {
            f"s{number}.{name}": values
            for number, space in enumerate(self._spaces(self._usual_count))
            for name, values in space.knobs.items()
        }

    def _cuts(self, axis: int, size: int, limit: int) -> dict[int, Stages]:
        """Keeps to bands of whole panels, since others would divide in each address."""
        found = {}
        for count in (n for n in range(2, size + 1) if size % n == 0):
            with contextlib.suppress(RefusedError):
                stages = lower_stages(self.problem.dispatch, axis, count)
                if stages.scratch_bytes <= limit:
                    found[count] = stages
        fewest = min(map(_divisions, found.values()), default=0)
        return {count: each for count, each in found.items() if _divisions(each) == fewest}

    @property
    def _usual_count(self) -> int:
        """Takes the widest bands that stay in the cache, and keep all threads busy."""
        target = self.problem.target

        def cost(count: int) -> tuple[float, int, int]:
            idle = ceil_div(count, target.threads) * target.threads / count
            size = self._cuts_by_count[count].scratch_bytes
            return round(idle * 5), max(size, target.l2_bytes // _L2_SHARE), count

        return min(self._cuts_by_count, key=cost)

    def _spaces_of(self, count: int) -> list[ContractionSpace | LoopsSpace]:
        """A stage runs on one thread, and packs into the scratch memory that is left."""
        stages, target = self._cuts_by_count[count], self.problem.target
        is_wide = stages.scratch_bytes > scratch_limit(target)
        room = target.l2_bytes // _L2_SHARE if is_wide else target.l2_bytes - stages.scratch_bytes
        left = replace(target, threads=1, l2_bytes=room)
        problem, spaces = replace(self.problem, target=left), list[ContractionSpace | LoopsSpace]()
        for nest in (after_passes(each, problem) for each in stages.nests):
            try:
                spaces.append(ContractionSpace(problem, nest))
            except RefusedError:
                spaces.append(LoopsSpace(problem, nest))
        return spaces

    def guesses(self) -> Iterator[Knobs]:
        """Tries other bands, and then each stage's further guesses."""
        counts, usual = list(self._cuts_by_count), self._usual_count
        at = counts.index(usual)
        for count in usual, *counts[at + 1 : at + 3], *counts[at - 1 : at]:
            yield {"bands": count}
        seeds = [space.seeds() for space in self._spaces(usual)]
        for rank in range(1, _STAGE_SEEDS):
            for number, own in enumerate(seeds):
                for seed in own[rank : rank + 1]:
                    yield {f"s{number}.{name}": value for name, value in seed.knobs.items()}

    def choose(self, choices: Choices) -> StagesPlan:
        """A stage for which there is no wish gets its first guess."""
        count = choices.pick("bands", list(self._cuts_by_count), self._usual_count)
        threads, plans = self.problem.target.threads, []
        groups = threads * choices.pick("shares", _SHARES, 2) if threads > 1 else 1
        for number, space in enumerate(self._spaces(count)):
            with choices.within(f"s{number}.", next(space.guesses())) as own:
                plans.append(space.choose(own))
        stages = self._cuts_by_count[count]
        block = max(count // groups, 1)
        bands = LoopTiling(Loop.over("bands", index(count)), block=block)
        return StagesPlan(stages.band, bands, stages.margins, tuple(plans))


def nests_of(problem: Problem) -> list[Nest]:
    """Gives a dispatch's nest, or those of its stages under the first guess."""
    if not problem.dispatch.stages():
        return [nest_of(problem)]
    return [stage.nest for stage in StagesSpace(problem).plan({}).stages]


def _divisions(stages: Stages) -> int:
    parts = (part for nest in stages.nests for part in nest.parts)
    return sum(isinstance(part, Op) and part.name == "arith.divui" for part in parts)
