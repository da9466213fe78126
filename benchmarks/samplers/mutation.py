"""The baseline: four of five proposals mutate a leading config, and the fifth is TPE's.

These are the odds and steps of the search at 700e35e.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from search_spaces.space import Config, Knob, Knobs, SearchSpace, is_ordered, nearest
from tuner.search.history import History
from tuner.search.params import SearchParams
from tuner.search.sampler import IsNew, OptunaSampler

_TPE_CHANCE = 0.2
_PARENT_WEIGHTS = (8, 3, 2, 1)
_TWO_KNOBS_CHANCE = 0.35
_UNUSED_KNOB_WEIGHT = 0.15
_ATTEMPTS = 48


class MutatingSampler:
    """See ``tuner.search.sampler.Sampler``."""

    def __init__(
        self,
        space: SearchSpace,
        history: History,
        is_new: IsNew,
        random: Random,
        params: SearchParams,
    ) -> None:
        self._space, self._history, self._is_new, self._random = space, history, is_new, random
        self._tpe = OptunaSampler(space, history, is_new, random, replace(params, sampler="tpe"))
        self.tell = self._tpe.tell

    def propose(self) -> Config | None:
        is_mutated = self._random.random() >= _TPE_CHANCE
        mutants = map(self._space.settle, self._mutations() if is_mutated else ())
        return next(filter(self._is_new, mutants), None) or self._tpe.propose()

    def _mutations(self) -> Iterator[Knobs]:
        random, options = self._random, self._space.knobs
        parents = list(islice(self._history.fastest(self._space.strategy), len(_PARENT_WEIGHTS)))
        names = [name for name, values in options.items() if len(values) > 1]
        for attempt in range(_ATTEMPTS if parents and names else 0):
            strength = attempt // 8
            knobs = random.choices(parents, _PARENT_WEIGHTS[: len(parents)])[0].config.knobs
            weights = [1.0 if name in knobs else _UNUSED_KNOB_WEIGHT for name in names]
            count = 1 + (random.random() < _TWO_KNOBS_CHANCE) + random.randint(0, strength) // 2
            changed = random.choices(names, weights, k=count)
            yield {
                **knobs,
                **{n: _step(knobs.get(n), options[n], random, strength) for n in changed},
            }


def _step(value: Knob | None, values: Sequence[Knob], random: Random, strength: int) -> Knob:
    if value is None or not is_ordered(values):
        return random.choice([other for other in values if other != value])
    here = values.index(nearest(value, values))
    others = [position for position in range(len(values)) if position != here]
    weights = [abs(position - here) ** (-2 / (1 + strength)) for position in others]
    return values[random.choices(others, weights)[0]]
