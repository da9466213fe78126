"""What is searched: a problem, the configs that solve it, and the space that they come from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from search_spaces.dispatch import Dispatch, Size, Symbol
from search_spaces.target import Target

Knob = bool | int | str
Knobs = Mapping[str, Knob]


@dataclass(frozen=True)
class Config:
    """A strategy's name and its knob values. This, not a script, is what is stored."""

    strategy: str
    knobs: Knobs

    @property
    def key(self) -> str:
        """A text that is the same for equal configs."""
        knobs = " ".join(f"{name}={value}" for name, value in sorted(self.knobs.items()))
        return f"{self.strategy} {knobs}".strip()


DEFAULT = Config("default", {})
"""IREE's own choice: no script at all."""


@dataclass(frozen=True)
class Problem:
    """One dispatch to lower for one target.

    Attributes:
        scalars: The value of each of the dispatch's symbols in the run that is tuned for. They
            guide the search only: a config must be right for all values.
        strict_fp: Whether float sums must keep their order.
    """

    dispatch: Dispatch
    scalars: tuple[int | float, ...]
    target: Target
    strict_fp: bool = False

    def size(self, size: Size) -> int:
        """Gives a size as it is in the run that is tuned for."""
        return int(self.scalars[size.position]) if isinstance(size, Symbol) else size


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


class RefusedError(Exception):
    """A strategy cannot lower this dispatch with this config. The message says why."""
