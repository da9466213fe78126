"""An Optuna study over one search space."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseGASampler, BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from results.records import Trial
from search_spaces.space import Config, Knob, Knobs, SearchSpace, is_ordered, nearest
from tuner.search.params import SearchParams

optuna.logging.set_verbosity(optuna.logging.WARNING)

_CONSTRAINT = "failed"
_FAILED = 50.0
"""The objectives of a failure, for samplers that know no constraints."""


def chosen_sampler(params: SearchParams, seed: int) -> BaseSampler:
    """Makes the one that the user has asked for."""
    match choice := params.sampler:
        case "tpe":
            return TPESampler(n_startup_trials=params.startup_trials, multivariate=False, seed=seed)
        case "nsga2":
            return NSGAIISampler(population_size=params.population, seed=seed)
        case str():
            return RandomSampler(seed)
    own = copy.deepcopy(choice)  # A sampler may keep what it knows of one study.
    own.reseed_rng()
    return own


class _Suggestions(Mapping[str, Knob]):
    """A wish that asks for a knob only when the space reads it. So the space is conditional."""

    def __init__(self, trial: optuna.Trial, options: Mapping[str, Sequence[Knob]]) -> None:
        self._trial, self._options = trial, options

    def __getitem__(self, name: str) -> Knob:
        values = self._options[name]
        if is_ordered(values):
            return values[self._trial.suggest_int(name, 0, len(values) - 1)]
        return values[self._trial.suggest_categorical(name, range(len(values)))]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)


class SpaceStudy:
    """Its parameters are the positions of knob values. A failure or a time-out is infeasible.

    Attributes:
        size: How many trials Optuna holds.
    """

    def __init__(
        self,
        space: SearchSpace,
        trials: Iterable[Trial],
        sampler: BaseSampler,
        params: SearchParams,
    ) -> None:
        self._space, self._objectives = space, 1 + params.weighs_compile_time
        self._options = {name: values for name, values in space.knobs.items() if values}
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            if is_ordered(values)
            else CategoricalDistribution(range(len(values)))
            for name, values in self._options.items()
        }
        self._study = optuna.create_study(
            sampler=sampler, directions=["minimize"] * self._objectives
        )
        self.size = 0
        for trial in trials:
            self.learn(trial)

    def ask(self) -> tuple[optuna.Trial, Config]:
        """Gives Optuna's trial, and the legal config nearest to it."""
        asked = self._study.ask()
        self.size += 1
        return asked, self._space.settle(_Suggestions(asked, self._options))

    def ask_relative(self) -> Knobs:
        """Gives only the knobs that the sampler chooses together. The others are the space's."""
        self.size += 1
        chosen = self._study.ask().relative_params
        return {name: self._options[name][at] for name, at in chosen.items()}

    def tell(self, asked: optuna.Trial, trial: Trial | None) -> None:
        """Takes the trial of the config that was asked for, or ``None`` if that is not tried."""
        if trial is None:
            self._study.tell(asked, state=TrialState.FAIL)
        else:
            asked.set_constraint(_CONSTRAINT, trial.outcome.cost is None)
            self._study.tell(asked, self._values(trial))

    def learn(self, trial: Trial) -> None:
        """Takes a trial that was not asked for: a guess, a transfer, or a stored one."""
        positions = self._positions(trial.config.knobs)
        study, values = self._study, self._values(trial)
        breeder = study.sampler if isinstance(study.sampler, BaseGASampler) else None
        study.add_trial(
            optuna.create_trial(
                state=TrialState.RUNNING if breeder else TrialState.COMPLETE,
                values=None if breeder else values,
                params=positions,
                distributions={name: self._distributions[name] for name in positions},
                constraints={_CONSTRAINT: trial.outcome.cost is None},
            )
        )
        if breeder:  # It breeds only from generations, which a trial joins before it ends.
            added = study.get_trials(deepcopy=False)[-1]
            breeder.get_trial_generation(study, added)
            study.tell(added.number, values)
        self.size += 1

    def _positions(self, knobs: Knobs) -> dict[str, int]:
        known = ((name, values) for name, values in self._options.items() if name in knobs)
        return {name: values.index(nearest(knobs[name], values)) for name, values in known}

    def _values(self, trial: Trial) -> list[float]:
        figures = (trial.outcome.cost, trial.outcome.compile_seconds)[: self._objectives]
        return [math.log(each) if each else _FAILED for each in figures]
