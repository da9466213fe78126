"""The last stage of a job: build the entrants, race them against stock IREE, and name a winner."""

import contextlib
import time
from collections.abc import Sequence

from results.records import Job
from search_spaces.outcome import Status
from search_spaces.space import RefusedError
from tuner.errors import TunerError
from tuner.finish.compile_budget import CompileBudget
from tuner.finish.entrant import Entrant
from tuner.finish.field import tuned_entrants
from tuner.finish.qualifying import Built, Qualifying
from tuner.finish.race import Builds, Final, race_builds
from tuner.finish.schedule import Schedule
from tuner.finish.stock import right_ones, stock_builds
from tuner.search.baselines import Baselines
from tuner.search.lineup import Lineup
from tuner.session import Session
from tuner.variants import PLAIN, STOCK

HURRIED_BUILD_SECONDS = 8.0
_BUILD_PATIENCE = 3
_LEAST_BUILD_SECONDS = 5.0


class Finish:
    """Ends each round of a job. The winner of one round is a starter in the race of the next."""

    def __init__(self, session: Session, lineups: Sequence[Lineup], baselines: Baselines) -> None:
        self._session, self._lineups, self._baselines = session, lineups, baselines
        self._qualifying = Qualifying(session)
        self._incumbent: Built | None = None
        self.schedule = Schedule(session, lineups, baselines)

    @property
    def expected_build_seconds(self) -> float:
        return max(
            map(self.schedule.build_seconds, self.schedule.contenders() or self._lineups[:1])
        )

    def run(self, job: Job) -> Final:
        """Finds the fastest build that is right.

        Raises:
            TunerError: If there is none.
        """
        session, schedule, qualifying = self._session, self.schedule, self._qualifying
        session.announce("racing the best configs")
        tuned = [each for each in tuned_entrants(session, schedule) if not _is_stock(each)]
        patience = _BUILD_PATIENCE * self.expected_build_seconds + _LEAST_BUILD_SECONDS
        qualifying.timeout = max(session.budget.grace, session.pace.slowdown * patience)
        qualifying.job = job.id

        session.announce("building the program")
        start, limit = time.monotonic(), session.scope.compile_budget
        stock = self._stock_builds(() if limit else tuned)
        right = right_ones(session, qualifying, stock, self._lineups)
        capped = CompileBudget(session, limit, self._lineups, tuned, stock) if limit else None
        builds = capped.builds(qualifying) if capped else map(qualifying.qualify, tuned)
        right = [*right, *filter(None, builds)]
        if self._incumbent and all(
            self._incumbent.entrant.identity != each.entrant.identity for each in right
        ):
            right.append(self._incumbent)
        right = [each for each in right if self._stands(each)]
        if not right:
            raise _no_export(session, self._baselines)
        if tuned and not limit:
            schedule.observe_build(tuned[0].lineup, time.monotonic() - start)

        session.announce("racing the builds")
        admitted = capped.admit(right) if capped else right
        checked = {each.entrant: each for each in right}
        starters = Builds([checked.get(each.entrant, each) for each in stock], right, admitted)
        final = race_builds(session, starters, schedule.final_race())
        if capped:
            capped.report(final.winner)
        self._incumbent = None if _is_stock(final.winner) else checked[final.winner]
        return final

    def _stock_builds(self, tuned: Sequence[Entrant]) -> list[Built]:
        """Has the tuned builds run beside them."""
        session, baselines = self._session, self._baselines
        baselines.start_missing(self._lineups)
        for entrant in tuned[: session.executor.slots]:  # Each holds the weights.
            with contextlib.suppress(RefusedError):  # Qualifying meets it again, and says so.
                self._qualifying.start(entrant)
        if conformance := self._qualifying.outputs.conformance:
            conformance.prefetch()
        is_hurried = session.interrupted and tuned
        baselines.wait(HURRIED_BUILD_SECONDS if is_hurried else None)
        return stock_builds(session, self._lineups, baselines.builds)

    def _stands(self, built: Built) -> bool:
        """A tuned build that differs from a stock one may show that the stock one is wrong."""
        if difference := self._qualifying.outputs.refutation(built.outputs):
            name = built.entrant.lineup.variant.name
            whose = f"IREE's {name}" if _is_stock(built.entrant) else f"a tuned ({name})"
            self._session.warn(f"{whose} build computes a WRONG RESULT ({difference})")
        return not difference


def _is_stock(entrant: Entrant) -> bool:
    return entrant.lineup.variant in STOCK and not entrant.changed and not entrant.extra_flags


def _no_export(session: Session, baselines: Baselines) -> TunerError:
    default = baselines.builds.get(PLAIN)
    if default and default.status is Status.COMPILE_TIMEOUT and session.budget.left <= 0:
        return session.budget.too_small(f"compile {session.source.path} once")
    reasons = (
        "; ".join(session.warnings) or "IREE's default is wrong, and no right config was found"
    )
    return TunerError(
        f"no build of {session.source.path} works, so nothing was exported ({reasons}): "
        "a longer --budget or --compile-timeout may find one"
    )
