"""Keeps the executor busy with trials until the time or the trials are used up."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from random import Random
from typing import Any, Generic, TypeVar

from executors.outcome import Outcome
from results.records import Job
from search_spaces.space import Config
from tuner.job.extraction import TaskExtraction
from tuner.search.dispatch import DispatchSearch
from tuner.search.scheduler import next_trial
from tuner.search.task_list import ranked
from tuner.search.variants import PLAIN
from tuner.selection.baselines import Baselines
from tuner.session import Session

_TICK_SECONDS = 0.2

_Value = TypeVar("_Value")
_THROTTLED_SHARE = 0.02


class SearchLoop:
    """Asks for a trial whenever a slot is free, and stores each result as it comes.

    Args:
        seconds_needed: Gives the seconds that must be left for what follows the search.
        choose: Gives the next trial, if there is one, in place of the search's own choice.
    """

    def __init__(
        self,
        session: Session,
        job: Job,
        extraction: TaskExtraction,
        baselines: Baselines,
        seconds_needed: Callable[[], float],
        choose: Callable[[], tuple[DispatchSearch, Config] | None] | None = None,
    ) -> None:
        self._choose = choose
        self._session, self._job = session, job
        self._extraction, self._baselines = extraction, baselines
        self._seconds_needed, self._standing = (
            Throttled(seconds_needed),
            Throttled(self._best_and_default),
        )
        self._adopt = Throttled(partial(extraction.adopt_trials, job))
        self._random = Random(session.source.seed)
        self._running: dict[Future[Outcome], tuple[DispatchSearch, Config]] = {}
        self._start = session.budget.spent

    def run(self) -> bool:
        """Searches, and tells whether the time ran out first. Trials then running are given up."""
        try:
            while (seconds := self._seconds_left()) > 0:
                self._extraction.collect()
                self._adopt()
                self._baselines.advance(self._extraction.task_lists)
                self._submit(self._progress(seconds))
                self._announce()
                if self._running:
                    self._wait(min(seconds, _TICK_SECONDS))
                elif self._extraction.is_busy:
                    self._extraction.collect(min(seconds, _TICK_SECONDS))
                else:
                    return False
            return True
        finally:
            for future in self._running:
                future.cancel()
            self._record()

    def _seconds_left(self) -> float:
        """However short the time is, one config is needed for a finish to be worth anything."""
        budget, task_lists = self._session.budget, self._extraction.task_lists
        has_any = any(s.has_working_config for each in task_lists for _, s in each.searches())
        return budget.left - (self._seconds_needed() if has_any else 0.0)

    def _progress(self, seconds_left: float) -> float:
        session = self._session
        spent = session.budget.spent - self._start
        by_trials = session.counts.total() / session.scope.trials if session.scope.trials else 0.0
        return max(spent / (spent + seconds_left), by_trials)

    def _submit(self, progress: float) -> None:
        session = self._session
        is_compile_bound = session.scope.compile_budget is not None
        for _ in range(self._room()):
            if self._choose:
                found = self._choose()
            else:
                found = next_trial(
                    self._extraction.task_lists,
                    progress,
                    self._random,
                    session.params,
                    is_compile_bound=is_compile_bound,
                )
            if found is None:
                return
            search, config = found
            limits = search.limits(config, session.load.slowdown)
            future = session.executor.try_config(search.task, config, limits)
            self._running[future] = search, config

    def _room(self) -> int:
        """Counts the trials to start. A spare one is queued, unless it would delay a variant."""
        session = self._session
        spare = 0 if self._extraction.is_busy else 1
        room = max(1, session.executor.slots + spare - len(self._baselines.running))
        if session.scope.trials:
            room = min(room, session.scope.trials - session.counts.total())
        return room - len(self._running)

    def _wait(self, timeout: float) -> None:
        futures: list[Future[Any]] = [
            *self._running,
            *(each.future for each in self._baselines.running.values()),
        ]
        wait(futures, timeout, FIRST_COMPLETED)
        self._record()

    def _record(self) -> None:
        session = self._session
        for future in [each for each in self._running if each.done()]:
            search, config = self._running.pop(future)
            if future.cancelled():
                search.withdraw(config)
            else:
                trial = search.trial_of(config, future.result(), self._job.id)
                session.record(search.subject, trial, future.result())
                search.tell(trial)

    def _announce(self) -> None:
        self._session.announce(
            "trying first guesses" if self._choose else "searching", *self._standing()
        )

    def _best_and_default(self) -> tuple[float | None, float | None]:
        task_lists = self._extraction.task_lists
        complete = (each.estimate for each in ranked(task_lists) if each.is_measured)
        plain = next(each for each in task_lists if each.variant is PLAIN)
        return next(complete, None), plain.default_cost


class Throttled(Generic[_Value]):
    """Repeats a function's last value for so long that calling it takes a small share of a core."""

    def __init__(self, function: Callable[[], _Value]) -> None:
        self._function = function
        self._renew()

    def __call__(self) -> _Value:
        if time.monotonic() >= self._expiry:
            self._renew()
        return self._value

    def _renew(self) -> None:
        start = time.thread_time()
        self._value = self._function()
        self._expiry = time.monotonic() + (time.thread_time() - start) / _THROTTLED_SHARE
