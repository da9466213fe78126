"""Makes a search space of recorded trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.samplers.forest import features
from results.records import Subject, Trial
from results.store import Store
from search_spaces.space import Config, Knob, Knobs
from tuner.search.history import History

_LEAST_TRIALS = 150


@dataclass(frozen=True)
class Recording:
    """One strategy's trials of a dispatch, and its trials of the store's other dispatches."""

    trials: Sequence[Trial]
    others: Sequence[Sequence[Trial]]


def recordings(path: Path) -> Iterator[Recording]:
    """Yields those of a store that are long enough to search in."""
    groups: dict[str, dict[Subject, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    with Store(path) as store:
        for subject in dict.fromkeys(each for job in store.jobs() for each in store.subjects(job)):
            for trial in store.trials(subject):
                groups[trial.config.strategy][subject].append(trial)
    for by_subject in groups.values():
        for trials in by_subject.values():
            if len(trials) >= _LEAST_TRIALS:
                others = [each for each in by_subject.values() if each is not trials]
                yield Recording(trials, others)


class ReplaySpace:
    """Settles a wish to the nearest recorded config that is not in the history. It has no seeds."""

    def __init__(self, trials: Sequence[Trial], history: History) -> None:
        self._configs, self._history = [each.config for each in trials], history
        self.strategy = self._configs[0].strategy
        values: dict[str, set[Knob]] = defaultdict(set)
        for config in self._configs:
            for name, value in config.knobs.items():
                values[name].add(value)
        self.knobs = {name: sorted(each) for name, each in values.items()}
        self._points = np.array([features(each.knobs, self.knobs) for each in self._configs])

    def settle(self, wish: Knobs) -> Config:
        gaps = np.abs(self._points - features(wish, self.knobs)).sum(axis=1)
        nearest = (self._configs[int(at)] for at in np.argsort(gaps))
        return next(each for each in nearest if each not in self._history)

    def seeds(self) -> list[Config]:
        return []
