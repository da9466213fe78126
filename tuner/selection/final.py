"""The last stage of a job: build the candidates, race them and stock IREE, and name a winner."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from executors.base import Build, Timing
from executors.outcome import Status
from results.records import Job, Race
from search_spaces.space import DEFAULT
from strategies.spec.writer import build_spec
from tuner.errors import TunerError
from tuner.frontend.phases import is_large
from tuner.search.task_list import TaskList
from tuner.search.variants import PLAIN, STOCK, Variant, llvm_flags
from tuner.selection.baselines import Baselines
from tuner.selection.candidate import Candidate, InvalidBuildError
from tuner.selection.compile_budget import CompileBudget
from tuner.selection.dispatch_checks import costs_in_turns, inspect
from tuner.selection.planner import TimePlanner
from tuner.selection.race import Builds, RaceResult, race_builds
from tuner.selection.validation import CandidateBuild, Trier, Validation
from tuner.selection.winners import CLEAR_GAIN, pick_for
from tuner.session import Session

HURRIED_BUILD_SECONDS = 8.0
_BUILD_TIMEOUT_FACTOR = 3
_LEAST_BUILD_SECONDS = 5.0
_HOPELESS_FACTOR = 100
"""A stock build of a model is not waited for longer than so many calls of a right build take."""
_LEAST_RUN_SECONDS = 5.0

_IREE_PIPELINES = (DEFAULT.strategy, "pipeline")
_WORTH_A_FLAG = 0.1
_WORTH_A_BUILD = 0.005
"""Shares of the program's time."""


