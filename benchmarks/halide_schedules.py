"""Tunes Halide generators, and compares each winner with Halide's autoschedulers.

With --halide, the generators are Halide's own applications, and their authors' schedules race too.
With --hvx, it compares the depthwise convolution's winner with two plain schedules on Hexagon.
"""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import tuner
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.halide_rivals import DEPTHWISE_FOR_HVX
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for, require
from executors.base import Limits
from executors.local import LocalExecutor
from halide_kernels.autoschedulers import AUTOSCHEDULERS
from halide_kernels.hooks import Scripts, build
from halide_kernels.space import ScheduleSpace
from results.units import format_cost, format_seconds
from search_spaces.space import DEFAULT, Config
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
_TUNED, _AUTHORS = "tuned", "authors"
_APPS = ("blur", "bilateral_grid", "unsharp", "max_filter", "depthwise_separable_conv")
_APP_INPUTS = {
    "blur": ("2560x1536xu16",),
    "max_filter": ("3x480x640xf32",),  # Unscheduled, it takes a minute at its own estimates.
    "depthwise_separable_conv": (
        *("16xf32", "3x3x32x2xf32", "4x112x112x32xf32", "32x16xf32"),
        "4x112x112x16xf32",
    ),
}
"""The others have estimates that decide all sizes."""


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
        others = (e.cost for name, e in self.entries.items() if name not in (_TUNED, _AUTHORS))
        return ratio(min(filter(None, others), default=None), self.entries[_TUNED].cost)

    @property
    def over_authors(self) -> float | None:
        return ratio(self.entries[_AUTHORS].cost, self.entries[_TUNED].cost)


def _source(halide: Path | None, name: str, folder: Path) -> ProgramOptions:
    if not halide:
        return _CASES[name]
    from benchmarks.halide_apps import generator_file

    return ProgramOptions(generator_file(name, halide, folder), None, _APP_INPUTS.get(name, ()))


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> Comparison:
    """The rivals are built again, with all the time that they need, and race in one run."""
    source, db = _source(options.halide, name, folder), folder / "tuning.db"
    target = resolve_target("hexagon-hvx128") if options.hvx else suite.target
    result = tuner.tune(
        source.path,
        function=source.function,
        inputs=source.inputs,
        targets=[target.name],
        threads=target.threads,
        budget=suite.budget,
        compile_timeout=options.compile_timeout,
        db=db,
        out=folder,
    )
    tuned, kernel = result.targets[target.name], read_generator(source, target)
    if options.hvx:
        assert isinstance(kernel.build, partial) and isinstance(kernel.space, ScheduleSpace)
        plain = partial(build, kernel.build.args[0], Scripts(kernel.space, DEPTHWISE_FOR_HVX))
        kernel = replace(kernel, build=plain, rivals=tuple(DEPTHWISE_FOR_HVX))
    sides = {_TUNED: tuned.dispatches[0].config} | {n: Config(n, {}) for n in kernel.rivals}
    sides |= {_AUTHORS: DEFAULT} if options.halide else {}
    task, configs = task_of(kernel, target), list(sides.values())
    with LocalExecutor(target.threads, target=target) as executor:
        outcomes = [executor.try_config(task, each, _RIVAL_LIMITS).result() for each in configs]
        right = [each for each, outcome in zip(configs, outcomes, strict=True) if outcome.cost]
        timings = iter(executor.race_configs(task, right, _RACE_SECONDS, _RIVAL_LIMITS))
    entries = {
        name: Entry(next(timings).cost if each.cost else None, each.compile_seconds, each.reason)
        for name, each in zip(sides, outcomes, strict=True)
    }
    longest = float(tuner.trials(db=db)["compile_seconds"].max())
    return Comparison(entries, target.measure, dict(tuned.trials), result.elapsed_seconds, longest)


def _cost(name: str, row: Comparison) -> str:
    return format_cost(row.entries[name].cost, row.measure)


def _host_report(rows: Mapping[str, Comparison]) -> str:
    authors = [_AUTHORS] * any(_AUTHORS in row.entries for row in rows.values())
    columns: Columns[Comparison] = {
        **{name: partial(_cost, name) for name in (_TUNED, *AUTOSCHEDULERS, *authors)},
        "Speedup": lambda row: shown(row.speedup),
        **{f"Over {each}": lambda row: shown(row.over_authors) for each in authors},
        "Trials": lambda row: str(sum(row.trials.values())),
    }
    means = [overview("the best autoscheduler", {name: row.speedup for name, row in rows.items()})]
    if authors:
        means.append(overview("the authors", {n: row.over_authors for n, row in rows.items()}))
    failures = (
        f"{name} on {case}: {entry.reason}"
        for case, row in rows.items()
        for name, entry in row.entries.items()
        if not entry.cost
    )
    return "\n\n".join([table(columns, rows), *means, *failures])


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
    parser.add_argument("--halide", type=Path, metavar="DIR", help="a clone of Halide's repository")
    parser.add_argument("--compile-timeout", default="10s")
    options = parser.parse_args()
    require("halide")
    if not options.halide and (unknown := set(options.cases) - set(_CASES)):
        parser.error(f"no case is named {unknown.pop()}")
    usual = _APPS if options.halide else ["depthwise"] if options.hvx else EXAMPLES
    suite, report = Suite.of(options), _hvx_report if options.hvx else _host_report
    names = list(options.cases or usual)
    return suite.run(Journal[Comparison], names, partial(_measure, suite, options), report)


if __name__ == "__main__":
    launch(main)
