"""Builds candidates as a user would, and admits to the final race only those that are right."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatch_ir.problem import RefusedError
from dispatch_ir.sample import Value
from executors.base import Build, Limits
from executors.bundle import Bundle
from executors.outcome import Status
from strategies.spec.writer import build_spec
from tuner.errors import TunerError
from tuner.frontend.listing import Listing, applied_signatures
from tuner.options.calls import CallOptions
from tuner.records import DispatchCheck
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList
from tuner.selection.candidate import Candidate
from tuner.selection.outputs import OutputCheck
from tuner.session import PendingBuild, Session

_RUN_TIMEOUT = 60.0


class InvalidBuildError(TunerError):
    """A candidate cannot be exported. ``at_fault`` are the configs at fault, if they are known."""

    def __init__(self, reason: str, at_fault: Sequence[DispatchSearch] = ()) -> None:
        super().__init__(reason)
        self.at_fault = at_fault


@dataclass(frozen=True, eq=False)
class CandidateBuild:
    """A candidate with its spec, its binary and what that computed in each call."""

    candidate: Candidate
    spec: str
    build: Build
    outputs: Sequence[Sequence[Value]] = field(default=(), repr=False)

    @property
    def bundle(self) -> Bundle:
        return self.candidate.task_list.listing.program.bundle(self.build.data)


class Validation:
    """Builds and checks the candidates of a job, and makes no build twice.

    Attributes:
        timeout: The seconds that one build may take.
        job: The ``id`` under which it stores trials.
        wrong_rewrites: The rewritten variants whose build has failed.
    """

    def __init__(self, session: Session) -> None:
        self._session, self.timeout, self.job = session, _RUN_TIMEOUT, ""
        self._calls = session.arguments if session.program.calls[1:] else session.arguments[:1]
        self._checks = [OutputCheck(session.plain, each, session.executor) for each in self._calls]
        self._started: dict[Candidate, tuple[str, PendingBuild]] = {}
        self.wrong_rewrites: set[TaskList] = set()
        self._passed: dict[object, CandidateBuild] = {}

    def start(self, candidate: Candidate) -> None:
        """Starts a candidate's build ahead of ``validate``, so that several can run at once."""
        if candidate not in self._started and candidate.identity not in self._passed:
            spec, listing = build_spec(candidate.assignments()), candidate.task_list.listing
            pending = self._session.build(listing, candidate.extra_flags, spec, self.timeout)
            self._started[candidate] = spec, pending

    def validate(self, candidate: Candidate) -> CandidateBuild | None:
        """Builds, proves and checks a candidate, taking back the configs that make it fail."""
        try:
            return self._attempt(candidate)
        except InvalidBuildError as failure:
            self._session.warn(
                f"the tuned build ({candidate.task_list.variant.name}) failed: {failure}"
            )
            if candidate.task_list.variant.recipe and not failure.at_fault:
                self.wrong_rewrites.add(candidate.task_list)  # Each config was checked alone.
                return None
            unproven = candidate.optional
            if failure.at_fault:
                rest = candidate.without(failure.at_fault)
                can_go_on = rest.changed and set(failure.at_fault) <= set(unproven)
                return self.validate(rest) if can_go_on else None
            return self._bisect(candidate, [], unproven)[0]

    def check_coverage(self, candidate: Candidate, spec: str) -> None:
        """Raises ``InvalidBuildError`` unless each config reaches its dispatch and no other."""
        listing, tuned = (
            candidate.task_list.listing,
            {e.subject.signature: e for e in candidate.changed},
        )
        try:
            found = applied_signatures(listing, spec, self._session.executor, self.timeout)
        except TunerError as error:
            raise InvalidBuildError(str(error)) from None
        if stray := mismatched(listing, tuned, found):
            names = [each.name for each in listing.entries if each.dispatch.signature in stray]
            reason = f"the configs of {', '.join(names)} do not reach exactly their own dispatches"
            raise InvalidBuildError(reason, [tuned[each] for each in stray])

    def check(self, built: CandidateBuild, *, is_stock: bool = False) -> CandidateBuild:
        """Raises ``InvalidBuildError`` unless a build runs and all its outputs are right."""
        if built.build.status is not Status.OK:
            raise InvalidBuildError(built.build.reason)
        executor, outputs = self._session.executor, []
        runs = [
            executor.run(built.bundle, e.call.function, e.values, _RUN_TIMEOUT) for e in self._calls
        ]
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
        try:
            if passed := self._passed.get(candidate.identity):
                return replace(
                    passed, candidate=candidate, spec=build_spec(candidate.assignments())
                )
            self.start(candidate)
        except RefusedError as error:
            raise InvalidBuildError(str(error)) from None
        spec, pending = self._started.pop(candidate)
        try:
            self._recheck(candidate)
            self.check_coverage(candidate, spec)
            built = CandidateBuild(candidate, spec, pending.result())
        finally:
            pending.future.cancel()
        self._passed[candidate.identity] = self.check(built)
        return self._passed[candidate.identity]

    def _recheck(self, candidate: Candidate) -> None:
        """Builds each stored config again, and checks it again if its code is another now."""
        session, limits = (
            self._session,
            Limits(max(self._session.scope.compile_timeout, self.timeout)),
        )
        configs = {search: candidate.pick(search).config for search in candidate.changed}
        outcomes = {
            search: session.executor.try_config(search.task, config, limits)
            for search, config in configs.items()
            if config.key not in search.checked
        }
        for search, outcome in outcomes.items():
            session.record(search, configs[search], outcome.result(), self.job)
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


def spec_coverage(
    listing: Listing, tuned: Collection[str], reached: Mapping[str, str]
) -> dict[str, DispatchCheck]:
    """Judges each of a listing's dispatches, by signature.

    Args:
        tuned: The signatures for which the spec has a config.
        reached: What ``tuner.programs.reached`` found.
    """
    checks = {}
    for entry in listing.entries:
        signature = entry.dispatch.signature
        received = {reached.get(name) for name in entry.names}
        if received - {signature, None} or (signature in received and signature not in tuned):
            checks[signature] = DispatchCheck(entry.name, "misapplied")
        elif signature not in tuned:
            checks[signature] = DispatchCheck(entry.name, "default")
        else:
            checks[signature] = DispatchCheck(
                entry.name, "ignored" if None in received else "applies"
            )
    return checks


def mismatched(listing: Listing, tuned: Collection[str], reached: Mapping[str, str]) -> set[str]:
    """Finds the signatures whose config misses its dispatch, or lands on another."""
    checks = spec_coverage(listing, tuned, reached)
    missed = {each for each in tuned if each not in checks or checks[each].status != "applies"}
    owners = {name: reading.dispatch.signature for name, (_, reading) in listing.functions.items()}
    return missed | {each for name, each in reached.items() if owners.get(name, each) != each}
