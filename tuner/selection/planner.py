"""What the selection will do and how long it will take, from the times measured so far."""

from collections.abc import Callable, Sequence
from typing import Protocol

from dispatch_ir.target import Target
from executors.racing import LEAST_ROUNDS
from tuner.options.budget import Budget, LoadFactor
from tuner.options.settings import SearchOptions
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, ranked
from tuner.search.variants import STOCK
from tuner.selection.winners import race_seconds, top_k

_CLOSE_SECOND = 1.25
_SMALLER_SECOND = 2.5
"""Fewer dispatches need fewer buffers between them, whose cost only the whole program shows."""
_EXTRA_BUILD_SHARE = 0.04
_RACE_SHARE = 0.07
"""Of the budget, for the dispatches' races together, and again for the program's."""
_RACE_OVERHEAD_SECONDS = 0.1
_LONGEST_RACE = 8
_PROGRAM_ROUNDS = 80
_SHORTEST_RACE_SECONDS = 1.0
_HURRIED_RACE_SECONDS = 0.6
_BUILD_MARGIN = 1.3
_BRIEF_BUILD_SECONDS = 1.5
_FITS = 3
_FIXED_SECONDS = 1.0
_UNKNOWN_COMPILE_SECONDS = 0.5
_GUESS_COMPILE_SECONDS = 0.2


class JobState(Protocol):
    """What the planner reads of a job. ``Session`` has the meanings."""

    budget: Budget
    scope: SearchOptions
    load: LoadFactor
    interrupted: bool

    @property
    def target(self) -> Target: ...

    @property
    def slots(self) -> int: ...


class TimePlanner:
    """Plans the selection for task lists whose searches may still be going on.

    Args:
        unbuilt: Picks the stock variants whose build has not ended.

    Attributes:
        challenger: A variant that is to be built, whatever the others' estimates.
        is_brief: Whether it follows first guesses, whose few figures are not worth long races.
    """

    def __init__(
        self,
        job: JobState,
        task_lists: Sequence[TaskList],
        unbuilt: Callable[[Sequence[TaskList]], list[TaskList]],
    ) -> None:
        self._job, self._task_lists, self._unbuilt = job, task_lists, unbuilt
        self.is_brief = False
        self.challenger: TaskList | None = None
        self._measured: dict[str, float] = {}

    def observe_build(self, task_list: TaskList, seconds: float) -> None:
        """Takes the wall time in which a variant was built and checked."""
        self._measured[task_list.variant.name] = seconds

    def leaders(self) -> list[TaskList]:
        """Gives the variant with the best estimate, and a close second if a build is cheap."""
        order = [self.challenger] if self.challenger else ranked(self._task_lists)[:2]
        if len(order) == 2 and self.affords_extra_build(order[1]):
            first, second = (each.estimate or 0.0 for each in order)
            is_smaller = len(order[1].members) < len(order[0].members)
            if second <= (_SMALLER_SECOND if is_smaller else _CLOSE_SECOND) * first:
                return order
        return order[:1]

    def affords_extra_build(self, task_list: TaskList) -> bool:
        allowed = _EXTRA_BUILD_SHARE * self._job.budget.seconds
        allowed = min(allowed, _BRIEF_BUILD_SECONDS) if self.is_brief else allowed
        return not self._job.interrupted and self.build_seconds(task_list) <= allowed

    def build_seconds(self, task_list: TaskList) -> float:
        """Estimates a tuned build from its dispatches alone, and the front end if that is run."""
        alone = sum(_compile_seconds(search) for _, search in task_list.searches())
        is_whole = self._job.scope.compile_budget
        estimate = alone + (task_list.listing.front_end_seconds if is_whole else 0.0)
        return min(estimate, self._measured.get(task_list.variant.name, estimate))

    def dispatch_races(self) -> dict[DispatchSearch, float]:
        """Gives the seconds of each dispatch's race, the dispatch that takes longest first."""
        members = [each for task_list in self.leaders() for each in task_list.searches()]
        if self._job.target.is_counted:
            return {search: 0.0 for _, search in members}
        members.sort(key=lambda each: -each[0] * (each[1].cost or 0.0))
        allowed = self._race_limit()
        total = sum(calls * (search.cost or 0.0) for calls, search in members) or 1.0
        wishes = {}
        for calls, search in members:  # A dispatch that matters gets more rounds than the least.
            least, share = race_seconds(top_k(search)), calls * (search.cost or 0.0) / total
            least = least if search.can_try else 0.0
            wishes[search] = max(least, min(_LONGEST_RACE * least, share * allowed / 3))
        races = {}
        for search, wish in wishes.items():
            races[search] = min(wish, max(0.0, allowed))
            allowed -= wish and wish + _RACE_OVERHEAD_SECONDS
        return races

    def program_race(self) -> float:
        """Gives the seconds in which the final race gets enough rounds."""
        return min(self._race_limit(), _SHORTEST_RACE_SECONDS + _PROGRAM_ROUNDS * self._one_round())

    def final_race(self) -> float:
        """A slow program's race also gets what is left of the budget, up to a few rounds."""
        wanted = min(LEAST_ROUNDS * self._one_round(), self._job.budget.left)
        return max(self.program_race(), 0.0 if self._job.interrupted else wanted)

    def seconds_needed(self) -> float:
        """Gives the seconds that the search must leave."""
        leaders = self.leaders() or self._task_lists[:1]
        builds = [self.build_seconds(each) for each in leaders]
        builds += builds[:1] * (not self.is_brief and self.affords_extra_build(leaders[0]))
        if limit := self._job.scope.compile_budget:  # Each fit waits for the one before.
            builds = [_FITS * min(builds[0], limit)]
        missing = self._unbuilt(self._task_lists)
        builds += [each.stock_build_seconds for each in missing if each.listing.module]
        building = max(*builds, sum(builds) / self._job.slots)
        building = self._job.load.slowdown * (_FIXED_SECONDS + _BUILD_MARGIN * building)
        if len(builds) == 1:
            building = min(building, self._measured.get(leaders[0].variant.name, building))
        races = [each + _RACE_OVERHEAD_SECONDS for each in self.dispatch_races().values() if each]
        racing = sum(races) + self.program_race() + 3 * self._one_round()
        if self._job.target.is_counted:  # Each build runs twice, well inside that estimate.
            racing = self._one_round()
        return racing + building

    def _one_round(self) -> float:
        """Estimates one call of each build in the final race."""
        stock = (each.default_cost for each in self._task_lists if each.variant in STOCK)
        tuned = (each.estimate for each in self.leaders())
        return self._job.target.seconds_to_measure(sum(filter(None, (*stock, *tuned))))

    def _race_limit(self) -> float:
        if self._job.interrupted:
            return _HURRIED_RACE_SECONDS
        if self.is_brief:
            return _SHORTEST_RACE_SECONDS
        return max(_SHORTEST_RACE_SECONDS, _RACE_SHARE * self._job.budget.seconds)


def _compile_seconds(search: DispatchSearch) -> float:
    if search.guess:
        return _GUESS_COMPILE_SECONDS
    best = search.history.best
    return (best and best.outcome.compile_seconds) or _UNKNOWN_COMPILE_SECONDS
