"""Compares samplers by how far from the best known config they are after so many trials."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from random import Random

from benchmarks.driving import LIMITS, only_search, session_of
from benchmarks.figures import Columns, shown, table
from benchmarks.samplers.contenders import CONTENDERS
from benchmarks.samplers.replay import Recording, ReplaySpace, recordings
from benchmarks.search_cases import CASES, source_of
from benchmarks.suite import launch, progress
from executors.outcome import Outcome
from results.records import Trial
from search_spaces.registry import spaces_for
from search_spaces.space import Config, SearchSpace
from tuner.errors import InputError, TunerError
from tuner.job.extraction import TaskExtraction
from tuner.search.history import History, cost_of

_STOPS = (10, 20, 40)
_WORST = 10.0


@dataclass(frozen=True)
class _Ground:
    """A dispatch to search. Runs share ``outcomes``, so that equal configs cost the same."""

    name: str
    space: Callable[[History], SearchSpace]
    outcomes: dict[str, Outcome]
    others: Sequence[Sequence[Trial]]
    evaluate: Callable[[Config], Outcome] | None = None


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


def _recording(folder: Path, case: str) -> Recording:
    if not (path := folder / case / "recorded.db").exists():
        raise InputError(f"there is no {path}: run python -m benchmarks.search first")
    return next(recordings(path))


def _recorded(folder: Path) -> Iterator[_Ground]:
    for case in CASES:
        each = _recording(folder, case)
        outcomes = {trial.config.key: trial.outcome for trial in each.trials}
        yield _Ground(case, partial(ReplaySpace, each.trials), outcomes, each.others)


@dataclass(frozen=True)
class _Unseeded:
    """A real space without its guesses, which would hide the differences between samplers."""

    strategy: str
    knobs: dict[str, Sequence[bool | int | str]]
    settle: Callable[..., Config]

    def seeds(self) -> list[Config]:
        return []


@contextmanager
def _live_ground(case: str, others: Sequence[Sequence[Trial]]) -> Iterator[_Ground]:
    with (
        tempfile.TemporaryDirectory() as folder,
        session_of(source_of(case, Path(folder)), Path(folder) / "tuning.db") as session,
    ):
        task = only_search(TaskExtraction(session)).task
        real = spaces_for(task.problem)[0]
        space = _Unseeded(real.strategy, dict(real.knobs), real.settle)

        def evaluate(config: Config) -> Outcome:
            return session.executor.try_config(task, config, LIMITS).result()

        yield _Ground(case, lambda _: space, {}, others, evaluate)


def _live(folder: Path) -> Iterator[_Ground]:
    for case in CASES:
        with _live_ground(case, _recording(folder, case).others) as ground:
            yield ground


def main() -> int:
    """Runs the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("mode", choices=["replay", "live"])
    parser.add_argument(
        "--recorded",
        type=Path,
        default=Path("build/benchmarks/search/threads1"),
        metavar="DIR",
        help="what benchmarks.search has left (default: %(default)s)",
    )
    parser.add_argument("--samplers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    runs = list(product(options.samplers, range(options.seeds)))
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for ground in (_live if options.mode == "live" else _recorded)(options.recorded):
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
