"""The proposals of one search space for one dispatch."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import chain, islice
from random import Random
from typing import TYPE_CHECKING, Protocol

from results.records import Trial
from search_spaces.space import Config, Knobs, SearchSpace, draw, is_ordered, nearest
from tuner.search.history import History
from tuner.search.params import SearchParams

if TYPE_CHECKING:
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
    """The CPU time that all studies of this process may take."""

    def __init__(self) -> None:
        self._paid_until = -math.inf

    def spend(self, ask: Callable[[], Config | None], params: SearchParams) -> Config | None:
        """Asks, unless earlier asks have taken more than their share of the recent time."""
        now, start = time.monotonic(), time.thread_time()
        if self._paid_until > now + params.study_burst_seconds / params.study_share:
            return None
        config = ask()
        cost = (time.thread_time() - start) / params.study_share
        self._paid_until = max(self._paid_until, now) + cost
        return config


_ALLOWANCE = _Allowance()


class OptunaSampler:
    """Asks the space's study. See ``Sampler``.

    If that keeps giving known configs, or cannot keep up with the cores, it changes a few knobs of
    a leading config. Random draws are the last resort.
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
        self._waiting: dict[str, Callable[[Trial], None]] = {}

    def propose(self) -> Config | None:
        params, random = self._params, self._random
        attempts = range(params.random_attempts)
        steps = (self._step(leader) for _ in attempts if (leader := self._leader()))
        own = filter(self._is_new, chain(steps, (draw(self._space, random) for _ in attempts)))
        is_asked = not params.step_chance or random.random() >= params.step_chance
        return (_ALLOWANCE.spend(self._ask, params) if is_asked else None) or next(own, None)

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
        elif self._study and self._study.size <= 2 * self._params.study_window:
            self._study.learn(trial)
        else:
            self._study = None

    def _leader(self) -> Knobs:
        """Draws one of the best few configs. There are no knobs while none works."""
        weights = self._params.leader_weights
        leaders = list(islice(self._history.fastest(self._space.strategy), len(weights)))
        return (
            self._random.choices(leaders, weights[: len(leaders)])[0].config.knobs
            if leaders
            else {}
        )

    def _step(self, knobs: Knobs) -> Config:
        """Moves numbers to near values. Knobs that come into effect keep the space's defaults."""
        random, wish = self._random, dict(knobs)
        names = sorted(knobs.keys() & self._space.knobs.keys())
        for name in random.sample(
            names, min(random.choice(self._params.stepped_knobs), len(names))
        ):
            values = self._space.knobs[name]
            if is_ordered(values):
                at = values.index(nearest(knobs[name], values))
                values = values[max(0, at - 2) : at + 3]
            wish[name] = random.choice([each for each in values if each != knobs[name]] or values)
        return self._space.settle(wish)

    def _current_study(self) -> "SpaceStudy":
        from tuner.search.study import (
            SpaceStudy,
        )  # Optuna is slow to import, and exports never ask.

        if self._study is None or self._study.size > 2 * self._params.study_window:
            seed = self._random.getrandbits(31)
            self._study = SpaceStudy(self._space, self._window(), seed, self._params)
        return self._study

    def _window(self) -> Iterable[Trial]:
        """Picks the fastest and the latest trials."""
        half, strategy = self._params.study_window // 2, self._space.strategy
        own = (t for t in reversed(self._history.trials.values()) if t.config.strategy == strategy)
        kept = [*islice(own, half), *islice(self._history.fastest(strategy), half)]
        return {trial.config.key: trial for trial in reversed(kept)}.values()
