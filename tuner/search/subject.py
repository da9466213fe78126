"""The search for one subject: a dispatch, or a kernel of another compiler."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from operator import countOf
from random import Random

from executors.base import AnyTask, Limits
from executors.outcome import Failure, Outcome, Status
from results.records import Subject, Trial, was_searched
from search_spaces.space import DEFAULT, Config, SearchSpace
from tuner.search.history import History, cost_of
from tuner.search.params import DEFAULT_PARAMS, SearchParams
from tuner.search.sampler import OptunaSampler, SamplerFactory, SeededSampler

_A_MOMENT = 1e-3


class Search:
    """Proposes the default, then the best seed, then configs from the spaces that do best.

    Args:
        stored: The subject's earlier trials. None is repeated, unless it was killed from outside
            or cut off by a much shorter ``compile_timeout`` than this one. Those of another
            generator measured other code: the best are tried again first, and the rest forgotten.
        borrowed: The winners of similar subjects.
        generator: A digest of what turns configs into code.

    Attributes:
        checked: The keys of the configs whose present code has been built in this run.
        rivals: Configs of no space, which a user might pick in place of the default.
        seen: The times of the trials that it has been shown.
    """

    def __init__(
        self,
        task: AnyTask,
        spaces: Iterable[SearchSpace],
        generator: str,
        subject: Subject,
        stored: Iterable[Trial],
        borrowed: Sequence[Config],
        compile_timeout: float,
        random: Random,
        params: SearchParams = DEFAULT_PARAMS,
        sampler: SamplerFactory = OptunaSampler,
    ) -> None:
        self.task, self.subject, self.params = task, subject, params
        self._generator, stored = generator, list(stored)
        self.seen = {each.time for each in stored}
        self._stored = History(each for each in stored if _counts(each, compile_timeout))
        self.history = History(filter(self._is_current, self._stored.trials.values()))
        self.checked: set[str] = set()
        self.borrowed: Sequence[Config] = ()
        self.rivals: Sequence[Config] = ()
        self._compile_timeout, self._random = compile_timeout, random
        self._running: dict[str, str] = {}
        self._offered: set[str] = set()
        self._samplers = [
            SeededSampler(
                space,
                sampler(space, self.history, self._is_new, random, params),
                borrowed,
                self._is_new,
                params,
            )
            for space in spaces
        ]

    @property
    def code_costs(self) -> dict[str, float | None]:
        """The cost of each binary that was checked in an earlier run, by its digest."""
        return self._stored.code_costs

    @property
    def was_searched(self) -> bool:
        return was_searched((*self._stored.trials.values(), *self.history.trials.values()))

    @property
    def configs_tried(self) -> int:
        """Counts those under way too, but not the default or its rivals."""
        baselines = sum(not self._is_new(each) for each in (DEFAULT, *self.rivals))
        return len(self.history.trials) + len(self._running) - baselines

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    @property
    def has_working_config(self) -> bool:
        return any(trial.config != DEFAULT for trial in self.history.fastest())

    @property
    def unsupported(self) -> str:
        """Why the subject cannot be tuned, if it cannot."""
        first = next(iter(self.history.trials.values()), None)
        for outcome in filter(None, (self.history.default, first.outcome if first else None)):
            if outcome.failure is Failure.NO_REFERENCE:
                return outcome.reason
        return "" if self._samplers else "no search space covers it"

    @property
    def default_status(self) -> Status | None:
        return self.history.default.status if self.history.default else None

    @property
    def needs_config(self) -> bool:
        """Whether the default is known to be wrong, or not to compile or run."""
        default = self.history.default
        return bool(
            default and default.cost is None and default.failure is not Failure.NO_REFERENCE
        )

    @property
    def cost(self) -> float | None:
        """The lowest cost so far."""
        return self.history.best.outcome.cost if self.history.best else None

    @property
    def is_open(self) -> bool:
        """Whether there may be more to try."""
        return not self.unsupported and not all(sampler.exhausted for sampler in self._samplers)

    def propose_baseline(self) -> Config | None:
        """Gives the default, once."""
        return self._start(DEFAULT) if self._is_new(DEFAULT) else None

    def propose_rival(self) -> Config | None:
        """Gives each rival once."""
        return self._start(next(filter(self._is_new, self.rivals), None))

    def propose_first(self) -> Config | None:
        """Gives the most promising seed, if no config but the default has been tried yet."""
        return None if self.configs_tried else self.propose_outdated() or self.propose_seed()

    def propose_outdated(self, count: int = 1) -> Config | None:
        """Gives one of the best few configs of an earlier generator, if any is still legal."""
        return self.propose_like(self._outdated(count))

    def _outdated(self, count: int) -> list[Config]:
        ranked = filter(None, (self._stored.confirmed, *islice(self._stored.fastest(), count)))
        return [trial.config for trial in ranked if not self._is_current(trial)][:count]

    def propose_seed(self) -> Config | None:
        """Gives the next seed of the most promising space that has one."""
        seeds = (sampler.propose_seed() for sampler in self._samplers if not self.unsupported)
        return self._start(next(filter(None, seeds), None))

    def propose_like(self, configs: Iterable[Config]) -> Config | None:
        """Gives the first config of other subjects that is new here, once it is made to fit."""
        samplers = {sampler.strategy: sampler for sampler in self._samplers}
        for each in configs:
            if each.key not in self._offered and each.strategy in samplers and not self.unsupported:
                self._offered.add(each.key)  # Settling it for each proposal would slow the driver.
                if self._is_new(fitted := samplers[each.strategy].settle(each.knobs)):
                    return self._start(fitted)
        return None

    def propose(self) -> Config | None:
        """Gives a new config, or ``None`` if there is none."""
        if outdated := self.propose_outdated(self.params.outdated_winners):
            return outdated
        while self.is_open:
            samplers = [sampler for sampler in self._samplers if not sampler.exhausted]
            (sampler,) = self._random.choices(
                samplers, [self._weight(sampler) for sampler in samplers]
            )
            if config := sampler.propose():
                return self._start(config)
        return None

    def limits(self, config: Config, slowdown: float) -> Limits:
        """Bounds a trial. A config that compiles far slower than the best is given less time."""
        best, timeout = self.history.best, self._compile_timeout
        if best is None or config == DEFAULT:
            return Limits(timeout)
        if config in self.rivals:
            return Limits(timeout, best.outcome.cost)
        usual = self.params.compile_factor * slowdown * (best.outcome.compile_seconds or timeout)
        least = self.params.least_timeout_share * timeout
        return Limits(min(timeout, max(least, usual)), best.outcome.cost)

    def trial_of(self, config: Config, outcome: Outcome, job: str) -> Trial:
        """Makes a record. A stored config that gives the same code again keeps its figures."""
        stored = self._stored.trials.get(config.key)
        is_same = (
            stored and outcome.code_digest and stored.outcome.code_digest == outcome.code_digest
        )
        if stored and is_same and (outcome.cost is None) == (stored.outcome.cost is None):
            if self._is_current(stored):
                return stored
            now = time.time()
            race = stored.race and replace(stored.race, time=now + _A_MOMENT)
            return replace(stored, generator=self._generator, time=now, race=race)
        return Trial(config, outcome, job, generator=self._generator)

    def withdraw(self, config: Config) -> None:
        """Lets a config whose trial was given up be proposed again."""
        self._running.pop(config.key, None)
        self._offered.clear()

    def tell(self, trial: Trial) -> None:
        self._running.pop(trial.config.key, None)
        self.checked.add(trial.config.key)
        self.seen.add(trial.time)
        if self.history.trials.get(trial.config.key) != trial:
            self._learn(trial)

    def adopt(self, trial: Trial) -> bool:
        """Takes another job's trial if it is news, so that jobs at once share one search."""
        self.seen.add(trial.time)
        is_valid = self._is_current(trial) and _counts(trial, self._compile_timeout)
        if is_news := is_valid and self._is_new(trial.config):
            self._stored.add(trial)
            self._learn(trial)
        return is_news

    def _learn(self, trial: Trial) -> None:
        self.history.add(trial)
        for sampler in self._samplers:
            if sampler.strategy == trial.config.strategy:
                sampler.tell(trial)

    def _weight(self, sampler: SeededSampler) -> float:
        """Weighs a space by how near its best is to the subject's, and by what its trials cost.

        A few trials say little, so the penalty for being behind grows with their number.
        """
        history, params = self.history, self.params
        running = countOf(self._running.values(), sampler.strategy)
        count = history.counts[sampler.strategy] + running
        behind = history.best_cost_of(sampler.strategy) / cost_of(history.best)
        behind = 1.0 if math.isnan(behind) else min(behind, params.farthest_behind)
        seconds = history.compile_seconds.get(sampler.strategy, 0.0) / (count + 1)
        closeness = math.pow(
            behind, -params.space_strictness * count / (count + params.trials_to_judge)
        )
        return (
            closeness
            * (params.seed_bonus if sampler.seeds else 1)
            / (seconds + params.trial_overhead_seconds)
        )

    def _is_current(self, trial: Trial) -> bool:
        return trial.generator == self._generator

    def _is_new(self, config: Config) -> bool:
        return config not in self.history and config.key not in self._running

    def _start(self, config: Config | None) -> Config | None:
        if config:
            self._running[config.key] = config.strategy
        return config


def _counts(trial: Trial, compile_timeout: float) -> bool:
    allowed = max(trial.outcome.compile_seconds or 0.0, 1.0)
    was_rushed = trial.outcome.status is Status.COMPILE_TIMEOUT and 5 * allowed < compile_timeout
    return not was_rushed and trial.outcome.failure is not Failure.KILLED
