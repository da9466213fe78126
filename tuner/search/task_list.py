"""The dispatches that a program has under one variant, each with its search."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dispatch_ir.sample import Launch
from executors.outcome import Status
from tuner.frontend.listing import Entry, Listing
from tuner.search.dispatch import DispatchSearch
from tuner.search.variants import Variant
from tuner.tracing.arguments import Arguments

FEW_DISPATCHES = 4
"""So many cost little, and are always tried."""
_USUAL_COMPILE_SECONDS = 0.3
_OPERATIONS_A_BYTE = 6
_NEGLIGIBLE_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class WeightedTask:
    """A distinct dispatch. One without a search keeps IREE's choice, for the given ``reason``."""

    entry: Entry
    calls: int | None
    search: DispatchSearch | None
    reason: str = ""
    launches: Mapping[Arguments, Launch] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TaskList:
    """A variant that is ready to be tuned."""

    variant: Variant
    listing: Listing
    members: tuple[WeightedTask, ...]

    def searches(self) -> Iterator[tuple[int, DispatchSearch]]:
        """Yields each search with the calls of its dispatch."""
        return ((each.calls or 1, each.search) for each in self.members if each.search)

    @property
    def is_small(self) -> bool:
        """Whether it costs little to try IREE's choice on each dispatch."""
        return len(self.listing.entries) <= FEW_DISPATCHES

    @cached_property
    def estimated_shares(self) -> dict[DispatchSearch, float]:
        """Each dispatch's share of the time by its operations and bytes, the hottest first."""
        work: dict[DispatchSearch, float] = {}
        for calls, search in self.searches():
            summary = search.subject.summary
            work[search] = calls * (
                1 + summary.operations + _OPERATIONS_A_BYTE * summary.bytes_moved
            )
        total = sum(work.values())
        return {search: work[search] / total for search in sorted(work, key=lambda s: -work[s])}

    def worth_trials(self) -> list[DispatchSearch]:
        """Leaves out the guesses that together take next to no time, or have no room to gain."""
        costs = {search: calls * (search.cost or 0.0) for calls, search in self.searches()}
        left, cold = _NEGLIGIBLE_SHARE * sum(costs.values()), set()
        for search in sorted(costs, key=costs.__getitem__):
            if search.guess and costs[search] and (left := left - costs[search]) > 0:
                cold.add(search)
        return [search for search in costs if not (search in cold or search.is_at_roofline)]

    @property
    def estimate(self) -> float | None:
        """The sum of calls times best cost. Dispatches without a cost count as average ones."""
        costs = [calls * search.cost for calls, search in self.searches() if search.cost]
        working = sum(bool(member.calls) for member in self.members)
        return sum(costs) * working / len(costs) if costs else None

    @property
    def default_cost(self) -> float | None:
        """The sum of calls times the cost of IREE's choice, if every one is known."""
        total = 0.0
        for calls, search in self.searches():
            default = search.history.default
            if default is None or default.cost is None:
                return None
            total += calls * default.cost
        return total or None

    @property
    def default_compile_seconds(self) -> float:
        """What IREE's choices took to compile alone, counting only those that did compile."""
        defaults = (search.history.default for _, search in self.searches())
        return sum(each.compile_seconds or 0.0 for each in defaults if each and each.code_digest)

    @property
    def stock_build_seconds(self) -> float:
        """Estimates the whole program's compile under IREE's choices, tried or not."""
        tried = sum(bool(search.default_status) for _, search in self.searches())
        untried = len(self.listing.entries) - tried
        guess = _USUAL_COMPILE_SECONDS * untried + self.listing.front_end_seconds
        return self.default_compile_seconds + guess

    @property
    def is_measured(self) -> bool:
        """Whether each dispatch has a cost, or is known to get none."""
        return all(search.cost or search.unsupported for _, search in self.searches())

    @property
    def untimed(self) -> int:
        """How many dispatches do work that no trial can time."""
        return sum(
            bool(each.calls and (not each.search or each.search.unsupported))
            for each in self.members
        )

    @property
    def has_guesses(self) -> bool:
        return any(search.guess for _, search in self.searches())

    @property
    def is_buildable(self) -> bool:
        """Whether a config has been found for each dispatch that needs one."""
        return all(
            search.cost or search.guess or not search.needs_config for _, search in self.searches()
        )

    def has_default(self, status: Status | None) -> bool:
        """Tells whether IREE's choice fared so on some dispatch. ``None`` stands for untried."""
        return any(search.default_status is status for _, search in self.searches())


def ranked(task_lists: Sequence[TaskList]) -> list[TaskList]:
    """Sorts the variants that can be built and have an estimate or guesses, the best first.

    Only the lead, which comes first, may be judged on a part of its dispatches. A variant with more
    dispatches that cannot be timed comes behind the rest, since those may be its slowest.
    """
    judged = (each for each in task_lists if each is task_lists[0] or each.is_measured)
    usable = (each for each in judged if each.is_buildable and (each.estimate or each.has_guesses))
    return sorted(
        usable, key=lambda each: (each.untimed > task_lists[0].untimed, each.estimate or 0.0)
    )
