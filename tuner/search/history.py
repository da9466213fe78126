"""What is known of one dispatch's configs."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter

from executors.outcome import Outcome, Status
from results.records import Trial
from search_spaces.space import DEFAULT, Config

_REAL_GAIN = 0.98
_COST = attrgetter("outcome.cost")


def cost_of(trial: Trial | None) -> float:
    """Gives a trial's cost, which is infinite if it failed."""
    return math.inf if trial is None or trial.outcome.cost is None else trial.outcome.cost


def _confirmed_at(trial: Trial | None) -> float:
    return trial.race.time if trial and trial.race and trial.race.confirmed else -math.inf


class History:
    """The trials of one subject, from this run and from the store.

    Attributes:
        trials: By config key, the oldest first.
        stale: How many trials have passed since one gained more than noise would.
        confirmed: The trial that won the latest race of an earlier run.
        counts: The trials of each strategy.
        compile_seconds: What the trials of each strategy took to compile, in all.
    """

    def __init__(self, trials: Iterable[Trial] = ()) -> None:
        self._start_from(trials)

    def _start_from(self, trials: Iterable[Trial]) -> None:
        self.trials: dict[str, Trial] = {}
        self.stale = 0
        self.confirmed: Trial | None = None
        self.counts: Counter[str] = Counter()
        self.compile_seconds: dict[str, float] = {}
        self._ranked: dict[str | None, list[Trial]] = defaultdict(list)
        self._originals: dict[str, Outcome] = {}
        for trial in trials:
            self.add(trial)

    def __contains__(self, config: Config) -> bool:
        return config.key in self.trials

    def add(self, trial: Trial) -> None:
        """Takes a trial, in place of any earlier one of its config."""
        if trial.config in self:
            self._start_from([t for t in self.trials.values() if t.config != trial.config])
        outcome, strategy = trial.outcome, trial.config.strategy
        self.stale = 0 if cost_of(trial) < _REAL_GAIN * cost_of(self.best) else self.stale + 1
        self.trials[trial.config.key] = trial
        self.counts[strategy] += 1
        earlier = self.compile_seconds.get(strategy, 0.0)
        self.compile_seconds[strategy] = earlier + (outcome.compile_seconds or 0.0)
        if outcome.code_digest and outcome.status is not Status.DUPLICATE:
            self._originals[outcome.code_digest] = outcome
        if outcome.cost is not None:
            for among in None, strategy:
                bisect.insort(self._ranked[among], trial, key=_COST)
            if _confirmed_at(trial) > _confirmed_at(self.confirmed):
                self.confirmed = trial

    @property
    def best(self) -> Trial | None:
        return next(iter(self._ranked[None]), None)

    @property
    def is_settled(self) -> bool:
        """Whether nothing has been tried since the latest race."""
        latest = next(reversed(self.trials.values()), None)
        return latest is not None and latest.time < _confirmed_at(self.confirmed)

    @property
    def default(self) -> Outcome | None:
        """How IREE's own choice fared. If it was a duplicate, this is its twin's outcome."""
        if DEFAULT not in self:
            return None
        own = self.trials[DEFAULT.key].outcome
        earlier = self._originals.get(own.code_digest or "", own)
        return own if earlier is own else replace(earlier, compile_seconds=own.compile_seconds)

    @property
    def code_costs(self) -> dict[str, float | None]:
        """The cost of each distinct binary, by its digest."""
        return {digest: outcome.cost for digest, outcome in self._originals.items()}

    def best_cost_of(self, strategy: str) -> float:
        return cost_of(next(iter(self._ranked[strategy]), None))

    def fastest(self, strategy: str | None = None) -> Iterator[Trial]:
        """Yields checked trials from the fastest, one for each distinct binary."""
        seen = set()
        for trial in self._ranked[strategy]:
            code = trial.outcome.code_digest or trial.config.key
            if code not in seen:
                seen.add(code)
                yield trial
