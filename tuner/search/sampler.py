"""The proposals of one search space for one dispatch."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from random import Random
from typing import TYPE_CHECKING, Protocol

from results.records import Trial
from search_spaces.space import Config, SearchSpace, draw
from tuner.search.history import History
from tuner.search.params import SearchParams

if TYPE_CHECKING:
    from tuner.search.steps import StepSampler
    from tuner.search.study import SpaceStudy


class Sampler(Protocol):
    """Proposes the configs of one search space for one dispatch."""

    def propose(self) -> Config | None:
        """Gives a config that is new, or ``None`` once the space is exhausted."""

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
        self._space, self._borrowed, self._leading = space, borrowed, params.leading_seeds

    @cached_property
    def _seeds(self) -> deque[Config]:
        """Most spaces of an export's dispatches are never asked for any."""
        seeds = list(self._space.seeds())
        seeds[self._leading : self._leading] = [
            self.settle(each.knobs) for each in self._borrowed if each.strategy == self.strategy
        ]
        return deque(filter(self._is_new, seeds))

    @property
    def seeds(self) -> list[Config]:
        """Those that it has not proposed yet."""
        return list(self._seeds)

    def replace_seeds(self, configs: Iterable[Config]) -> None:
        """Starts from those of the configs that are this space's, if any are."""
        if own := [each for each in configs if each.strategy == self.strategy]:
            self._seeds = deque(filter(self._is_new, own))

    def propose_seed(self) -> Config | None:
        while self._seeds:
            if self._is_new(seed := self._seeds.popleft()):
                return seed
        return None

    def propose(self) -> Config | None:
        config = self.propose_seed() or self._sampler.propose()
        self.exhausted = config is None
        return config


class _Allowance:
    """The CPU time that the user's sampler may take: a share of what the driver spends waiting."""

    def __init__(self) -> None:
        self._debt = 0.0

    def earn(self, idle_seconds: float, params: SearchParams) -> None:
        self._debt = max(0.0, self._debt - params.study_share * idle_seconds)

    def spend(self, ask: Callable[[], Config | None], params: SearchParams) -> Config | None:
        """Asks, unless earlier asks have taken more than was earned."""
        if self._debt > params.study_burst_seconds:
            return None
        start = time.thread_time()
        config = ask()
        self._debt += time.thread_time() - start
        return config


ALLOWANCE = _Allowance()


class OptunaSampler:
    """Asks the space's study under the user's sampler. See ``Sampler``.

    If that keeps giving known configs, or cannot keep up with the cores, it asks a study of the
    leading configs for a step. Random draws are the last resort. Optuna is slow to import, and
    exports never ask, so both studies are made late.
    """

    def __init__(
        self,
        space: SearchSpace,
        history: History,
        is_new: IsNew,
        random: Random,
        params: SearchParams,
    ) -> None:
        self._space, self._history, self._is_new = space, history, is_new
        self._random, self._params = random, params
        self._study: SpaceStudy | None = None
        self._unlearnt: list[Trial] = []
        self._leaders: SpaceStudy | None = None
        self._led: set[str] = set()
        self._waiting: dict[str, Callable[[Trial], None]] = {}

    def propose(self) -> Config | None:
        params, random = self._params, self._random
        draws = (draw(self._space, random) for _ in range(params.random_attempts))
        own = filter(self._is_new, chain(self._steps(), draws))
        is_asked = not (chance := self._step_chance) or random.random() >= chance
        return (ALLOWANCE.spend(self._ask, params) if is_asked else None) or next(own, None)

    @property
    def _step_chance(self) -> float:
        """With few trials for its knobs, TPE proposes little better than chance does."""
        params, strategy = self._params, self._space.strategy
        best = next(self._history.fastest(strategy), None)
        enough = params.trials_for_a_knob * len(best.config.knobs) if best else 0
        is_early = params.sampler == "tpe" and self._history.counts[strategy] < enough
        return max(params.step_chance, params.early_step_chance * is_early)

    def _ask(self) -> Config | None:
        study = self._current_study()
        for _ in range(self._params.study_attempts):
            asked, config = study.ask()
            if self._is_new(config):
                self._waiting[config.key] = partial(study.tell, asked)
                return config
            study.tell(asked, None)
        return None

    def tell(self, trial: Trial) -> None:
        if tell_study := self._waiting.pop(trial.config.key, None):
            tell_study(trial)
        elif self._study and len(self._unlearnt) < self._params.study_window:
            self._unlearnt.append(trial)
        else:
            self._study = None

    def _steps(self) -> Iterator[Config]:
        """Yields none while no config works."""
        from tuner.search.study import SpaceStudy

        space, params = self._space, self._params
        if self._leaders is None or self._leaders.size > params.study_window:
            self._leaders, self._led = SpaceStudy(space, (), self._stepper, params), set()
        for trial in islice(self._history.fastest(space.strategy), len(params.leader_weights)):
            if trial.config.key not in self._led:
                self._led.add(trial.config.key)
                self._leaders.learn(trial)
        for _ in range(params.step_attempts if self._led else 0):
            if self._is_new(wish := Config(space.strategy, self._leaders.ask_relative())):
                yield space.settle(wish.knobs)

    @cached_property
    def _stepper(self) -> "StepSampler":
        from tuner.search.steps import StepSampler

        return StepSampler(self._random, self._params)

    def _current_study(self) -> "SpaceStudy":
        from tuner.search.study import SpaceStudy, chosen_sampler

        if self._study is None or self._study.size > 2 * self._params.study_window:
            sampler = chosen_sampler(self._params, self._random.getrandbits(31))
            self._study = SpaceStudy(self._space, self._window(), sampler, self._params)
            self._unlearnt.clear()
        while self._unlearnt:
            self._study.learn(self._unlearnt.pop(0))
        return self._study

    def _window(self) -> Iterable[Trial]:
        """Picks the fastest and the latest trials."""
        half, strategy = self._params.study_window // 2, self._space.strategy
        own = (t for t in reversed(self._history.trials.values()) if t.config.strategy == strategy)
        kept = [*islice(own, half), *islice(self._history.fastest(strategy), half)]
        return {trial.config.key: trial for trial in reversed(kept)}.values()
