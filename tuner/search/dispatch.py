"""The search for one distinct dispatch, which every variant that has it shares."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from random import Random

from executors.base import Limits, Task
from executors.outcome import Status
from results.records import Subject, Trial
from search_spaces.kernel import SMALL_TILES
from search_spaces.pipeline import cheap_configs
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config
from strategies.registry import generator_digest
from tuner.search.params import DEFAULT_PARAMS, SearchParams
from tuner.search.sampler import OptunaSampler, SamplerFactory, SeededSampler
from tuner.search.subject import Search


class DispatchSearch(Search):
    """Its default is IREE's choice, and it knows which configs are quick to compile.

    Args:
        in_stock: Whether a stock build has this dispatch. If none does, IREE's choice is just
            another candidate, and is not waited for as long.

    Attributes:
        is_rewritten: Whether only rewrites form it. IREE's choice is then the last resort.
        guess: The config that a build takes with no trial. A trial that works replaces it.
        guess_cost: Of one call under that config, inside the program.
        least_cost: What the roofline allows.
    """

    task: Task

    def __init__(
        self,
        task: Task,
        subject: Subject,
        stored: Iterable[Trial],
        borrowed: Sequence[Config],
        compile_timeout: float,
        random: Random,
        in_stock: bool = True,
        params: SearchParams = DEFAULT_PARAMS,
        sampler: SamplerFactory = OptunaSampler,
    ) -> None:
        spaces, generator = spaces_for(task.problem), generator_digest()
        super().__init__(
            task,
            spaces,
            generator,
            subject,
            stored,
            borrowed,
            compile_timeout,
            random,
            params,
            sampler,
        )
        self.is_rewritten, self._in_stock = False, in_stock
        self.guess: Config | None = None
        self.guess_cost: float | None = None
        self.least_cost: float | None = None
        self._heed_default()

    @property
    def room(self) -> float:
        """The share of its cost that the roofline leaves to be gained."""
        cost = self.cost
        return 1 - min(self.least_cost / cost, 1) if self.least_cost and cost else 1.0

    @property
    def is_at_roofline(self) -> bool:
        """A dispatch of a small program gets its best seeds in any case."""
        is_known = self.guess or self.configs_tried >= self.params.most_guesses
        is_near = self.room < self.params.least_room
        return self.params.ends_at_roofline and bool(is_known) and is_near

    @property
    def can_try(self) -> bool:
        """Whether its dispatch has been isolated, as trials need."""
        return bool(self.task.module)

    @property
    def is_open(self) -> bool:
        return self.can_try and super().is_open and not self.is_at_roofline

    @property
    def has_working_config(self) -> bool:
        return bool(self.guess) or super().has_working_config

    @property
    def cost(self) -> float | None:
        return self.guess_cost if self.guess else super().cost

    def take_guess(self) -> None:
        """Takes an earlier generator's winner, a similar dispatch's or a seed, if it needs one."""
        is_decided = self.history.confirmed or self.configs_tried >= self.params.most_guesses
        if is_decided or self.has_working_config or self.unsupported:
            return
        samplers = {sampler.strategy: sampler for sampler in self._samplers}
        wishes = (
            each for each in (*self._outdated(1), *self.borrowed) if each.strategy in samplers
        )
        fitted = (samplers[each.strategy].settle(each.knobs) for each in wishes)
        seeds = (seed for sampler in self._samplers for seed in sampler.seeds)
        self.guess, self.guess_cost = next(filter(self._is_new, chain(fitted, seeds)), None), None

    def propose_guess(self) -> Config | None:
        """Gives the guess, since only its own trial tells how it compares with other configs."""
        return self._start(self.guess) if self.guess and self._is_new(self.guess) else None

    def propose_first(self) -> Config | None:
        """One that has been measured inside the program can wait for its turn."""
        if not self.can_try or (self.guess and self.guess_cost):
            return None
        return self.propose_guess() or super().propose_first()

    def propose_baseline(self) -> Config | None:
        """Gives IREE's own choice and, if that fails, quick-compiling configs until one works."""
        if not self.can_try:
            return None
        if self._is_new(DEFAULT):
            is_needless = self.is_rewritten and (self.is_running or self.has_working_config)
            return None if is_needless else self._start(DEFAULT)
        if not self.needs_config or self.cost or self.default_status is Status.WRONG_RESULT:
            return None
        return self._start(next(filter(self._is_new, cheap_configs(self.task.problem)), None))

    def propose_quick(self) -> Config | None:
        """Gives a config that is likely to compile quickly, until all such have been tried."""
        return (
            None if self.unsupported else self._start(next(filter(self._is_new, self._quick), None))
        )

    @cached_property
    def _quick(self) -> list[Config]:
        cheap = cheap_configs(self.task.problem)
        covered = {each.strategy for each in cheap}
        kernels = [sampler for sampler in self._samplers if sampler.strategy not in covered][:1]
        return [each.settle(wish) for each in kernels for wish in SMALL_TILES] or cheap

    def limits(self, config: Config, slowdown: float) -> Limits:
        if config == DEFAULT and not self._in_stock:
            share = min(1.0, self.params.least_timeout_share * slowdown)
            return Limits(self._compile_timeout * share)
        return super().limits(config, slowdown)

    def _weight(self, sampler: SeededSampler) -> float:
        """IREE's pipelines are far behind on the layouts that rewrites make."""
        is_hopeless = self.is_rewritten and sampler.strategy == "pipeline"
        return super()._weight(sampler) * (self.params.least_weight if is_hopeless else 1)

    def _is_current(self, trial: Trial) -> bool:
        return trial.config == DEFAULT or super()._is_current(trial)

    def _learn(self, trial: Trial) -> None:
        super()._learn(trial)
        if trial.config == self.guess or super().has_working_config:
            self.guess = None
        if trial.config == DEFAULT:
            self._heed_default()

    def _heed_default(self) -> None:
        """Seeds that resemble IREE's choice would time out as it did."""
        if self.default_status is Status.COMPILE_TIMEOUT:
            for sampler in self._samplers:
                sampler.replace_seeds(cheap_configs(self.task.problem))
