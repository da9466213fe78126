"""Compares samplers by how far from the best known config they are after so many trials."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from random import Random

from benchmarks.driving import LIMITS, only_search, session_of
from benchmarks.figures import Columns, shown, table
from benchmarks.samplers.contenders import CONTENDERS
from benchmarks.samplers.replay import ReplaySpace, recordings
from benchmarks.search_cases import CASES, source_of
from benchmarks.suite import launch, progress
from results.records import Trial
from search_spaces.outcome import Outcome
from search_spaces.registry import spaces_for
from search_spaces.space import Config, SearchSpace
from tuner.errors import TunerError
from tuner.search.history import History, cost_of
from tuner.search.preparation import Preparation

_STOPS = (10, 20, 40)
_WORST = 10.0


@dataclass(frozen=True)
class _Ground:
    """A dispatch to search. Runs share ``outcomes``, so that equal configs cost the same."""

    name: str
    space: Callable[[History], SearchSpace]
    outcomes: dict[str, Outcome]
    evaluate: Callable[[Config], Outcome] | None = None
    others: Sequence[Sequence[Trial]] = ()


def _run(ground: _Ground, contender: str, seed: int) -> list[float]:
    """Gives the lowest cost after each trial."""
    history = History()
    sampler = CONTENDERS[contender](ground.space(history), history, ground.others, Random(seed))
    for _ in range(_STOPS[-1]):
        if (config := sampler.propose()) is None:
            raise TunerError(f"{contender} ran out of configs for {ground.name}")
        if ground.evaluate and config.key not in ground.outcomes:
            ground.outcomes[config.key] = ground.evaluate(config)
        history.add(trial := Trial(config, ground.outcomes[config.key]))
        sampler.tell(trial)
    return list(accumulate(map(cost_of, history.trials.values()), min))


def _recorded(paths: Sequence[Path]) -> Iterator[_Ground]:
    for each in (recording for path in paths for recording in recordings(path)):
        outcomes = {trial.config.key: trial.outcome for trial in each.trials}
        yield _Ground(each.name, partial(ReplaySpace, each.trials), outcomes, others=each.others)


@dataclass(frozen=True)
class _Unseeded:
    """A real space without its guesses, which would hide the differences between samplers."""

    strategy: str
    knobs: dict[str, Sequence[bool | int | str]]
    settle: Callable[..., Config]

    def seeds(self) -> list[Config]:
        return []


def _live() -> Iterator[_Ground]:
    for case in CASES:
        with (
            tempfile.TemporaryDirectory() as folder,
            session_of(source_of(case, Path(folder)), Path(folder) / "tuning.db") as session,
        ):
            task = only_search(Preparation(session)).task
            real = spaces_for(task.problem)[0]
            space = _Unseeded(real.strategy, dict(real.knobs), real.settle)
            attempt = partial(session.executor.try_config, task, limits=LIMITS)
            yield _Ground(case, lambda _: space, {}, lambda c: attempt(c).result())  # noqa: B023


def main() -> int:
    """Runs the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("stores", nargs="*", type=Path, metavar="DB", help="to replay; else live")
    parser.add_argument("--samplers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    runs = list(product(options.samplers, range(options.seeds)))
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for ground in _recorded(options.stores) if options.stores else _live():
        progress(ground.name)
        with ThreadPoolExecutor(2 if ground.evaluate else 1) as pool:
            costs = list(pool.map(partial(_run, ground), *zip(*runs, strict=True)))
        best = min(each.cost for each in ground.outcomes.values() if each.cost)
        for (name, _), curve in zip(runs, costs, strict=True):
            curves[name].append([min(each / best, _WORST) for each in curve])

    def after(trials: int, rows: Sequence[Sequence[float]]) -> str:
        return shown(statistics.geometric_mean(row[trials - 1] for row in rows), "{:.3f}x")

    columns: Columns[Sequence[Sequence[float]]] = {
        "Runs": lambda rows: str(len(rows)),
        **{f"After {trials} trials": partial(after, trials) for trials in _STOPS},
    }
    print(table(columns, curves))
    return 0


if __name__ == "__main__":
    launch(main)
