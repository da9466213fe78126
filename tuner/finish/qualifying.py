"""Builds entrants as a user would, and admits to the final race only those that are right."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from executors.interface import Build, Limits, Value
from search_spaces.outcome import Status
from search_spaces.space import RefusedError
from strategies.spec import build_spec
from tuner.errors import TunerError
from tuner.finish.entrant import Entrant
from tuner.finish.outputs import OutputCheck
from tuner.finish.proof import offenders
from tuner.programs import reached
from tuner.search.dispatch import DispatchSearch
from tuner.session import PendingBuild, Session

_RUN_TIMEOUT = 60.0


class UnfitError(TunerError):
    """An entrant cannot be exported. ``culprits`` are the configs at fault, if they are known."""

    def __init__(self, reason: str, culprits: Sequence[DispatchSearch] = ()) -> None:
        super().__init__(reason)
        self.culprits = culprits


@dataclass(frozen=True, eq=False)
class Built:
    """An entrant with its spec, its binary and what that computed."""

    entrant: Entrant
    spec: str
    build: Build
    outputs: Sequence[Value] = field(default=(), repr=False)


class Qualifying:
    """Builds and checks the entrants of a job, and makes no build twice.

    Attributes:
        timeout: The seconds that one build may take.
        job: The ``id`` under which it stores trials.
    """

    def __init__(self, session: Session) -> None:
        self._session, self.timeout, self.job = session, _RUN_TIMEOUT, ""
        self.outputs = OutputCheck(session.plain, session.arguments.values, session.executor)
        self._started: dict[Entrant, tuple[str, PendingBuild]] = {}
        self._passed: dict[object, Built] = {}

    def start(self, entrant: Entrant) -> None:
        """Starts an entrant's build ahead of ``qualify``, so that several can run at once."""
        if entrant not in self._started and entrant.identity not in self._passed:
            spec, listing = build_spec(entrant.assignments()), entrant.lineup.listing
            pending = self._session.build(listing, entrant.extra_flags, spec, self.timeout)
            self._started[entrant] = spec, pending

    def qualify(self, entrant: Entrant) -> Built | None:
        """Builds, proves and checks an entrant, taking back the configs that make it fail."""
        try:
            return self._attempt(entrant)
        except UnfitError as failure:
            self._session.warn(f"the tuned build ({entrant.lineup.variant.name}) failed: {failure}")
            suspects = entrant.optional
            if failure.culprits:
                rest = entrant.without(failure.culprits)
                can_go_on = rest.changed and set(failure.culprits) <= set(suspects)
                return self.qualify(rest) if can_go_on else None
            return self._salvage(entrant, [], suspects)[0]

    def prove(self, entrant: Entrant, spec: str) -> None:
        """Raises ``UnfitError`` unless each config reaches its dispatch and no other."""
        listing, tuned = entrant.lineup.listing, {e.subject.signature: e for e in entrant.changed}
        try:
            found = reached(listing, spec, self._session.executor, self.timeout)
        except TunerError as error:
            raise UnfitError(str(error)) from None
        if astray := offenders(listing, tuned, found):
            names = [each.name for each in listing.entries if each.dispatch.signature in astray]
            reason = f"the configs of {', '.join(names)} do not reach exactly their own dispatches"
            raise UnfitError(reason, [tuned[each] for each in astray])

    def check(self, built: Built, *, is_stock: bool = False) -> Built:
        """Raises ``UnfitError`` unless a build runs and all its outputs are right."""
        if built.build.status is not Status.OK:
            raise UnfitError(built.build.reason)
        session = self._session
        function, values = session.program.function, session.arguments.values
        run = session.executor.run(built.build.data, function, values, _RUN_TIMEOUT).result()
        if run.status is not Status.OK:
            raise UnfitError(run.reason)
        if difference := self.outputs.difference(run.outputs, is_stock=is_stock):
            raise UnfitError(difference)
        return replace(built, outputs=run.outputs)

    def _attempt(self, entrant: Entrant) -> Built:
        try:
            if passed := self._passed.get(entrant.identity):
                return replace(passed, entrant=entrant, spec=build_spec(entrant.assignments()))
            self.start(entrant)
        except RefusedError as error:
            raise UnfitError(str(error)) from None
        spec, pending = self._started.pop(entrant)
        try:
            self._recheck(entrant)
            self.prove(entrant, spec)
            built = Built(entrant, spec, pending.result())
        finally:
            pending.future.cancel()
        self._passed[entrant.identity] = self.check(built)
        return self._passed[entrant.identity]

    def _recheck(self, entrant: Entrant) -> None:
        """Builds each stored config again, and checks it again if its code is another now."""
        session, limits = (
            self._session,
            Limits(max(self._session.scope.compile_timeout, self.timeout)),
        )
        configs = {search: entrant.pick(search).config for search in entrant.changed}
        outcomes = {
            search: session.executor.try_config(search.task, config, limits)
            for search, config in configs.items()
            if config.key not in search.checked
        }
        for search, outcome in outcomes.items():
            trial = search.trial_of(configs[search], outcome.result(), self.job)
            session.record(search.subject, trial, outcome.result())
            search.tell(trial)
        trials = {search: search.history.trials[config.key] for search, config in configs.items()}
        if failed := [search for search, trial in trials.items() if trial.outcome.cost is None]:
            reason = trials[failed[0]].outcome.reason
            raise UnfitError(f"a stored config no longer works: {reason}", failed)

    def _salvage(
        self, entrant: Entrant, kept: list[DispatchSearch], suspects: list[DispatchSearch]
    ) -> tuple[Built | None, list[DispatchSearch]]:
        """Bisects configs that fail together with ``kept``, for as long as the budget allows.

        Returns:
            The fullest build that passed, and the optional configs in it.
        """
        best, middle = None, len(suspects) // 2
        for half in (suspects[:middle], suspects[middle:]) if middle else ():
            if self._session.budget.grace <= 0 or self._session.interrupted:
                break
            try:
                best = self._attempt(entrant.without(set(entrant.optional) - {*kept, *half}))
                kept = [*kept, *half]
            except UnfitError:
                built, kept = self._salvage(entrant, kept, half)
                best = built or best
        return best, kept