class Selection:
    """Ends each round of a job. The winner of one round also runs in the race of the next."""

    def __init__(
        self,
        session: Session,
        task_lists: Sequence[TaskList],
        baselines: Baselines,
        try_alone: Trier,
    ) -> None:
        self._session, self._task_lists, self._baselines = session, task_lists, baselines
        self._validation = Validation(session, task_lists[0].listing, try_alone)
        self.incumbent: CandidateBuild | None = None
        self.planner = TimePlanner(session, task_lists, baselines.missing)

    @property
    def wrong_rewrites(self) -> set[TaskList]:
        return self._validation.wrong_rewrites

    @property
    def expected_build_seconds(self) -> float:
        return max(map(self.planner.build_seconds, self.planner.leaders() or self._task_lists[:1]))

    def run(self, job: Job) -> RaceResult | None:
        """Finds the fastest build that is right, if any is."""
        session, planner, validation = self._session, self.planner, self._validation
        tuned = _tuned_candidates(session, planner) or [Candidate(self._task_lists[0])] * (
            not session.is_timed
        )
        tuned = [each for each in tuned if not (_is_stock(each) and session.is_timed)]
        limit_seconds = _BUILD_TIMEOUT_FACTOR * self.expected_build_seconds + _LEAST_BUILD_SECONDS
        validation.timeout = max(session.budget.slack, session.load.slowdown * limit_seconds)
        validation.job = job.id

        session.announce("building the program")
        start, limit = time.monotonic(), session.scope.compile_budget
        stock = self._stock_builds(() if limit else tuned)
        right = _right_stock(session, validation, stock, self._task_lists)
        capped = CompileBudget(session, limit, self._task_lists, tuned, stock) if limit else None
        builds = capped.builds(validation) if capped else map(validation.validate, tuned)
        new, old = list(filter(None, builds)), self.incumbent
        if new and old and not limit:
            new[0] = self._confirmed(new[0], old)
        if old and all(old.candidate.identity != each.candidate.identity for each in new):
            new.insert(0, old)  # It stays unless another wins by more than the noise.
        right = [each for each in (*right, *new) if self._stands(each)]
        if not right:
            return None
        if not session.is_timed:
            return RaceResult(right[0].candidate, right[0].spec, right[0].build, Timing(None))
        is_new = tuned and not (
            self.incumbent and self.incumbent.candidate.identity == tuned[0].identity
        )
        if is_new and not limit:
            planner.observe_build(tuned[0].task_list, time.monotonic() - start)

        session.announce("racing the builds")
        admitted = capped.admit(right) if capped else right
        checked = {each.candidate: each for each in right}
        starters = Builds([checked.get(each.candidate, each) for each in stock], right, admitted)
        final = race_builds(session, starters, planner.final_race())
        if capped:
            capped.report(final.winner)
        self.incumbent = None if _is_stock(final.winner) else checked[final.winner]
        _store_winners(session, final.winner, tuned)
        if final.timing.cost and session.program.model:
            self._baselines.has_export = True
            hopeless = _HOPELESS_FACTOR * session.target.seconds_to_measure(final.timing.cost)
            validation.run_timeout = _LEAST_RUN_SECONDS + session.load.slowdown * hopeless
        return replace(final, costs=final.costs or self._costs_of(checked[final.winner]))

    def failure(self) -> TunerError:
        """Says why no build is right."""
        session, default = self._session, self._baselines.builds.get(PLAIN)
        if session.budget.left <= 0 and (not default or default.status is Status.COMPILE_TIMEOUT):
            return session.budget.too_small(f"compile {session.source.path} once")
        reasons = (
            "; ".join(session.warnings) or "IREE's default is wrong, and no right config was found"
        )
        return TunerError(
            f"no build of {session.source.path} works, so nothing was exported ({reasons}): "
            "a longer --budget or --compile-timeout may find one"
        )

    def _confirmed(self, new: CandidateBuild, old: CandidateBuild) -> CandidateBuild:
        """Takes back the configs that won alone, but lose in the caches of the program."""
        session, candidate = self._session, new.candidate
        task_list = candidate.task_list
        changed = [
            s for s in candidate.picks if candidate.pick(s).config != old.candidate.pick(s).config
        ]
        has_time = session.budget.slack > 2 * self.planner.build_seconds(task_list)
        is_possible = session.can_watch and has_time and not session.interrupted
        if task_list is not old.candidate.task_list or not changed[1:] or not is_possible:
            return new
        now, before = costs_in_turns(session, [(task_list, each.bundle) for each in (new, old)])
        losses = {s: now.get(key := s.subject.signature, 0) - before.get(key, 0) for s in changed}
        kept = {search: old.candidate.pick(search) for search, loss in losses.items() if loss > 0}
        if sum(map(losses.__getitem__, kept)) <= _WORTH_A_BUILD * sum(now.values()):
            return new
        session.announce("building the program again")
        return (
            self._validation.validate(replace(candidate, picks={**candidate.picks, **kept})) or new
        )

    def _costs_of(self, built: CandidateBuild) -> Mapping[str, float]:
        """Measures the dispatches inside a build, unless a trial has measured its only one."""
        session, task_list = self._session, built.candidate.task_list
        is_known = len(task_list.members) == 1 and task_list.estimate
        if is_known or not session.can_watch or session.interrupted or session.budget.slack <= 0:
            return {}
        return inspect(session, task_list, built.bundle, ()).costs

    def _stock_builds(self, tuned: Sequence[Candidate]) -> list[CandidateBuild]:
        """Has the tuned builds run beside them."""
        session, baselines = self._session, self._baselines
        baselines.start_missing(self._task_lists)
        if is_heavy := is_large(session.program.module):  # Each of the two holds the weights.
            self._validation.prefetch()
        for candidate in tuned[: 1 if is_heavy else session.executor.slots]:
            with contextlib.suppress(InvalidBuildError):  # Validation meets it again, and says so.
                self._validation.start(candidate)
        self._validation.prefetch()
        is_hurried = session.interrupted and tuned
        baselines.wait(HURRIED_BUILD_SECONDS if is_hurried else None)
        return _compiled_stock(session, self._task_lists, baselines.builds)

    def _stands(self, built: CandidateBuild) -> bool:
        """A tuned build that differs from a stock one may show that the stock one is wrong."""
        if difference := self._validation.refutation(built):
            name = built.candidate.task_list.variant.name
            whose = f"IREE's {name}" if _is_stock(built.candidate) else f"a tuned ({name})"
            self._session.warn(f"{whose} build computes a WRONG RESULT ({difference})")
        return not difference


