"""Exports each example kernel from an empty store, and races that against a tune of it.

The export is also compiled with each optimization level added to its printed line.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.catalog import FUNCTION, examples
from benchmarks.figures import Columns, overview, shown, table
from benchmarks.journal import Journal
from benchmarks.suite import Suite, emptied, launch, parser_for
from benchmarks.tuning import EXPORT_BUDGET, build_export, export, tune
from executors.local import LocalExecutor
from results.units import format_seconds
from tuner.errors import TunerError

_LEVELS = ("O2", "O3")
_RACE_SECONDS = 1.0


@dataclass(frozen=True)
class GuessResult:
    """The times of one call from one race, and the wall time of ``tuner export``.

    Attributes:
        levels: For each level, the export's time, or ``None`` if its module is the very same.
    """

    tuned: float
    guessed: float
    levels: Mapping[str, float | None]
    export_seconds: float

    def speed_at(self, level: str) -> str:
        seconds = self.levels[level]
        return shown(self.guessed / seconds, "{:.0%}") if seconds else "same module"


_COLUMNS: Columns[GuessResult] = {
    "Tuned": lambda r: format_seconds(r.tuned),
    "Export": lambda r: format_seconds(r.guessed),
    "Of tuned speed": lambda r: shown(r.tuned / r.guessed, "{:.0%}"),
    "Wall time": lambda r: format_seconds(r.export_seconds),
    **{f"With {level}": partial(GuessResult.speed_at, level=level) for level in _LEVELS},
}


def _measure(suite: Suite, name: str, folder: Path) -> GuessResult:
    kernel, fresh = examples([name])[name], emptied(folder / "guessed")
    exported = export(kernel, EXPORT_BUDGET, 1, fresh)
    guessed = build_export(exported, fresh).output
    tuned = build_export(tune(kernel, suite.budget, 1, folder), folder).output
    levels = {n: build_export(exported, fresh, f"--iree-opt-level={n}").output for n in _LEVELS}
    modules = list(dict.fromkeys([tuned, guessed, *levels.values()]))
    with LocalExecutor(1) as executor:
        timings = executor.race(modules, FUNCTION, kernel.values, _RACE_SECONDS)
    if failed := [timing.reason for timing in timings if not timing.cost]:
        raise TunerError(f"a build failed in the race: {failed[0]}")
    costs = {module: timing.cost or 0.0 for module, timing in zip(modules, timings, strict=True)}
    others = {n: None if module == guessed else costs[module] for n, module in levels.items()}
    return GuessResult(costs[tuned], costs[guessed], others, exported.seconds)


def _report(results: Mapping[str, GuessResult]) -> str:
    shares = {name: r.tuned / r.guessed for name, r in results.items()}
    return f"{table(_COLUMNS, results)}\n\n{overview('a tune', shares)}"


def main() -> int:
    """Runs the command."""
    parser = parser_for("first_guesses", __doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all kernels")
    options = parser.parse_args()
    suite, names = Suite.of(options), list(examples(options.names))
    return suite.run(Journal[GuessResult], names, partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
