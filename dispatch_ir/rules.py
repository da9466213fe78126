"""The one kit for rewrites, of a program's graph and of a dispatch's loop nest alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

from dispatch_ir.problem import RefusedError


class Rewritable(Protocol):
    """A graph, whose parts are nodes, or a nest, whose parts are expressions."""

    @property
    def parts(self) -> Sequence[Any]: ...

    def substituted(self, changes: Mapping[Any, Any]) -> Self: ...

    def label(self, part: Any) -> str: ...


Whole = TypeVar("Whole", bound=Rewritable)
Match = TypeVar("Match")
Pattern = Callable[[Any], Iterable[tuple[Any, Match]]]


@dataclass(frozen=True)
class Rule(Generic[Match]):
    """This pattern, under this condition, becomes that.

    The condition and the replacement get a match and the job, which has ``target`` and
    ``strict_fp``. Either declines by raising ``RefusedError``, as ``require`` does.

    Attributes:
        pattern: Yields the parts that it is about, each with a match: what it found there.
        replacement: Gives a part that means the same, or ``Alternatives``. By default, the match
            is that part.
        rounds: Whether floats may round differently after it, which ``--strict-fp`` forbids.
        repeats: Whether it runs again, until it changes nothing.
        pays: Whether it is worth telling a user about who has not asked for rewrites.
        can_lose: Whether leaving a part as it is is an alternative.
        approximates: Whether it changes what a part means, so that only samples can check it.
    """

    name: str
    pattern: Pattern[Match]
    replacement: Callable[[Match, Any], Any] = lambda found, _: found
    condition: Callable[[Match, Any], None] = lambda found, _: None
    rounds: bool = False
    repeats: bool = False
    pays: bool = False
    can_lose: bool = False
    approximates: bool = False


@dataclass(frozen=True)
class Alternatives:
    """Replacements among which the search chooses, by name, the guess first.

    Attributes:
        options: Each makes its replacement. ``None`` leaves the part as it is.
        site: What parts have in common that get the same option. By default, their sizes.
        facts: What else the search needs to know.
    """

    options: Mapping[str, Callable[[], Any] | None]
    site: str = ""
    facts: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerChoice:
    """Which of a rule's alternatives the layers of one site have.

    Attributes:
        is_measured: Whether it has been compared with the others, inside its model.
    """

    rule: str
    site: str
    option: str
    options: tuple[str, ...]
    layers: tuple[str, ...] = ()
    is_measured: bool = False
    facts: Mapping[str, Sequence[float]] = field(default_factory=dict, compare=False)

    @property
    def key(self) -> tuple[str, str]:
        return self.rule, self.site


def each(match: Callable[[Any], Match | None]) -> Pattern[Match]:
    """Gives the pattern that looks at one part at a time."""
    return lambda whole: ((part, found) for part in whole.parts if (found := match(part)))


def require(holds: object, reason: str) -> None:
    """Declines a match, unless something holds."""
    if not holds:
        raise RefusedError(reason)


@dataclass(frozen=True)
class Decline:
    """Why a rule left a match as it was."""

    rule: str
    where: str
    reason: str


@dataclass
class Report:
    """What some rules did.

    Attributes:
        applied: How many parts each rule replaced.
        failures: For each rule of which a replacement was taken back, the reason.
        choices: By rule and site.
    """

    applied: Counter[str] = field(default_factory=Counter)
    declined: list[Decline] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    choices: dict[tuple[str, str], LayerChoice] = field(default_factory=dict)


def _or_not(new: object) -> Alternatives:
    return Alternatives({"on": lambda: new, "off": None})


def _guess(rule: str, offer: Alternatives, old: object, whole: object) -> str:
    return next(iter(offer.options))


def rewrite(
    whole: Whole,
    rules: Iterable[Rule[Any]],
    job: Any,
    report: Report | None = None,
    check: Callable[[Any, Any, Whole], str | None] = lambda old, new, whole: None,
    choose: Callable[[str, Alternatives, Any, Whole], str] = _guess,
) -> Whole:
    """Runs rules in order. A replacement in which ``check`` finds a fault is left out."""
    report = report or Report()
    for rule in rules:
        while True:
            changes = {}
            for old, found in rule.pattern(whole):
                try:
                    require(not (rule.rounds and job.strict_fp), "--strict-fp forbids it")
                    rule.condition(found, job)
                    new = rule.replacement(found, job)
                    if rule.can_lose and new is not old:
                        new = _or_not(new)
                    if isinstance(new, Alternatives):
                        option = choose(rule.name, new, old, whole)
                        if (make := new.options[option]) is None:
                            raise RefusedError(f"of its alternatives, '{option}' is chosen")
                        new = make()
                except RefusedError as reason:
                    report.declined.append(Decline(rule.name, whole.label(old), str(reason)))
                    continue
                if new is old or old in changes:
                    continue
                if fault := None if rule.approximates else check(old, new, whole):
                    report.failures.setdefault(rule.name, fault)
                else:
                    changes[old] = new
                    report.applied[rule.name] += 1
            whole = whole.substituted(changes) if changes else whole
            if not (changes and rule.repeats):
                break
    return whole
