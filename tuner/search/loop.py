"""Keeps the executor busy with trials until the time or the trials are used up."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from random import Random
from typing import Any

from results.records import Job
from search_spaces.outcome import Outcome
from search_spaces.space import Config
from tuner.search.allocation import next_trial
from tuner.search.baselines import Baselines
from tuner.search.dispatch import DispatchSearch
from tuner.search.lineup import ranked
from tuner.search.preparation import Preparation
from tuner.search.rationing import Rationed
from tuner.session import Session

_TICK_SECONDS = 0.2


class SearchLoop:
    """Asks for a trial whenever a slot is free, and stores each result as it comes.

    Args:
        reserve: Gives the seconds that must be left for what follows the search.
        choose: Gives the next trial, if there is one, in place of the search's own choice.
    """

    def __init__(
        self,
        session: Session,
        job: Job,
        preparation: Preparation,
        baselines: Baselines,
        reserve: Callable[[], float],
        choose: Callable[[], tuple[DispatchSearch, Config] | None] | None = None,
    ) -> None:
        self._choose = choose
        self._session, self._job = session, job
        self._preparation, self._baselines = preparation, baselines
        self._reserve, self._standing = Rationed(reserve), Rationed(self._best_and_default)
        self._random = Random(session.source.seed)
        self._running: dict[Future[Outcome], tuple[DispatchSearch, Config]] = {}
        self._start = session.budget.spent

    def run(self) -> bool:
        """Searches, and tells whether the time ran out first. Trials then running are given up."""
        try:
            while (seconds := self._seconds_left()) > 0:
                self._preparation.collect()
                self._baselines.advance(self._preparation.lineups)
                self._submit(self._progress(seconds))
                self._announce()
                if self._running:
                    self._wait(min(seconds, _TICK_SECONDS))
                elif self._preparation.is_busy:
                    self._preparation.collect(min(seconds, _TICK_SECONDS))
                else:
                    return False
            return True
        finally:
            for future in self._running:
                future.cancel()
            self._record()

    def _seconds_left(self) -> float:
        """However short the time is, one config is needed for a finish to be worth anything."""
        budget, lineups = self._session.budget, self._preparation.lineups
        has_any = any(s.has_working_config for each in lineups for _, s in each.searches())
        return budget.left - (self._reserve() if has_any else 0.0)

    def _progress(self, seconds_left: float) -> float:
        session = self._session
        spent = session.budget.spent - self._start
        by_trials = session.counts.total() / session.scope.trials if session.scope.trials else 0.0
        return max(spent / (spent + seconds_left), by_trials)

    def _submit(self, progress: float) -> None:
        session = self._session
        frugal = session.scope.compile_budget is not None
        for _ in range(self._room()):
            if self._choose:
                found = self._choose()
            else:
                found = next_trial(self._preparation.lineups, progress, self._random, frugal=frugal)
            if found is None:
                return
            search, config = found
            limits = search.limits(config, session.pace.slowdown)
            future = session.executor.try_config(search.task, config, limits)
            self._running[future] = search, config

    def _room(self) -> int:
        """Counts the trials to start. A spare one is queued, unless it would delay a variant."""
        session = self._session
        spare = 0 if self._preparation.is_busy else 1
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
        lineups = self._preparation.lineups
        complete = (each.prospect for each in ranked(lineups) if each.is_surveyed)
        return next(complete, None), lineups[0].default_cost
