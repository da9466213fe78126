"""IREE's own builds of the whole program, made once and early."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait

from executors.base import Build
from executors.outcome import Outcome, Status
from results.records import BuildRecord
from tuner.search.task_list import TaskList
from tuner.search.variants import PLAIN, STOCK, Variant
from tuner.session import PendingBuild, Session

_BUDGET_SHARE = 0.2
_LEAST_SECONDS = 5.0
_RETRY_FACTOR = 6
"""After one dispatch has timed out, the whole is tried only with so many times that limit."""


class Baselines:
    """Builds the stock variants one at a time, so that the search keeps the other cores.

    Args:
        is_wanted: Tells whether stock builds take part at all.

    Attributes:
        builds: Those that have ended, or that are known to be hopeless.
        has_export: Whether a model has a right build already, and so can do without the default.
    """

    def __init__(self, session: Session, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self._session, self._is_wanted = session, is_wanted
        self._timeouts = {
            each.flags: each.outcome
            for each in session.store.builds(session.workload)
            if not each.spec_digest and each.outcome.status is Status.COMPILE_TIMEOUT
        }
        self.running: dict[Variant, PendingBuild] = {}
        self.builds: dict[Variant, Build] = {}
        self.has_export = False

    def missing(self, task_lists: Sequence[TaskList]) -> list[TaskList]:
        """Lists the stock variants whose build has not ended."""
        stock = (each for each in task_lists if each.variant in STOCK and self._is_wanted())
        return [each for each in stock if each.variant not in self.builds]

    def advance(self, task_lists: Sequence[TaskList]) -> None:
        """Starts the next build, once the trials of its defaults have shown what to expect."""
        self._collect()
        for task_list in self.missing(task_lists):
            is_known = not task_list.has_default(None) or not task_list.is_small
            if not self.running and is_known and task_list.listing.module:
                self._start(task_list)

    def start_missing(self, task_lists: Sequence[TaskList]) -> None:
        self._collect()
        for task_list in self.missing(task_lists):
            if task_list.variant not in self.running:
                self._start(task_list)

    def wait(self, timeout: float | None) -> None:
        """Waits for the builds that are running, and gives up those that take longer."""
        for late in wait([each.future for each in self.running.values()], timeout).not_done:
            late.cancel()
        self._collect()

    def _start(self, task_list: TaskList) -> None:
        session, variant = self._session, task_list.variant
        expected = 2 * session.load.slowdown * task_list.stock_build_seconds
        share = max(_BUDGET_SHARE * session.budget.seconds, expected)
        left = session.budget.left
        is_optional = variant is not PLAIN or self.has_export
        if is_optional and not task_list.is_small and task_list.stock_build_seconds > left:
            session.warn(f"the budget had no time to race IREE's {variant.name} build")
            return
        limit = max(_LEAST_SECONDS, min(share, left), 0.0 if task_list.is_small else expected)
        if hopeless := self._foresee_failure(task_list, limit):
            self.builds[variant] = hopeless
        else:
            self.running[variant] = session.build(task_list.listing, (), None, limit)

    def _foresee_failure(self, task_list: TaskList, limit: float) -> Build | None:
        earlier = self._timeouts.get(task_list.variant.flags)
        if earlier and limit < 2 * (earlier.compile_seconds or 0.0):
            return Build(earlier.status, f"in an earlier run, {earlier.reason}")
        timeout = self._session.scope.compile_timeout
        if task_list.has_default(Status.COMPILE_TIMEOUT) and limit <= _RETRY_FACTOR * timeout:
            return Build(Status.COMPILE_TIMEOUT, "one of its dispatches exceeds --compile-timeout")
        return None

    def _collect(self) -> None:
        for variant, pending in list(self.running.items()):
            if pending.future.done() and not self.running.pop(variant).future.cancelled():
                build = self.builds[variant] = pending.result()
                outcome = Outcome(build.status, build.reason, compile_seconds=build.seconds)
                record = BuildRecord(variant.flags, outcome)
                self._session.store.add_build(self._session.workload, record)
