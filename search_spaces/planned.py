"""The base of spaces whose configs come to a plan for a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from search_spaces.knobs import Choices
from search_spaces.nests.levels import TAILS
from search_spaces.nests.lowering import lower
from search_spaces.nests.nest import Loop, Nest
from search_spaces.nests.quantizing import quantized_quickly
from search_spaces.nests.rescaling import rescaled_quickly
from search_spaces.nests.rewrites import coalesced, widened
from search_spaces.nests.sizes import is_stream
from search_spaces.space import Config, Knob, Knobs, Problem, RefusedError, SearchSpace, distinct

P = TypeVar("P")

PREFETCHES = (0, 256, 1024, 4096)


class PlannedSpace(ABC, Generic[P]):
    """A space for a dispatch's loop nest. Making one raises ``RefusedError`` if it does not fit."""

    strategy: str
    knobs: Mapping[str, Sequence[Knob]]

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        nest = rescaled_quickly(coalesced(lower(problem.dispatch)))
        if problem.target.vector_bytes:
            nest = quantized_quickly(nest)
        self.nest: Nest = nest if problem.strict_fp else widened(nest)

    @abstractmethod
    def choose(self, choices: Choices) -> P:
        """Picks every knob among its legal values, and gives what they come to."""

    @abstractmethod
    def guesses(self) -> Iterable[Knobs]:
        """Gives wishes that are likely to be good, the most promising first."""

    def plan(self, knobs: Knobs) -> P:
        """Gives the plan for a config."""
        return self.choose(Choices(knobs))

    def settle(self, wish: Knobs) -> Config:
        """Gives the legal config nearest to a wish."""
        choices = Choices(wish)
        self.choose(choices)
        return Config(self.strategy, choices.made)

    def seeds(self) -> list[Config]:
        """Settles the guesses."""
        return distinct(map(self.settle, self.guesses()))

    def pick_prefetch(self, choices: Choices) -> int:
        """Chooses how many bytes ahead large operands are fetched, if there are any."""
        streams = any(is_stream(self.problem.target, read.buffer) for read in self.nest.reads)
        return choices.pick("prefetch", PREFETCHES) if streams else 0

    def pick_tail(
        self, choices: Choices, name: str, loop: Loop, lanes: int, tile: int, *, revisit: bool
    ) -> str:
        """Chooses among the tails that a loop can have. ``revisit`` lets tiles overlap."""
        extent = loop.extent.constant
        if tile == 1 or (extent is not None and extent % tile == 0):
            return "peel"
        legal = {
            "peel": True,
            "pad": revisit and (extent or 0) > tile,
            "mask": lanes == 1 or self.problem.target.has_masks,
            "scalar": lanes > 1,
        }
        return choices.pick(name, [tail for tail in TAILS if legal[tail]])


def if_it_fits(space: Callable[[Problem], SearchSpace]) -> Callable[[Problem], SearchSpace | None]:
    """Gives a factory that answers None where the space refuses a problem."""

    def make(problem: Problem) -> SearchSpace | None:
        try:
            return space(problem)
        except RefusedError:
            return None

    return make


def up_to(options: Sequence[int], most: int) -> list[int]:
    """Keeps the options that do not exceed a limit, and always the first."""
    return [options[0], *(option for option in options[1:] if option <= most)]
