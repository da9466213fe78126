"""Measures how the time and memory to read, list and export a program grow with its dispatches."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import programs
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import NO_DATA_TILING
from executors.base import Executor
from executors.local import LocalExecutor
from executors.outcome import Outcome, Status
from results.records import Race, Subject, Trial
from results.store import Store
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT
from tuner.api.listing import dispatches
from tuner.api.tuning import export
from tuner.errors import TunerError
from tuner.frontend.listing import Listing, list_source
from tuner.options.settings import ProgramOptions
from tuner.targets import target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks

_PROGRAM, _DB = "layers.mlir", "tuning.db"
_FLAGS = (NO_DATA_TILING,)
_MADE_UP_COST = 1e-6


@dataclass(frozen=True)
class Usage:
    """What one stage took.

    Attributes:
        peak_bytes: The resident memory of the largest process, be it the driver or a compiler.
    """

    seconds: float
    peak_bytes: int


def _listing(suite: Suite, folder: Path, executor: Executor) -> Listing:
    flags = target_flags(suite.target, _FLAGS)
    return list_source(ProgramOptions(folder / _PROGRAM), flags, executor, suite.budget)


def _read(suite: Suite, folder: Path) -> int:
    with LocalExecutor() as executor:
        return len(_listing(suite, folder, executor).entries)


def _list(_suite: Suite, folder: Path) -> int:
    return len(dispatches(folder / _PROGRAM, compile_flags=_FLAGS))


def _fill_store(tuned: int, suite: Suite, folder: Path) -> int:
    """Stores some dispatches' first seeds as winners over a wrong default, to be exported."""
    with LocalExecutor() as executor, Store(folder / _DB, create=True) as store:
        listing = _listing(suite, folder, executor)
        arguments = choose_arguments(listing, suite.budget)
        entries = listing.entries[:tuned]
        found = prepare_tasks(
            listing, arguments, suite.target, executor, entries=entries, timeout=suite.budget
        )
        problems = [each.task.problem for each in found if each.task]
        for problem in problems:
            subject, seed = Subject.of(problem), spaces_for(problem)[0].seeds()[0]
            store.add_trial(subject, Trial(DEFAULT, Outcome(Status.WRONG_RESULT)))
            store.add_trial(subject, Trial(seed, Outcome(Status.OK, cost=_MADE_UP_COST)))
            store.add_race(subject, seed, Race(True, _MADE_UP_COST, None))
    return len(problems)


def _export(suite: Suite, folder: Path) -> int:
    result = export(
        folder / _PROGRAM,
        threads=suite.target.threads,
        budget=suite.budget,
        compile_flags=_FLAGS,
        db=folder / _DB,
        out=folder / "export",
    )
    return sum(each.config != DEFAULT for each in result.targets["host"].dispatches)


_Stage = Callable[[Suite, Path], int]
"""Gives the number of dispatches that it dealt with."""


def _metered(stage: _Stage, suite: Suite, folder: Path) -> tuple[int, Usage]:
    start = time.monotonic()
    count = stage(suite, folder)
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak_kib = max(resource.getrusage(each).ru_maxrss for each in whose)
    return count, Usage(time.monotonic() - start, peak_kib << 10)


def _measure(suite: Suite, most_tuned: int, size: str, folder: Path) -> dict[str, Usage]:
    """Gives each stage a process of its own, whose imports are not timed."""

    def run(stage: _Stage, expected: int) -> Usage:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            count, usage = pool.submit(_metered, stage, suite, folder).result()
        if count != expected:
            raise TunerError(f"a stage dealt with {count} dispatches, not {expected}")
        return usage

    total, tuned = int(size), min(int(size), most_tuned)
    (folder / _PROGRAM).write_text(programs.layers(total))
    run(partial(_fill_store, tuned), tuned)
    return {"read": run(_read, total), "list": run(_list, total), "export": run(_export, tuned)}


def _report(tuned: int, results: Mapping[str, Mapping[str, Usage]]) -> str:
    """Each figure is also given as a multiple of the first size's."""
    first: Mapping[str, Usage] = next(iter(results.values()), {})
    rows = {
        f"{stage} {size}": (usages[stage], base)
        for stage, base in first.items()
        for size, usages in results.items()
    }
    columns: Columns[tuple[Usage, Usage]] = {
        "Seconds": lambda row: f"{row[0].seconds:.1f}",
        "Time grew": lambda row: shown(row[0].seconds / row[1].seconds),
        "Peak MiB": lambda row: str(row[0].peak_bytes >> 20),
        "Memory grew": lambda row: shown(row[0].peak_bytes / row[1].peak_bytes),
    }
    return f"{table(columns, rows)}\n\nEach export has configs for up to {tuned} dispatches."


def main() -> int:
    """Runs the command."""
    parser = parser_for("scaling", __doc__, budget="30m")
    parser.add_argument(
        "sizes", nargs="*", type=int, default=[50, 500], metavar="N", help="default: 50 500"
    )
    parser.add_argument(
        "--tuned",
        type=int,
        default=500,
        metavar="N",
        help="the most configs in an export (default: %(default)s)",
    )
    options = parser.parse_args()
    suite, sizes = Suite.of(options), list(map(str, options.sizes))
    measure, report = partial(_measure, suite, options.tuned), partial(_report, options.tuned)
    return suite.run(Journal[dict[str, Usage]], sizes, measure, report)


if __name__ == "__main__":
    launch(main)
