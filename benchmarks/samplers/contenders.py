"""The tuner's way to propose configs, and the others that it is measured against."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from benchmarks.samplers.forest import Forest
from results.records import Trial
from search_spaces.space import Config, Knobs, SearchSpace
from tuner.search.history import History, cost_of
from tuner.search.mutation import draw, mutations
from tuner.search.params import DEFAULT_PARAMS
from tuner.search.sampler import MixedSampler, Sampler, SeededSampler
from tuner.search.tpe import TpeStudy

_CANDIDATES = 48


Contender = Callable[[SearchSpace, History, Sequence[Sequence[Trial]], Random], Sampler]
"""Also takes the stored trials of other dispatches, a list for each."""


class _Random:
    def __init__(
        self, space: SearchSpace, history: History, _: Sequence[Sequence[Trial]], random: Random
    ) -> None:
        self._space, self._history, self._random = space, history, random

    def propose(self, timeout: float = math.inf) -> Config | None:
        configs = map(self._space.settle, islice(self._wishes(), 10 * _CANDIDATES))
        return next((each for each in configs if each not in self._history), None)

    def tell(self, trial: Trial) -> None:
        """The history is all that it needs."""

    def _wishes(self) -> Iterator[Knobs]:
        while True:
            yield draw(self._space.knobs, self._random)


class _Mutation(_Random):
    def _wishes(self) -> Iterator[Knobs]:
        parents = [each.config.knobs for each in self._history.fastest()]
        yield from mutations(
            parents,
            self._space.knobs,
            self._random,
            replace(DEFAULT_PARAMS, mutation_attempts=2 * _CANDIDATES),
        )
        yield from super()._wishes()


class _Tpe(_Random):
    def _wishes(self) -> Iterator[Knobs]:
        seed = self._random.getrandbits(31)
        yield TpeStudy(
            self._space.knobs, self._history.trials.values(), seed, DEFAULT_PARAMS
        ).ask()[1]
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


def _sampler(
    space: SearchSpace, history: History, others: Sequence[Sequence[Trial]], random: Random
) -> Sampler:
    """Takes from the store what the tuner does: the other dispatches' winners."""
    winners = [min(trials, key=cost_of).config for trials in others]

    def is_new(config: Config) -> bool:
        return config not in history

    sampler = MixedSampler(space, history, is_new, random, DEFAULT_PARAMS)
    return SeededSampler(space, sampler, winners, is_new, DEFAULT_PARAMS)


CONTENDERS: dict[str, Contender] = {
    "random": _Random,
    "tpe": _Tpe,
    "mutation": _Mutation,
    "forest": lambda space, history, _, random: _RankedMutation(space, history, [], random),
    "forest+store": _RankedMutation,
    "tuner": lambda space, history, _, random: _sampler(space, history, [], random),
    "tuner+store": _sampler,
}
