"""The proposals of one search space for one dispatch."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, Protocol

from results.records import Trial
from search_spaces.space import Config, Knobs, SearchSpace
from tuner.search.compile_time import CompileTimeModel
from tuner.search.history import History
from tuner.search.mutation import draw, mutations
from tuner.search.params import SearchParams

if TYPE_CHECKING:
    from tuner.search.tpe import TpeStudy


class Sampler(Protocol):
    """Proposes the configs of one search space for one dispatch."""

    def propose(self, timeout: float = math.inf) -> Config | None:
        """Gives a config that is new, or ``None`` once the space is exhausted.

        Args:
            timeout: A config that is expected to compile for longer should come last.
        """

    def tell(self, trial: Trial) -> None:
        """Takes the result of any config of the space, which the history has by then."""


IsNew = Callable[[Config], bool]
"""Tells whether a config is neither in the history nor being tried."""
SamplerFactory = Callable[[SearchSpace, History, IsNew, Random, SearchParams], Sampler]


class SeededSampler:
    """Proposes a space's best seeds, transferred configs, its other seeds, and then a sampler's.

    Attributes:
        exhausted: Whether it has failed to find any config that is new.
    """

    def __init__(
        self,
        space: SearchSpace,
        sampler: Sampler,
        borrowed: Iterable[Config],
        is_new: IsNew,
        params: SearchParams,
    ) -> None:
        self.strategy, self.settle, self.tell = space.strategy, space.settle, sampler.tell
        self.exhausted = False
        self._sampler, self._is_new = sampler, is_new
        seeds = list(space.seeds())
        seeds[params.leading_seeds : params.leading_seeds] = [
            space.settle(each.knobs) for each in borrowed if each.strategy == self.strategy
        ]
        self._seeds = deque(filter(is_new, seeds))

    @property
    def has_seeds(self) -> bool:
        return bool(self._seeds)

    def replace_seeds(self, configs: Iterable[Config]) -> None:
        """Starts from those of the configs that are this space's, if any are."""
        if own := [each for each in configs if each.strategy == self.strategy]:
            self._seeds = deque(filter(self._is_new, own))

    def propose_seed(self) -> Config | None:
        while self._seeds:
            if self._is_new(seed := self._seeds.popleft()):
                return seed
        return None

    def propose(self, timeout: float = math.inf) -> Config | None:
        config = self.propose_seed() or self._sampler.propose(timeout)
        self.exhausted = config is None
        return config


class MixedSampler:
    """Mostly mutates the best configs, and otherwise asks Optuna's TPE. See ``Sampler``."""

    def __init__(
        self,
        space: SearchSpace,
        history: History,
        is_new: IsNew,
        random: Random,
        params: SearchParams,
    ) -> None:
        self._space, self._history, self._is_new, self._random = space, history, is_new, random
        self._strategy, self._options, self._params = space.strategy, space.knobs, params
        self._model: TpeStudy | None = None
        self._numbers: dict[str, tuple[TpeStudy, int]] = {}
        self._compile_model = CompileTimeModel(self._options, self._own_trials())

    def propose(self, timeout: float = math.inf) -> Config | None:
        history, params = self._history, self._params
        parents = list(islice(history.fastest(self._strategy), len(params.parent_weights)))
        share = (
            params.tpe_chance / max(1.0, history.counts[self._strategy] / params.tpe_horizon) ** 2
        )
        if (not parents or self._random.random() < share) and (config := self._ask(timeout)):
            return config
        slow = None
        for config in filter(self._is_new, map(self._space.settle, self._wishes(parents))):
            if not self._compile_model.exceeds(config.knobs, timeout):
                return config
            slow = slow or config
        return slow

    def tell(self, trial: Trial) -> None:
        self._compile_model.learn(trial)
        if trial.config.key in self._numbers:
            model, number = self._numbers.pop(trial.config.key)
            model.tell(number, trial)
        elif self._model and self._model.size <= 2 * self._params.tpe_window:
            self._model.learn(trial)

    def _wishes(self, parents: list[Trial]) -> Iterator[Knobs]:
        """Yields ever stronger mutations, and then wishes from anywhere in the space."""
        knobs = [parent.config.knobs for parent in parents]
        yield from mutations(knobs, self._options, self._random, self._params)
        for _ in range(self._params.random_attempts):
            yield draw(self._options, self._random)

    def _ask(self, timeout: float) -> Config | None:
        from tuner.search.tpe import TpeStudy  # Optuna is slow to import, and an export never asks.

        if self._model is None or self._model.size > 2 * self._params.tpe_window:
            self._model = TpeStudy(
                self._options, self._window(), self._random.getrandbits(31), self._params
            )
        number, wish = self._model.ask()
        config = self._space.settle(wish)
        if not self._is_new(config) or self._compile_model.exceeds(config.knobs, timeout):
            self._model.tell(number, self._history.trials.get(config.key))
            return None
        self._numbers[config.key] = self._model, number
        return config

    def _own_trials(self) -> list[Trial]:
        return [t for t in self._history.trials.values() if t.config.strategy == self._strategy]

    def _window(self) -> Iterable[Trial]:
        """Picks the fastest and the latest trials."""
        half = self._params.tpe_window // 2
        kept = [*self._own_trials()[-half:], *islice(self._history.fastest(self._strategy), half)]
        return {trial.config.key: trial for trial in kept}.values()