def _store_winners(session: Session, winner: Candidate, tuned: Sequence[Candidate]) -> None:
    """Where the program's race overrules that of a dispatch, later exports follow it."""
    for loser in (each for each in tuned[:1] if each.task_list is winner.task_list):
        for search, pick in winner.picks.items():
            if pick.config != loser.pick(search).config and pick.config in search.history:
                race = Race(True, pick.cost, pick.default_cost)
                session.store.add_race(search.subject, pick.config, race)


def _is_stock(candidate: Candidate) -> bool:
    return (
        candidate.task_list.variant in STOCK and not candidate.changed and not candidate.extra_flags
    )


def _tuned_candidates(session: Session, planner: TimePlanner) -> list[Candidate]:
    """Races each dispatch's top k, and lists builds with the winners, the plainest first."""
    task_lists, races = planner.leaders(), planner.dispatch_races()
    if any(races.values()):
        session.announce("racing the best configs")
    picks = {
        search: pick_for(session, search, seconds if session.budget.slack > seconds else 0.0)
        for search, seconds in races.items()
    }
    candidates = [
        Candidate(task_list, {search: picks[search] for _, search in task_list.searches()})
        for task_list in task_lists
    ]
    if candidates and not planner.is_brief and planner.affords_extra_build(task_lists[0]):
        candidates += _alternatives(session, candidates[0])
    return candidates


def _alternatives(session: Session, leader: Candidate) -> Iterator[Candidate]:
    doubtful = [
        search
        for search in leader.optional
        if (pick := leader.pick(search)).default_cost
        and pick.default_cost < CLEAR_GAIN * (pick.cost or 0.0)
    ]
    if 0 < len(doubtful) < len(leader.changed):
        yield leader.without(doubtful)
    left_to_iree = sum(
        calls * (pick.cost or 0.0)
        for calls, search in leader.task_list.searches()
        if (pick := leader.pick(search)).config.strategy in _IREE_PIPELINES
    )
    flags = () if session.target.is_vmvx else llvm_flags(session.source.flags)
    if flags and left_to_iree > _WORTH_A_FLAG * (leader.task_list.estimate or 0.0):
        yield replace(leader, extra_flags=flags)


def _compiled_stock(
    session: Session, task_lists: Sequence[TaskList], builds: Mapping[Variant, Build]
) -> list[CandidateBuild]:
    """Keeps those that compiled, and warns of the others."""
    built = []
    for task_list in task_lists:
        if (build := builds.get(task_list.variant)) and build.status is Status.OK:
            built.append(CandidateBuild(Candidate(task_list), build_spec([]), build))
        elif build:
            session.warn(f"IREE's {task_list.variant.name} build is no baseline: {build.reason}")
    return built


def _right_stock(
    session: Session,
    validation: Validation,
    stock: Sequence[CandidateBuild],
    task_lists: Sequence[TaskList],
) -> list[CandidateBuild]:
    """Keeps the stock builds that have no dispatch known to be wrong, and that agree."""
    wrong = {
        signature for task_list in task_lists for signature in Candidate(task_list).wrong_signatures
    }
    right = []
    for each in stock:
        task_list = each.candidate.task_list
        if not any(entry.dispatch.signature in wrong for entry in task_list.listing.entries):
            try:
                right.append(validation.check(each, is_stock=True))
            except InvalidBuildError as error:
                session.warn(f"IREE's {task_list.variant.name} build is no baseline: {error}")
    return right
