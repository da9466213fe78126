"""One way to build the whole program: a variant, its configs and perhaps further flags."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatch_ir.target import Target
from executors.outcome import Status
from results.units import format_cost
from search_spaces.space import DEFAULT
from strategies.spec.linking import Assignment
from tuner.errors import TunerError
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList
from tuner.selection.winners import Pick


class InvalidBuildError(TunerError):
    """A candidate cannot be exported. ``at_fault`` are the configs at fault, if they are known."""

    def __init__(self, reason: str, at_fault: Sequence[DispatchSearch] = ()) -> None:
        super().__init__(reason)
        self.at_fault = at_fault


@dataclass(frozen=True, eq=False)
class Candidate:
    """A candidate for the export.

    Attributes:
        picks: A dispatch that has none keeps IREE's choice.
        extra_flags: Flags that leave the variant's dispatches as they are.
    """

    task_list: TaskList
    picks: Mapping[DispatchSearch, Pick] = field(default_factory=dict)
    extra_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        """The program-level flags that the tuner chose."""
        return (*self.task_list.variant.flags, *self.extra_flags)

    @property
    def identity(self) -> object:
        """What is equal for candidates that build the same module."""
        configs = frozenset((search, self.picks[search].config.key) for search in self.changed)
        return self.task_list.variant.name, self.extra_flags, configs

    @property
    def changed(self) -> list[DispatchSearch]:
        """The dispatches that the spec lowers."""
        return [search for search, pick in self.picks.items() if pick.config != DEFAULT]

    @property
    def optional(self) -> list[DispatchSearch]:
        """Those of the changed dispatches that could go back to IREE's choice."""
        return [search for search in self.changed if not search.needs_config]

    @property
    def wrong_signatures(self) -> set[str]:
        """The dispatches for which it keeps a choice that is known to give a wrong result."""
        return {
            search.subject.signature
            for _, search in self.task_list.searches()
            if search.default_status is Status.WRONG_RESULT and self.pick(search).config == DEFAULT
        }

    def pick(self, search: DispatchSearch) -> Pick:
        return self.picks.get(search) or Pick.default(search)

    def without(self, searches: Collection[DispatchSearch]) -> "Candidate":
        """Takes some configs back."""
        kept = {search: pick for search, pick in self.picks.items() if search not in searches}
        return replace(self, picks=kept)

    def assignments(self, target: Target | None = None) -> list[Assignment]:
        """Pairs each config with its dispatch as the program has it, perhaps on a stand-in."""
        found = []
        for member in self.task_list.members:
            if member.search and (pick := self.pick(member.search)).config != DEFAULT:
                problem = replace(member.search.task.problem, dispatch=member.entry.dispatch)
                problem = replace(problem, target=target or problem.target)
                description = member.search.subject.summary.description
                note = spec_note(description, pick, problem.target.measure)
                found.append(Assignment(member.entry.site, problem, pick.config, note))
        return found


def spec_note(description: str, pick: Pick, measure: str) -> str:
    """Words the comment above a dispatch's sequence."""
    if pick.is_guess:
        return f"{description}: a first guess"
    default = format_cost(pick.default_cost, measure)
    other = f", where IREE's choice takes {default}" if pick.default_cost else ""
    return f"{description}: {format_cost(pick.cost, measure)}{other}"
