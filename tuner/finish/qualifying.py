"""Builds entrants as a user would, and admits to the final race only those that are right."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from executors.interface import Build, Value
from search_spaces.outcome import Status
from search_spaces.space import RefusedError
from strategies.spec import build_spec
from tuner.errors import TunerError
from tuner.finish.entrant import Entrant
from tuner.finish.outputs import disagreement, tolerance_of
from tuner.finish.proof import offenders
from tuner.programs import reached
from tuner.search.dispatch import DispatchSearch
from tuner.session import Session

_RUN_TIMEOUT = 60.0


class UnfitError(TunerError):
    """An entrant cannot be exported. ``culprits`` are the configs at fault, if they are known."""

    def __init__(self, reason: str, culprits: Sequence[DispatchSearch] = ()) -> None:
        super().__init__(reason)
        self.culprits = culprits


@dataclass(frozen=True, eq=False)
class Built:
    """An entrant with its spec and its binary."""

    entrant: Entrant
    spec: str
    build: Build


class Qualifying:
    """Checks entrants against the first that ran, which should be a stock build if one is right.

    Args:
        timeout: The seconds that one build may take.
    """

    def __init__(self, session: Session, timeout: float) -> None:
        self._session, self._timeout = session, timeout
        self._tolerance = tolerance_of(session.plain)
        self._witness: Sequence[Value] | None = None
        self._started: dict[Entrant, tuple[str, Future[Build]]] = {}

    def start(self, entrant: Entrant) -> None:
        """Starts an entrant's build ahead of ``qualify``, so that several can run at once."""
        if entrant not in self._started:
            spec = build_spec(entrant.assignments())
            self._started[entrant] = spec, self._session.build(entrant.flags, spec, self._timeout)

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
            found = reached(listing, spec, self._session.executor, self._timeout)
        except TunerError as error:
            raise UnfitError(str(error)) from None
        if astray := offenders(listing, tuned, found):
            names = [each.name for each in listing.entries if each.dispatch.signature in astray]
            reason = f"the configs of {', '.join(names)} do not reach exactly their own dispatches"
            raise UnfitError(reason, [tuned[each] for each in astray])

    def check(self, build: Build) -> None:
        """Raises ``UnfitError`` unless a build runs and agrees with the witness."""
        if build.status is not Status.OK:
            raise UnfitError(build.reason)
        session = self._session
        function, values = session.program.function, session.arguments.values
        run = session.executor.run(build.data, function, values, _RUN_TIMEOUT).result()
        if run.status is not Status.OK:
            raise UnfitError(run.reason)
        if self._witness is None:
            self._witness = run.outputs
        elif difference := disagreement(self._witness, run.outputs, self._tolerance):
            raise UnfitError(difference)

    def _attempt(self, entrant: Entrant) -> Built:
        try:
            self.start(entrant)
        except RefusedError as error:
            raise UnfitError(str(error)) from None
        spec, building = self._started.pop(entrant)
        try:
            self.prove(entrant, spec)
            build = building.result()
        finally:
            building.cancel()
        self.check(build)
        return Built(entrant, spec, build)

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
