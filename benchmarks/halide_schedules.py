"""Tunes Halide generators, and compares each winner with Halide's autoschedulers.

With --hvx, it compares the depthwise convolution's winner with two plain schedules on Hexagon.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tuner
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.halide_rivals import AUTOSCHEDULERS, DEPTHWISE_FOR_HVX, autoscheduled, with_rivals
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for, require
from executors.base import Limits
from executors.local import LocalExecutor
from results.units import format_cost, format_seconds
from tuner.generators import read_generator
from tuner.options.settings import ProgramOptions
from tuner.search.custom import task_of
from tuner.targets import resolve_target

_ROOT = Path(__file__).parents[1]
_OTHERS = _ROOT / "tests" / "support" / "generators.py"
_DEPTHWISE = ("56x56x128xu8", "3x3x128xu8", "128xi32", "120", "131", "1518500250", "8", "128")
EXAMPLES = {
    name: ProgramOptions(_ROOT / "examples" / "halide" / f"{name}.py", None, inputs)
    for name, inputs in {
        "depthwise": _DEPTHWISE,
        "blur": ("1540x2564xu16",),
        "matmul": ("512x768xf32", "768x1024xf32"),
    }.items()
}
_CASES = EXAMPLES | {
    name: ProgramOptions(_OTHERS, name, inputs)
    for name, inputs in {
        "corners": ("3x768x1024xf32", "768x1024xf32"),
        "softmax": ("256x1000xf32",),
        "conv": ("30x30x64xf32", "3x3x64x64xf32"),
        "sharpen": ("3x770x1028xi16", "0.5"),
        "in_place_product": ("500x500xf32", "500x500xf32"),
    }.items()
}
_RIVAL_LIMITS = Limits(compile_timeout=300)
_RACE_SECONDS = 6.0
_TUNED = "tuned"


@dataclass(frozen=True)
class Entry:
    """One schedule. Without a cost, ``reason`` says what became of it."""

    cost: float | None
    compile_seconds: float | None
    reason: str


@dataclass(frozen=True)
class Comparison:
    """The winner and its rivals by name, and the search that found it."""

    entries: dict[str, Entry]
    measure: str
    trials: dict[str, int]
    seconds: float
    longest_compile: float

    @property
    def speedup(self) -> float | None:
        rivals = (each.cost for name, each in self.entries.items() if name != _TUNED and each.cost)
        return ratio(min(rivals, default=None), self.entries[_TUNED].cost)


def _measure(suite: Suite, is_hvx: bool, name: str, folder: Path) -> Comparison:
    source, db = _CASES[name], folder / "tuning.db"
    target = resolve_target("hexagon-hvx128") if is_hvx else suite.target
    result = tuner.tune(
        source.path,
        function=source.function,
        inputs=source.inputs,
        targets=[target.name],
        threads=target.threads,
        budget=suite.budget,
        db=db,
        out=folder,
    )
    tuned, kernel = result.targets[target.name], read_generator(source, target)
    scripts = DEPTHWISE_FOR_HVX if is_hvx else autoscheduled(kernel, target.threads)
    kernel, rivals = with_rivals(kernel, source.path, scripts)
    task, configs = task_of(kernel, target), [tuned.dispatches[0].config, *rivals]
    with LocalExecutor(target.threads, target=target) as executor:
        outcomes = [executor.try_config(task, each, _RIVAL_LIMITS).result() for each in configs]
        right = [each for each, outcome in zip(configs, outcomes, strict=True) if outcome.cost]
        timings = iter(executor.race_configs(task, right, _RACE_SECONDS, _RIVAL_LIMITS))
    entries = {
        name: Entry(next(timings).cost if each.cost else None, each.compile_seconds, each.reason)
        for name, each in zip([_TUNED, *scripts], outcomes, strict=True)
    }
    longest = float(tuner.trials(db=db)["compile_seconds"].max())
    return Comparison(entries, target.measure, dict(tuned.trials), result.elapsed_seconds, longest)


def _cost(name: str, row: Comparison) -> str:
    return format_cost(row.entries[name].cost, row.measure)


def _host_report(rows: Mapping[str, Comparison]) -> str:
    columns: Columns[Comparison] = {
        **{name: partial(_cost, name) for name in (_TUNED, *AUTOSCHEDULERS)},
        "Speedup": lambda row: shown(row.speedup),
        "Trials": lambda row: str(sum(row.trials.values())),
    }
    speedups = {name: row.speedup for name, row in rows.items()}
    failures = (
        f"{name} on {case}: {entry.reason}"
        for case, row in rows.items()
        for name, entry in row.entries.items()
        if not entry.cost
    )
    return "\n\n".join([table(columns, rows), overview("the best of them", speedups), *failures])


def _hvx_report(rows: Mapping[str, Comparison]) -> str:
    columns: Columns[Entry] = {
        "Compile time": lambda entry: format_seconds(entry.compile_seconds),
        "Cost": lambda entry: format_cost(entry.cost, "packets") if entry.cost else entry.reason,
    }
    return "".join(
        f"{table(columns, row.entries)}\n\nIn {format_seconds(row.seconds)}, the trials were "
        f"{row.trials}. The longest compile took {format_seconds(row.longest_compile)}."
        for row in rows.values()
    )


def main() -> int:
    """Runs the command."""
    parser = parser_for("halide_schedules", __doc__, budget="2m")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(_CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--hvx", action="store_true")
    options = parser.parse_args()
    require("halide")
    if unknown := set(options.cases) - set(_CASES):
        parser.error(f"no case is named {unknown.pop()}")
    suite, names = Suite.of(options), ["depthwise"] if options.hvx else options.cases or EXAMPLES
    report = _hvx_report if options.hvx else _host_report
    return suite.run(
        Journal[Comparison], list(names), partial(_measure, suite, options.hvx), report
    )


if __name__ == "__main__":
    launch(main)
