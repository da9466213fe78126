"""The tuner's way to propose configs, and the others that it is measured against."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random
from typing import Protocol

from benchmarks.samplers.forest import Forest
from results.records import Trial
from search_spaces.space import Config, Knobs, SearchSpace
from tuner.search.arm import Arm
from tuner.search.history import History, cost_of
from tuner.search.model import Model
from tuner.search.mutation import PARENTS, draw, mutations

_CANDIDATES = 48


class Sampler(Protocol):
    """Proposes configs that are not in the history, to which its caller adds each trial."""

    def propose(self) -> Config | None: ...

    def tell(self, trial: Trial) -> None: ...


Contender = Callable[[SearchSpace, History, Sequence[Sequence[Trial]], Random], Sampler]
"""Also takes the stored trials of other dispatches, a list for each."""


class _Random:
    def __init__(
        self, space: SearchSpace, history: History, _: Sequence[Sequence[Trial]], random: Random
    ) -> None:
        self._space, self._history, self._random = space, history, random

    def propose(self) -> Config | None:
        configs = map(self._space.settle, islice(self._wishes(), 10 * _CANDIDATES))
        return next((each for each in configs if each not in self._history), None)

    def tell(self, trial: Trial) -> None:
        """The history is all that it needs."""

    def _wishes(self) -> Iterator[Knobs]:
        while True:
            yield draw(self._space.knobs, self._random)


class _Mutation(_Random):
    def _wishes(self) -> Iterator[Knobs]:
        parents = [each.config.knobs for each in islice(self._history.fastest(), PARENTS)]
        yield from mutations(parents, self._space.knobs, self._random, 2 * _CANDIDATES)
        yield from super()._wishes()


class _Tpe(_Random):
    def _wishes(self) -> Iterator[Knobs]:
        seed = self._random.getrandbits(31)
        yield Model(self._space.knobs, self._history.trials.values(), seed).ask()[1]
        yield from super()._wishes()


class _RankedMutation(_Mutation):
    """Draws many mutations, and takes them in the order of a cost model's predictions."""

    def __init__(
        self,
        space: SearchSpace,
        history: History,
        others: Sequence[Sequence[Trial]],
        random: Random,
    ) -> None:
        super().__init__(space, history, others, random)
        self._others = others

    def _wishes(self) -> Iterator[Knobs]:
        wishes = super()._wishes()
        forest = Forest(self._space.knobs, [*self._history.trials.values()], self._others)
        yield from forest.ranked(list(islice(wishes, _CANDIDATES)))
        yield from wishes


def _arm(
    space: SearchSpace, history: History, others: Sequence[Sequence[Trial]], random: Random
) -> Arm:
    """Takes from the store what the tuner does: the other dispatches' winners."""
    winners = [min(trials, key=cost_of).config for trials in others]
    return Arm(space, history, winners, lambda config: config not in history, random)


CONTENDERS: dict[str, Contender] = {
    "random": _Random,
    "tpe": _Tpe,
    "mutation": _Mutation,
    "forest": lambda space, history, _, random: _RankedMutation(space, history, [], random),
    "forest+store": _RankedMutation,
    "tuner": lambda space, history, _, random: _arm(space, history, [], random),
    "tuner+store": _arm,
}
