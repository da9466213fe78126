"""IREE's own builds of the whole program, made once and early."""

from collections.abc import Sequence
from concurrent.futures import wait

from executors.interface import Build
from results.records import BuildRecord
from search_spaces.outcome import Outcome, Status
from tuner.search.lineup import Lineup
from tuner.session import PendingBuild, Session
from tuner.variants import PLAIN, STOCK, Variant

_BUDGET_SHARE = 0.2
_LEAST_SECONDS = 5.0
_HOPE_FACTOR = 6
"""After one dispatch has timed out, the whole is tried only with so many times that limit."""


class Baselines:
    """Builds the stock variants one at a time, so that the search keeps the other cores.

    Attributes:
        builds: Those that have ended, or that are known to be hopeless.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._timeouts = {
            each.flags: each.outcome
            for each in session.store.builds(session.workload)
            if not each.spec_digest and each.outcome.status is Status.COMPILE_TIMEOUT
        }
        self.running: dict[Variant, PendingBuild] = {}
        self.builds: dict[Variant, Build] = {}

    def missing(self, lineups: Sequence[Lineup]) -> list[Lineup]:
        """Lists the stock variants whose build has not ended."""
        return [
            each for each in lineups if each.variant in STOCK and each.variant not in self.builds
        ]

    def advance(self, lineups: Sequence[Lineup]) -> None:
        """Starts the next build, once the trials of its defaults have shown what to expect."""
        self._collect()
        for lineup in self.missing(lineups):
            is_known = not lineup.has_default(None) or not lineup.is_small
            if not self.running and is_known and lineup.listing.sources:
                self._start(lineup)

    def start_missing(self, lineups: Sequence[Lineup]) -> None:
        self._collect()
        for lineup in self.missing(lineups):
            if lineup.variant not in self.running:
                self._start(lineup)

    def wait(self, timeout: float | None) -> None:
        """Waits for the builds that are running, and gives up those that take longer."""
        for late in wait([each.future for each in self.running.values()], timeout).not_done:
            late.cancel()
        self._collect()

    def _start(self, lineup: Lineup) -> None:
        session, variant = self._session, lineup.variant
        expected = 2 * session.pace.slowdown * lineup.stock_build_seconds
        share = max(_BUDGET_SHARE * session.budget.seconds, expected)
        left = session.budget.left
        if variant is not PLAIN and not lineup.is_small and lineup.stock_build_seconds > left:
            session.warn(f"the budget had no time to race IREE's {variant.name} build")
            return
        limit = max(_LEAST_SECONDS, min(share, left), 0.0 if lineup.is_small else expected)
        if hopeless := self._foresee_failure(lineup, limit):
            self.builds[variant] = hopeless
        else:
            self.running[variant] = session.build(lineup.listing, (), None, limit)

    def _foresee_failure(self, lineup: Lineup, limit: float) -> Build | None:
        earlier = self._timeouts.get(lineup.variant.flags)
        if earlier and limit < 2 * (earlier.compile_seconds or 0.0):
            return Build(earlier.status, f"in an earlier run, {earlier.reason}")
        timeout = self._session.scope.compile_timeout
        if lineup.has_default(Status.COMPILE_TIMEOUT) and limit <= _HOPE_FACTOR * timeout:
            return Build(Status.COMPILE_TIMEOUT, "one of its dispatches exceeds --compile-timeout")
        return None

    def _collect(self) -> None:
        for variant, pending in list(self.running.items()):
            if pending.future.done() and not self.running.pop(variant).future.cancelled():
                build = self.builds[variant] = pending.result()
                outcome = Outcome(build.status, build.reason, compile_seconds=build.seconds)
                record = BuildRecord(variant.flags, outcome)
                self._session.store.add_build(self._session.workload, record)
