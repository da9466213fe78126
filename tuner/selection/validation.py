"""Builds candidates as a user would, and admits to the final race only those that are right."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatch_ir.sample import Value
from executors.base import Build
from executors.bundle import Bundle
from executors.outcome import Status
from search_spaces.space import DEFAULT, Config
from tuner.cache import CacheEntry
from tuner.errors import TunerError
from tuner.frontend.listing import Listing, applied_signatures
from tuner.options.calls import CallOptions
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList
from tuner.selection.candidate import Candidate, InvalidBuildError
from tuner.selection.coverage import mismatched
from tuner.selection.dispatch_checks import Inspection, inspect
from tuner.selection.outputs import OutputCheck
from tuner.selection.specs import spec_of
from tuner.selection.winners import pick_for
from tuner.session import PendingBuild, Session
from tuner.targets.flags import stand_in_flags

_RUN_TIMEOUT = 60.0
_SLOW_GUESS_SECONDS = 0.5

Trier = Callable[[Sequence[DispatchSearch]], None]


@dataclass(frozen=True, eq=False)
class CandidateBuild:
    """A candidate with its spec, its binary and what that computed in each call.

    Attributes:
        costs: Of its dispatches, as ``Inspection`` has them, if it was inspected.
    """

    candidate: Candidate
    spec: str
    build: Build
    outputs: Sequence[Sequence[Value]] = field(default=(), repr=False)
    costs: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def bundle(self) -> Bundle:
        return self.candidate.task_list.listing.program.bundle(self.build.data)


class Validation:
    """Builds and checks the candidates of a job, and makes no build twice.

    Args:
        try_alone: Gives some dispatches trials, after which none of them has a guess that failed.

    Attributes:
        timeout: The seconds that one build may take.
        run_timeout: Those that one call of a stock build may.
        job: The ``id`` under which it stores trials.
        wrong_rewrites: The rewritten variants whose build has failed.
    """

    def __init__(self, session: Session, lead: Listing, try_alone: Trier) -> None:
        self._session, self._try_alone, self.job = session, try_alone, ""
        self.timeout = self.run_timeout = _RUN_TIMEOUT
        self._calls = session.arguments if session.program.calls[1:] else session.arguments[:1]
        self._checks: list[OutputCheck] = []
        for each in self._calls:
            first = next(iter(self._checks), None)
            self._checks += [
                OutputCheck(lead, each, session.executor, lambda: session.plain, first)
            ]
        self._started: dict[Candidate, tuple[str, PendingBuild]] = {}
        self.wrong_rewrites: set[TaskList] = set()
        self._passed: dict[object, CandidateBuild] = {}
        self._last: dict[object, Build] = {}

    def start(self, candidate: Candidate) -> None:
        """Starts a candidate's build ahead of ``validate``, so that several can run at once.

        Raises:
            InvalidBuildError: If a strategy cannot write its script.
        """
        if candidate not in self._started and candidate.identity not in {
            *self._passed,
            *self._last,
        }:
            spec, listing = spec_of(candidate), candidate.task_list.listing
            timeout = self._guessed_timeout(listing) if _unproven(candidate) else self.timeout
            pending = self._session.build(listing, candidate.extra_flags, spec, timeout)
            self._started[candidate] = spec, pending

    def validate(self, candidate: Candidate) -> CandidateBuild | None:
        """Builds, proves and checks a candidate, taking back the configs that make it fail."""
        try:
            return self._attempt(candidate)
        except InvalidBuildError as failure:
            if mended := self._mended(candidate, failure):
                return self.validate(mended)
            self._session.warn(
                f"the tuned build ({candidate.task_list.variant.name}) failed: {failure}"
            )
            if candidate.task_list.variant.is_rewritten and not failure.at_fault:
                self.wrong_rewrites.add(candidate.task_list)  # Each config was checked alone.
                return None
            unproven = candidate.optional
            if failure.at_fault:
                rest = candidate.without(failure.at_fault)
                can_go_on = rest.changed and set(failure.at_fault) <= set(unproven)
                return self.validate(rest) if can_go_on else None
            return self._bisect(candidate, [], unproven)[0]

    def _mended(self, candidate: Candidate, failure: InvalidBuildError) -> Candidate | None:
        """Has the dispatches that failed with no trial behind them tried alone.

        A guess that is not known to be right is a suspect when the failure names no dispatch.
        """
        session, picks = self._session, candidate.picks
        untried = [
            each
            for each in failure.at_fault
            if each in picks
            and (picks[each].is_guess or picks[each].config == DEFAULT or not each.can_try)
        ]
        suspects = untried if failure.at_fault else _unproven(candidate)
        if not suspects or session.interrupted or session.budget.slack <= 0:
            return None
        could_try = all(search.can_try for search in suspects)
        self._try_alone(suspects)
        picks = {**picks, **{search: pick_for(session, search) for search in suspects}}
        if picks == candidate.picks and could_try == all(search.can_try for search in suspects):
            return None
        session.announce("building the program again")
        return replace(candidate, picks=picks)

    def _guessed_timeout(self, listing: Listing) -> float:
        """A guess that compiles for ever must leave time to find it."""
        usual = _SLOW_GUESS_SECONDS * len(listing.functions) + 3 * listing.front_end_seconds
        return min(self.timeout, usual + 2 * self._session.scope.compile_timeout)

    def check_coverage(self, candidate: Candidate, spec: str) -> None:
        """Raises ``InvalidBuildError`` unless each config reaches its dispatch and no other."""
        listing, tuned = (
            candidate.task_list.listing,
            {e.subject.signature: e for e in candidate.changed},
        )
        digests = listing.program.module.digest, hashlib.sha256(spec.encode()).digest()
        if (proof := CacheEntry("coverage", digests, listing.flags, sorted(tuned))).read():
            return
        try:
            found = applied_signatures(listing, spec, self._session.executor, self.timeout)
        except TunerError as error:
            raise InvalidBuildError(str(error)) from None
        if stray := mismatched(listing, tuned, found):
            names = [each.name for each in listing.entries if each.dispatch.signature in stray]
            reason = f"the configs of {', '.join(names)} do not reach exactly their own dispatches"
            raise InvalidBuildError(reason, [tuned[each] for each in stray])
        proof.write(None)

    def check(self, built: CandidateBuild, *, is_stock: bool = False) -> CandidateBuild:
        """Raises ``InvalidBuildError`` unless a build runs and all its outputs are right."""
        if built.build.status is not Status.OK:
            raise InvalidBuildError(built.build.reason)
        if (
            accuracy := self._session.accuracy
        ) and built.candidate.task_list.variant.is_approximate:
            if not (error := accuracy.errors(built.bundle).overall) <= accuracy.bound:
                raise InvalidBuildError(f"its error is {error:.3g}, which is above --max-error")
            return built
        executor, outputs = self._session.executor, []
        timeout = self.run_timeout if is_stock else _RUN_TIMEOUT
        runs = [executor.run(built.bundle, e.call.function, e.values, timeout) for e in self._calls]
        try:
            for arguments, check, pending in zip(self._calls, self._checks, runs, strict=True):
                run, call = pending.result(), arguments.call
                if fault := run.reason or check.difference(run.outputs, is_stock=is_stock):
                    spelled = CallOptions(call.function, call.spellings, call.weight)
                    raise InvalidBuildError(
                        f"in the call {spelled}: {fault}" if runs[1:] else fault
                    )
                outputs.append(run.outputs)
        finally:
            for pending in runs:
                pending.cancel()
        return replace(built, outputs=outputs)

    def prefetch(self) -> None:
        """Runs a model on its own runtime, while the driver has nothing else to do."""
        for arguments, check in zip(self._calls, self._checks, strict=True):
            if check.conformance and arguments.call.weight:
                check.conformance.prefetch()

    def refutation(self, built: CandidateBuild) -> str | None:
        """Judges a build again, by what the reference has been asked since it passed."""
        faults = map(OutputCheck.refutation, self._checks, built.outputs)
        return next(filter(None, faults), None)

    def _attempt(self, candidate: Candidate) -> CandidateBuild:
        if passed := self._passed.get(candidate.identity):
            return replace(passed, candidate=candidate, spec=spec_of(candidate))
        if candidate.wrong_signatures:
            raise InvalidBuildError("IREE's choice is wrong for a dispatch that has no config")
        built = self._build(candidate)
        runnable = self._for_this_cpu(built) if built.build.status is Status.OK else built
        if runnable.build.status is not Status.OK:
            raise InvalidBuildError(runnable.build.reason, _named(candidate, runnable.build))
        self._session.announce("checking the build")
        costs = self._check_dispatches(runnable)
        built = replace(built, outputs=self.check(runnable).outputs, costs=costs)
        self._passed[candidate.identity] = built
        return built

    def _build(self, candidate: Candidate) -> CandidateBuild:
        """Keeps the latest build, since trials of its dispatches may only confirm it."""
        self.start(candidate)
        if candidate not in self._started:
            return CandidateBuild(candidate, spec_of(candidate), self._last[candidate.identity])
        spec, pending = self._started.pop(candidate)
        try:
            self.check_coverage(candidate, spec)
            build = pending.result()
        finally:
            pending.future.cancel()
        self._last = {candidate.identity: build} if build.status is Status.OK else {}
        return CandidateBuild(candidate, spec, build)

    def _for_this_cpu(self, built: CandidateBuild) -> CandidateBuild:
        """Builds the same program and schedules with the instructions that this machine has."""
        session, candidate = self._session, built.candidate
        if not (target := session.stand_in):
            return built
        flags = [*stand_in_flags(target, session.source.flags), *candidate.flags]
        source, spec = candidate.task_list.listing.program.source, spec_of(candidate, target)
        return replace(
            built, build=session.executor.compile(source, flags, spec, self.timeout).result()
        )

    def _check_dispatches(self, built: CandidateBuild) -> Mapping[str, float]:
        """Checks the code of each dispatch that no trial of this run has, and gives their costs."""
        session, candidate = self._session, built.candidate
        configs = {search: pick.config for search, pick in candidate.picks.items()}
        due = [
            search
            for search, config in configs.items()
            if config.key not in search.checked
            and (config != DEFAULT or not (search.default_status or search.unsupported))
        ]
        seen = Inspection()
        if due and session.can_watch:
            seen = inspect(session, candidate.task_list, built.bundle, due)
        for search, outcome in seen.failed.items():
            session.record(search, configs[search], outcome, self.job)
        if seen.failed:  # What follows a wrong dispatch has been checked on nonsense.
            raise InvalidBuildError(next(iter(seen.failed.values())).reason, list(seen.failed))
        for search in seen.passed:
            search.checked.add(configs[search].key)
        self._recheck(
            {s: configs[s] for s in due if s not in seen.passed and configs[s] != DEFAULT}
        )
        if seen.crash:
            raise InvalidBuildError(seen.crash)
        for member in candidate.task_list.members:
            cost = seen.costs.get(member.entry.dispatch.signature)
            if cost and member.search and member.search.guess == configs.get(member.search):
                member.search.guess_cost = cost / (member.calls or 1)
        return seen.costs

    def _recheck(self, configs: Mapping[DispatchSearch, Config]) -> None:
        """Builds some configs alone, and checks them again if their code is another now."""
        session = self._session
        if lone := [search for search in configs if search.guess or not search.can_try]:
            raise InvalidBuildError("a dispatch could not be checked inside the program", lone)
        session.try_now(
            list(configs.items()), max(session.scope.compile_timeout, self.timeout), self.job
        )
        trials = {search: search.history.trials[config.key] for search, config in configs.items()}
        if failed := [search for search, trial in trials.items() if trial.outcome.cost is None]:
            reason = trials[failed[0]].outcome.reason
            raise InvalidBuildError(f"a stored config no longer works: {reason}", failed)

    def _bisect(
        self, candidate: Candidate, kept: list[DispatchSearch], unproven: list[DispatchSearch]
    ) -> tuple[CandidateBuild | None, list[DispatchSearch]]:
        """Bisects configs that fail together with ``kept``, for as long as the budget allows.

        Returns:
            The fullest build that passed, and the optional configs in it.
        """
        best, middle = None, len(unproven) // 2
        for half in (unproven[:middle], unproven[middle:]) if middle else ():
            if self._session.budget.slack <= 0 or self._session.interrupted:
                break
            try:
                best = self._attempt(candidate.without(set(candidate.optional) - {*kept, *half}))
                kept = [*kept, *half]
            except InvalidBuildError:
                built, kept = self._bisect(candidate, kept, half)
                best = built or best
        return best, kept


def _unproven(candidate: Candidate) -> list[DispatchSearch]:
    picks = candidate.picks.items()
    return [
        search for search, pick in picks if pick.is_guess and pick.config.key not in search.checked
    ]


def _named(candidate: Candidate, build: Build) -> list[DispatchSearch]:
    """Finds the guesses whose dispatches the compiler's errors speak of."""
    words, guessed = set(re.findall(r"[\w$.]+", build.diagnostics)), _unproven(candidate)
    named = (each.search for each in candidate.task_list.members if words & {*each.entry.names})
    return [search for search in named if search and search in guessed]
