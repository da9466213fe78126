"""The Optuna sampler that mutates: the one way in which a known config leads to a near one."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from random import Random
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.search.params import SearchParams

_DONE = TrialState.COMPLETE
_REACHES = (1, 1, 2)
_ATTEMPTS = 4


class StepSampler(RandomSampler):
    """Moves a few parameters of one of the study's best trials to near values.

    It moves more of them as the steps from that trial outnumber its neighbours.
    """

    def __init__(self, random: Random, params: SearchParams) -> None:
        super().__init__(random.getrandbits(31))
        self._random, self._params = random, params
        self._start: Mapping[str, Any] = {}
        self._taken: set[int] = set()
        self._starts: Counter[int] = Counter()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Draws the trial to start from, and gives its parameters."""
        done = [each for each in study.get_trials(deepcopy=False) if each.state is _DONE]
        weights = self._params.leader_weights
        leaders = sorted(done, key=attrgetter("values"))[: len(weights)]
        if not leaders:
            return {}
        (leader,) = self._random.choices(leaders, weights[: len(leaders)])
        self._start = leader.params
        return leader.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        random, names = self._random, list(search_space)
        self._starts[start := hash(tuple(self._start.items()))] += 1
        further = (self._starts[start] // (1 + max(_REACHES) * len(names))).bit_length()
        for _ in range(_ATTEMPTS):
            count = random.choice(self._params.stepped_knobs) + further
            step = dict(self._start)
            for name in random.sample(names, min(count, len(names))):
                step[name] = self._near(step[name], search_space[name])
            if (digest := hash(tuple(step.items()))) not in self._taken:
                break
        self._taken.add(digest)
        return step

    def _near(self, value: Any, distribution: BaseDistribution) -> Any:
        others: list[Any] = [value]
        if isinstance(distribution, IntDistribution):
            low, high = distribution.low, distribution.high
            reach = self._random.choice(_REACHES)
            others = list(range(max(low, value - reach), min(high, value + reach) + 1))
        elif isinstance(distribution, CategoricalDistribution):
            others = list(distribution.choices)
        others.remove(value)
        return self._random.choice(others or [value])
