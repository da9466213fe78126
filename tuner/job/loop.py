"""Keeps the executor busy with trials until the time or the trials are used up."""

import contextlib
import queue
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from executors.outcome import Outcome
from results.records import Job
from search_spaces.space import Config
from tuner.search.sampler import ALLOWANCE
from tuner.search.subject import Search
from tuner.session import SearchSession

_TICK_SECONDS = 0.2
_ADOPTION_SECONDS = 1.0
_SLOTS_FOR_A_SPARE = 2
"""For every so many slots a trial is queued, so that none waits for the driver."""
_SLOTS_FOR_A_BATCH = 16
"""For every so many slots, one more trial is stored in each transaction."""

_Value = TypeVar("_Value")
_THROTTLED_SHARE = 0.02


class Agenda(Protocol):
    """What there is to search, and in which order."""

    @property
    def stage(self) -> str:
        """What the user is told."""

    @property
    def is_growing(self) -> bool:
        """Whether more searches may come."""

    @property
    def builds(self) -> Collection[Future[Any]]:
        """The work beside trials that takes up slots."""

    def searches(self) -> list[Search]:
        """Lists those that are ready, each once."""

    def advance(self, timeout: float = 0.0) -> None:
        """Goes on with the work beside trials, after waiting so long for more searches."""

    def next_trials(self, progress: float) -> Iterator[tuple[Search, Config]]:
        """Yields configs to try, when ``progress`` is the share of the search that is over."""

    def standing(self) -> tuple[float | None, float | None]:
        """Gives the best cost so far, and the default's."""


class SearchLoop:
    """Asks for a trial whenever a slot is free, and stores each result as it comes.

    Args:
        seconds_needed: Gives the seconds that must be left for what follows the search.
    """

    def __init__(
        self, session: SearchSession, job: Job, agenda: Agenda, seconds_needed: Callable[[], float]
    ) -> None:
        self._session, self._job, self._agenda = session, job, agenda
        self._seconds_needed, self._standing = Throttled(seconds_needed), Throttled(agenda.standing)
        self._adopt = Throttled(self._adopt_trials, _ADOPTION_SECONDS)
        self._running: dict[Future[Outcome], tuple[Search, Config]] = {}
        self._ended: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
        self._start = session.budget.spent

    def run(self) -> bool:
        """Searches, and tells whether the time ran out first. Trials then running are given up."""
        try:
            while (seconds := self._seconds_left()) > 0:
                self._agenda.advance()
                self._adopt()
                self._submit(self._progress(seconds))
                if self._running or self._agenda.is_growing:
                    self._session.announce(self._agenda.stage, *self._standing())
                if self._running:
                    self._wait(min(seconds, _TICK_SECONDS))
                elif self._agenda.is_growing:
                    self._agenda.advance(min(seconds, _TICK_SECONDS))
                else:
                    return False
            return True
        finally:
            for future in self._running:
                future.cancel()
            self._record(list(self._running))

    def _seconds_left(self) -> float:
        """However short the time is, one config is needed for a finish to be worth anything."""
        has_any = any(search.has_working_config for search in self._agenda.searches())
        return self._session.budget.left - (self._seconds_needed() if has_any else 0.0)

    def _adopt_trials(self) -> None:
        """Hands each search what other jobs have found for its subject since the last call."""
        session, searches = self._session, self._agenda.searches()
        subjects, seen = [each.subject for each in searches], [each.seen for each in searches]
        for position, trial in session.store.others_trials(subjects, self._job, seen):
            search = searches[position]
            if search.adopt(trial) and (digest := trial.outcome.code_digest):
                session.executor.remember(search.task, {digest: trial.outcome.cost})

    def _progress(self, seconds_left: float) -> float:
        session = self._session
        spent = session.budget.spent - self._start
        by_trials = session.counts.total() / session.scope.trials if session.scope.trials else 0.0
        return max(spent / (spent + seconds_left), by_trials)

    def _submit(self, progress: float) -> None:
        executor, slowdown = self._session.executor, self._session.load.slowdown
        for search, config in islice(self._agenda.next_trials(progress), max(0, self._room())):
            future = executor.try_config(search.task, config, search.limits(config, slowdown))
            self._running[future] = search, config
            future.add_done_callback(self._ended.put)

    def _room(self) -> int:
        """Counts the trials to start. One spare fewer is queued while it would delay a variant."""
        session = self._session
        spare = max(1, session.slots // _SLOTS_FOR_A_SPARE) - self._agenda.is_growing
        room = max(1, session.executor.slots + spare - len(self._agenda.builds))
        if session.scope.trials:
            room = min(room, session.scope.trials - session.counts.total())
        return room - len(self._running)

    def _wait(self, timeout: float) -> None:
        batch = min(1 + self._session.slots // _SLOTS_FOR_A_BATCH, len(self._running))
        start, ended = time.monotonic(), list[Future[Outcome]]()
        with contextlib.suppress(queue.Empty):
            while len(ended) < batch or not self._ended.empty():
                ended.append(self._ended.get(timeout=max(0.0, start + timeout - time.monotonic())))
        ALLOWANCE.earn(time.monotonic() - start, self._session.params)
        self._record(ended)

    def _record(self, ended: Iterable[Future[Outcome]]) -> None:
        """If one has raised, those before it are stored all the same."""
        results = []
        try:
            for future in ended:
                search, config = self._running.pop(future)
                if future.cancelled():
                    search.withdraw(config)
                else:
                    results.append((search, config, future.result()))
        finally:
            if results:
                self._session.record_all(results, self._job.id)


class Throttled(Generic[_Value]):
    """Repeats a function's last value for so long that calling it takes a small share of a core."""

    def __init__(self, function: Callable[[], _Value], least_seconds: float = 0.0) -> None:
        self._function, self._least_seconds = function, least_seconds
        self._renew()

    def __call__(self) -> _Value:
        if time.monotonic() >= self._expiry:
            self._renew()
        return self._value

    def _renew(self) -> None:
        start = time.thread_time()
        self._value = self._function()
        pause = (time.thread_time() - start) / _THROTTLED_SHARE
        self._expiry = time.monotonic() + max(pause, self._least_seconds)
