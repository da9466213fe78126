"""Counts the trials that the search needs to reach the best of 200 random configs."""

import argparse
import math
import shutil
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.driving import LIMITS, only_search, run_search, session_of
from benchmarks.figures import Columns, table
from benchmarks.journal import Journal
from benchmarks.search_cases import CASES, source_of
from benchmarks.suite import Suite, launch, parser_for
from executors.racing import MARGIN
from results.records import Trial
from search_spaces.registry import spaces_for
from search_spaces.space import Config, draw
from tuner.errors import InputError
from tuner.job.extraction import TaskExtraction
from tuner.options.settings import ProgramOptions
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import cost_of
from tuner.session import Session

_SEEDS = 3
_RANDOM_TRIALS = 200
_COLD_TRIALS, _WARM_TRIALS, _SIBLING_TRIALS = 50, 15, 60
_RANDOM_TOP_K = 3
_RACE_SECONDS = 3.0


@dataclass(frozen=True)
class Reach:
    """One seed. A count is ``None`` if the search did not get there in the trials that it had.

    Attributes:
        speedup: Of the search from an empty store, at its end, over the random configs' best.
    """

    cold: int | None
    warm: int | None
    speedup: float


def _searched(source: ProgramOptions, db: Path, trials: int) -> list[Trial]:
    """Gives a search's trials in the order in which they ended."""
    with session_of(source, db, trials) as session:
        extraction = TaskExtraction(session)
        run_search(session, extraction)
        return list(only_search(extraction).history.trials.values())


def _random_trials(session: Session, search: DispatchSearch, count: int) -> list[Trial]:
    """Tries distinct configs of the most promising space, which is the hardest to match."""
    space, random = spaces_for(search.task.problem)[0], Random(0)
    configs: dict[str, Config] = {}
    while len(configs) < count:
        config = draw(space, random)
        configs[config.key] = config
    futures = [session.executor.try_config(search.task, each, LIMITS) for each in configs.values()]
    trials = [
        Trial(c, future.result()) for c, future in zip(configs.values(), futures, strict=True)
    ]
    for trial in trials:
        session.store.add_trial(search.subject, trial)
    return trials


def _leaders(trials: Sequence[Trial]) -> dict[int, Config]:
    """Gives each config that led the search, by the number of its trial."""
    leaders, lowest = {}, math.inf
    for number, trial in enumerate(trials, start=1):
        if cost_of(trial) < lowest:
            leaders[number], lowest = trial.config, cost_of(trial)
    return leaders


def _judge(session: Session, search: DispatchSearch, runs: Sequence[Sequence[Trial]]) -> Reach:
    """Times all leaders again in one race, since the best of many samples is a lucky one."""
    drawn, cold, warm = runs[0], _leaders(runs[1]), _leaders(runs[2])
    others = [each.config for each in sorted(drawn, key=cost_of)[:_RANDOM_TOP_K]]
    field = {each.key: each for each in (*others, *cold.values(), *warm.values())}
    timings = session.executor.race_configs(search.task, [*field.values()], _RACE_SECONDS, LIMITS)
    costs = {key: timing.cost or math.inf for key, timing in zip(field, timings, strict=True)}
    goal = min(costs[each.key] for each in others)

    def reached(leaders: Mapping[int, Config]) -> int | None:
        return next((n for n, c in leaders.items() if costs[c.key] <= (1 + MARGIN) * goal), None)

    return Reach(reached(cold), reached(warm), goal / costs[cold[max(cold)].key])


def _measure(pool: int, case: str, folder: Path) -> list[Reach]:
    _searched(source_of(case, folder, sibling=True), folder / "sibling.db", _SIBLING_TRIALS)
    runs = []
    for seed in range(_SEEDS):
        source, warm = source_of(case, folder, seed), folder / f"warm{seed}.db"
        shutil.copy(folder / "sibling.db", warm)
        cold = _searched(source, folder / f"cold{seed}.db", _COLD_TRIALS)
        runs.append((cold, _searched(source, warm, _WARM_TRIALS)))
    with session_of(source_of(case, folder), folder / "random.db") as session:
        search = only_search(TaskExtraction(session))
        drawn, step = _random_trials(session, search, pool), (pool - _RANDOM_TRIALS) // (_SEEDS - 1)
        return [
            _judge(session, search, [drawn[seed * step :][:_RANDOM_TRIALS], *own])
            for seed, own in enumerate(runs)
        ]


def _counts(counts: Sequence[int | None], most: int) -> str:
    return ", ".join(str(each or f"over {most}") for each in counts)


def _median(counts: Sequence[int | None]) -> float:
    return statistics.median(each or math.inf for each in counts)


_COLUMNS: Columns[Sequence[Reach]] = {
    "Trials, empty store": lambda row: _counts([each.cold for each in row], _COLD_TRIALS),
    "Trials, warm store": lambda row: _counts([each.warm for each in row], _WARM_TRIALS),
    "Speed at the end": lambda row: ", ".join(f"{each.speedup:.2f}x" for each in row),
}


def _report(results: Mapping[str, Sequence[Reach]]) -> str:
    every = [each for row in results.values() for each in row]
    if not every:
        return "No case has a result."
    cold, warm = _median([each.cold for each in every]), _median([each.warm for each in every])
    return f"{table(_COLUMNS, results)}\n\nMedians: {cold:g} from an empty store, {warm:g} warm."


def _options() -> argparse.Namespace:
    parser = parser_for("search", __doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--pool",
        type=int,
        default=_SEEDS * _RANDOM_TRIALS,
        help="random trials for each case; under %(default)s, the seeds share some",
    )
    return parser.parse_args()


def main() -> int:
    """Runs the command."""
    options = _options()
    if options.pool < _RANDOM_TRIALS or not {*options.cases} <= {*CASES}:
        raise InputError(
            f"choose from {', '.join(CASES)}, with a --pool of {_RANDOM_TRIALS} or more"
        )
    measure = partial(_measure, options.pool)
    return Suite.of(options).run(Journal[list[Reach]], options.cases, measure, _report)


if __name__ == "__main__":
    launch(main)
