"""Predicts a config's compile time from the trials so far, so that a blow-up is not paid for."""

import math
from collections.abc import Sequence

import numpy as np

from executors.outcome import Status
from results.records import Trial
from search_spaces.space import Knobs
from tuner.search.mutation import Options, is_ordered

_LEAST_TRIALS = 8
_MEMORY = 256
_FARTHEST = 4.0
"""No prediction is trusted that is so many times beyond the slowest compile seen."""
_RIDGE = 0.3
_TIMEOUT_FACTOR = 2.0
"""A compile that was stopped counts as so many times as long as it ran."""


class CompileTimeModel:
    """A ridge regression of log time on log sizes: code grows as a product of the tile's sides.

    Unlike a tree, it can foresee a time beyond any that it has seen.
    """

    def __init__(self, options: Options, trials: Sequence[Trial] = ()) -> None:
        self._options = {name: values for name, values in options.items() if len(values) > 1}
        self._rows: list[list[float]] = []
        self._logs: list[float] = []
        self._weights: Sequence[float] | None = None
        for trial in trials[-_MEMORY:]:
            self.learn(trial)

    def learn(self, trial: Trial) -> None:
        if seconds := trial.outcome.compile_seconds:
            was_stopped = trial.outcome.status is Status.COMPILE_TIMEOUT
            self._rows.append(self._features(trial.config.knobs))
            self._logs.append(math.log(seconds * (_TIMEOUT_FACTOR if was_stopped else 1)))
            del self._rows[:-_MEMORY], self._logs[:-_MEMORY]
            self._weights = None

    def exceeds(self, knobs: Knobs, seconds: float) -> bool:
        """Tells whether a config is likely to take longer. With few trials, none is."""
        if len(self._rows) < _LEAST_TRIALS or max(self._logs) < math.log(seconds / _FARTHEST):
            return False
        if self._weights is None:
            self._weights = self._fit()
        return bool(np.dot(self._weights, [1.0, *self._features(knobs)]) > math.log(seconds))

    def _fit(self) -> list[float]:
        rows, logs = np.array(self._rows), np.array(self._logs)
        centred = rows - rows.mean(axis=0)
        gram = centred.T @ centred + _RIDGE * np.eye(rows.shape[1])
        slopes = np.linalg.solve(gram, centred.T @ (logs - logs.mean()))
        return [logs.mean() - rows.mean(axis=0) @ slopes, *slopes]

    def _features(self, knobs: Knobs) -> list[float]:
        row: list[float] = []
        for name, values in self._options.items():
            value = knobs.get(name)
            if is_ordered(values):
                row.append(math.log(max(value, 1)) if isinstance(value, int) else 0.0)
            else:
                row += [float(value == each) for each in values]
        return row
