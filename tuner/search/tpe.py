"""Optuna's model of one search space, which proposes the moves that mutation would not."""

import math
from collections.abc import Iterable

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from results.records import Trial
from search_spaces.space import Knobs, nearest
from tuner.search.history import cost_of
from tuner.search.mutation import Options, is_ordered
from tuner.search.params import SearchParams

optuna.logging.set_verbosity(optuna.logging.WARNING)


class TpeStudy:
    """A TPE study over the positions of knob values. A failure counts as an infinite cost."""

    def __init__(
        self, options: Options, trials: Iterable[Trial], seed: int, params: SearchParams
    ) -> None:
        self._options = {name: values for name, values in options.items() if len(values) > 1}
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            if is_ordered(values)
            else CategoricalDistribution(range(len(values)))
            for name, values in self._options.items()
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=params.tpe_startup_trials, seed=seed)
        self._study = optuna.create_study(sampler=sampler)
        self.size = 0
        for trial in trials:
            self.learn(trial)

    def ask(self) -> tuple[int, Knobs]:
        """Gives a wish, and the trial number with which to ``tell`` what became of it."""
        asked = self._study.ask(self._distributions)
        self.size += 1
        return asked.number, {name: self._options[name][at] for name, at in asked.params.items()}

    def tell(self, number: int, trial: Trial | None) -> None:
        """Takes the trial of the config that a wish settled to, or ``None`` if there is none."""
        if trial is None:
            self._study.tell(number, state=optuna.trial.TrialState.FAIL)
        else:
            self._study.tell(number, math.log(cost_of(trial)))

    def learn(self, trial: Trial) -> None:
        """Takes a trial that the model did not ask for."""
        positions = {
            name: values.index(nearest(trial.config.knobs.get(name), values))
            for name, values in self._options.items()
        }
        value = math.log(cost_of(trial))
        self._study.add_trial(
            optuna.create_trial(params=positions, distributions=self._distributions, value=value)
        )
        self.size += 1
