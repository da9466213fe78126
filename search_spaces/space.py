"""Configs, the spaces that they come from, and how knob values are chosen."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from propcache.api import cached_property

Knob = bool | int | str
Knobs = Mapping[str, Knob]

K = TypeVar("K", bound=Knob)


@dataclass(frozen=True)
class Config:
    """A strategy's name and its knob values. This, not a script, is what is stored."""

    strategy: str
    knobs: Knobs

    @cached_property
    def key(self) -> str:
        """A text that is the same for equal configs."""
        knobs = " ".join([f"{name}={self.knobs[name]}" for name in sorted(self.knobs)])
        return f"{self.strategy} {knobs}".strip()


DEFAULT = Config("default", {})
"""IREE's own choice: no script at all."""


class SearchSpace(Protocol):
    """The legal configs of one strategy for one problem."""

    @property
    def strategy(self) -> str:
        """The name of the strategy that reads these configs."""

    @property
    def knobs(self) -> Mapping[str, Sequence[Knob]]:
        """Every value that each knob may take, with numbers in rising order."""

    def settle(self, wish: Knobs) -> Config:
        """Gives the legal config nearest to a wish.

        The wish may be partial, contradictory or made for another shape. Knobs without effect are
        left out, so that equal code has equal configs. Settling a settled config changes nothing.
        """

    def seeds(self) -> Sequence[Config]:
        """Gives a few analytic guesses, the most promising first."""


def distinct(configs: Iterable[Config]) -> list[Config]:
    """Drops the repeats."""
    return list({config.key: config for config in configs}.values())


def draw(space: SearchSpace, random: Random, fixed: Knobs | None = None) -> Config:
    """Picks every knob at random that is not fixed."""
    drawn = {name: random.choice(values) for name, values in space.knobs.items()}
    return space.settle({**drawn, **(fixed or {})})


def is_ordered(values: Sequence[Knob]) -> bool:
    """Tells numbers, whose neighbours behave alike, from names and switches."""
    return all(type(value) is int for value in values)


class Choices:
    """Settles a wish knob by knob, each among the options that the earlier ones leave."""

    def __init__(self, wish: Knobs) -> None:
        self._wish = wish
        self.made: dict[str, Knob] = {}

    def pick(self, name: str, options: Sequence[K], default: K | None = None) -> K:
        """Takes the option nearest to the wish, else to ``default``, else the first."""
        choice = nearest(self._wish.get(name, default), options)
        self.made[name] = choice
        return choice

    def pick_fitting(
        self, name: str, options: Sequence[K], fits: Callable[[K], bool], default: K | None = None
    ) -> K | None:
        """Picks among the options that fit, if any do, and tests as few of them as it can."""
        wanted, left = self._wish.get(name, default), list(options)
        while left:
            if fits(choice := nearest(wanted, left)):
                self.made[name] = choice
                return choice
            left.remove(choice)
        return None

    @contextmanager
    def within(self, prefix: str, defaults: Knobs) -> Iterator["Choices"]:
        """Gives the choices of a part, whose knobs have a prefix here."""
        part = Choices(_Part(self._wish, prefix, defaults))
        yield part
        self.made |= {prefix + name: value for name, value in part.made.items()}


@dataclass(frozen=True)
class _Part(Mapping[str, Knob]):
    """Reads a wish only where it is asked, since Optuna suggests a knob when it is read."""

    whole: Knobs
    prefix: str
    defaults: Knobs

    def __getitem__(self, name: str) -> Knob:
        wanted = self.whole.get(self.prefix + name)
        return self.defaults[name] if wanted is None else wanted

    def __iter__(self) -> Iterator[str]:
        own = (x.removeprefix(self.prefix) for x in self.whole if x.startswith(self.prefix))
        return iter({*self.defaults, *own})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def nearest(wanted: Knob | None, options: Sequence[K]) -> K:
    """Finds a value among options: numbers by their ratio, anything else by equality."""
    if wanted in options:
        return options[options.index(wanted)]
    if type(wanted) is int and is_ordered(options):
        goal = math.log1p(max(wanted, 0))
        return min(options, key=lambda option: abs(math.log1p(int(option)) - goal))
    return options[0]
