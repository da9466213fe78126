"""A cost model: scikit-learn's extremely randomized trees, on features of a config's tiles."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from results.records import Trial
from search_spaces.space import Knobs
from tuner.search.history import cost_of
from tuner.search.mutation import Options, is_ordered

_TREES = 24
_LEAST_TRIALS = 6
_WORST = math.log(4)
_TILE = ("lanes", "vectors", "rows", "unroll")


def features(knobs: Knobs, options: Options) -> list[float]:
    """Gives sizes as logarithms, names one-hot, and the sizes of ever more of the tile."""
    row: list[float] = []
    for name, values in options.items():
        if is_ordered(values):
            row.append(math.log2(1 + int(knobs[name])) if name in knobs else -1.0)
        else:
            row += [float(knobs.get(name) == value) for value in values]
    sizes = [math.log2(int(knobs.get(name, 1))) for name in _TILE]
    return [*row, sizes[0] + sizes[1], sizes[1] + sizes[2], sum(sizes[1:])]


class Forest:
    """Predicts how far behind its dispatch's best a config is."""

    def __init__(
        self, options: Options, own: Sequence[Trial], others: Sequence[Sequence[Trial]]
    ) -> None:
        self._options = options
        rows, losses = [], []
        for group, trials in enumerate([own, *others]):
            best = min(map(cost_of, trials), default=math.inf)
            for trial in trials if best < math.inf else ():
                rows.append([*features(trial.config.knobs, options), float(group == 0)])
                losses.append(min(math.log(cost_of(trial) / best), _WORST))
        trees = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=0)
        self._trees = trees.fit(rows, losses) if len(rows) >= _LEAST_TRIALS else None

    def ranked(self, wishes: list[Knobs]) -> list[Knobs]:
        """Sorts by the prediction less the trees' disagreement, so that the unknown is tried."""
        if self._trees is None:
            return wishes
        rows = np.array([[*features(each, self._options), 1.0] for each in wishes], np.float32)
        guesses = np.array([tree.predict(rows, False) for tree in self._trees.estimators_])
        return [wishes[at] for at in np.argsort(guesses.mean(0) - guesses.std(0))]
