"""The proposals of one search space for one dispatch."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from random import Random
from typing import TYPE_CHECKING

from results.records import Trial
from search_spaces.space import Config, Knobs, SearchSpace
from tuner.search.forecast import CompileForecast
from tuner.search.history import History
from tuner.search.mutation import PARENTS, draw, mutations

if TYPE_CHECKING:
    from tuner.search.model import Model

_MODEL_SHARE = 0.2
_MODEL_MEMORY = 200
"""A study is rebuilt from this many trials when it has twice as many, to keep asking cheap."""
_MODEL_HORIZON = 1000
"""After so many trials the model is asked ever less: it takes most of the driver's time."""
_MUTATION_ATTEMPTS = 48
_RANDOM_ATTEMPTS = 100
_LEADING_SEEDS = 2


class Arm:
    """Proposes seeds, then mostly mutations of its best configs, and otherwise the model's wishes.

    Args:
        borrowed: The winners of similar dispatches. They follow the space's best seeds.
        is_new: Tells whether a config is neither in the history nor being tried.

    Attributes:
        exhausted: Whether it has failed to find any config that is new.
    """

    def __init__(
        self,
        space: SearchSpace,
        history: History,
        borrowed: Iterable[Config],
        is_new: Callable[[Config], bool],
        random: Random,
    ) -> None:
        self.strategy = space.strategy
        self.exhausted = False
        self._space, self._history, self._is_new, self._random = space, history, is_new, random
        self._options = space.knobs
        self._model: Model | None = None
        self._tickets: dict[str, tuple[Model, int]] = {}
        self._forecast = CompileForecast(self._options, self._own_trials())
        seeds = list(space.seeds())
        seeds[_LEADING_SEEDS:_LEADING_SEEDS] = [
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

    def settle(self, wish: Knobs) -> Config:
        return self._space.settle(wish)

    def propose_seed(self) -> Config | None:
        while self._seeds:
            if self._is_new(seed := self._seeds.popleft()):
                return seed
        return None

    def propose(self, patience: float = math.inf) -> Config | None:
        """Gives a config that is new, or ``None`` once the space is exhausted.

        Args:
            patience: A config that is forecast to compile for longer comes last.
        """
        if seed := self.propose_seed():
            return seed
        parents = list(islice(self._history.fastest(self.strategy), PARENTS))
        share = _MODEL_SHARE / max(1.0, self._history.counts[self.strategy] / _MODEL_HORIZON) ** 2
        if (not parents or self._random.random() < share) and (config := self._ask(patience)):
            return config
        slow = None
        for config in filter(self._is_new, map(self._space.settle, self._wishes(parents))):
            if not self._forecast.exceeds(config.knobs, patience):
                return config
            slow = slow or config
        self.exhausted = slow is None
        return slow

    def tell(self, trial: Trial) -> None:
        """Takes the result of any config of this strategy."""
        self._forecast.learn(trial)
        if trial.config.key in self._tickets:
            model, ticket = self._tickets.pop(trial.config.key)
            model.tell(ticket, trial)
        elif self._model and self._model.size <= 2 * _MODEL_MEMORY:
            self._model.learn(trial)

    def _wishes(self, parents: list[Trial]) -> Iterator[Knobs]:
        """Yields ever bolder mutations, and then wishes from anywhere in the space."""
        knobs = [parent.config.knobs for parent in parents]
        yield from mutations(knobs, self._options, self._random, _MUTATION_ATTEMPTS)
        for _ in range(_RANDOM_ATTEMPTS):
            yield draw(self._options, self._random)

    def _ask(self, patience: float) -> Config | None:
        from tuner.search.model import Model  # Optuna is slow to import, and an export never asks.

        if self._model is None or self._model.size > 2 * _MODEL_MEMORY:
            self._model = Model(self._options, self._memories(), self._random.getrandbits(31))
        ticket, wish = self._model.ask()
        config = self._space.settle(wish)
        if not self._is_new(config) or self._forecast.exceeds(config.knobs, patience):
            self._model.tell(ticket, self._history.trials.get(config.key))
            return None
        self._tickets[config.key] = self._model, ticket
        return config

    def _own_trials(self) -> list[Trial]:
        return [t for t in self._history.trials.values() if t.config.strategy == self.strategy]

    def _memories(self) -> Iterable[Trial]:
        """Picks the fastest and the latest trials."""
        half = _MODEL_MEMORY // 2
        kept = [*self._own_trials()[-half:], *islice(self._history.fastest(self.strategy), half)]
        return {trial.config.key: trial for trial in kept}.values()
