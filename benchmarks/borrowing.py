"""Exports shapes that were never tuned from a store of others, and races full tunes of them."""

import argparse
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.journal import Journal
from benchmarks.stock import StockCache
from benchmarks.suite import Suite, emptied, launch, parser_for, progress
from benchmarks.tuning import EXPORT_BUDGET, Tuning, build_export, export, tune
from dispatch_ir.families.canonical import OPERANDS, operand_shape
from dispatch_ir.families.summary import Summary
from executors.base import Build, Executor
from executors.local import LocalExecutor
from executors.outcome import Status
from results.errors import ResultsError
from results.query import parse_request
from results.store import Store
from results.units import format_seconds
from tuner.errors import InputError, TunerError
from tuner.frontend.plain_ops import plain_program
from tuner.options.settings import parse_duration

_STORED = (
    "matmul_64x64x64_f32",
    "matmul_256x256x256_f32",
    "matmul_512x384x512_f32",
    "matmul_127x251x509_f32",
    "matmul_32x1024x512_f32",
    "matmul_1024x48x192_f32",
    "matmul_384x128x512_i8",
    "matmul_100x300x200_i8",
    "conv_1x56x56x32x32x3x3_f32",
    "conv_1x14x14x128x128x3x3_f32",
    "conv_1x64x64x3x24x5x5_f32",
    "conv_1x28x28x64x64x3x3_i8",
)
_ASKED = (
    "matmul_96x80x160_f32",
    "matmul_320x320x320_f32",
    "matmul_384x768x256_f32",
    "matmul_197x197x64_f32",
    "matmul_16x768x768_f32",
    "matmul_731x101x333_f32",
    "matmul_128x512x256_i8",
    "matmul_250x90x410_i8",
    "conv_1x28x28x64x96x3x3_f32",
    "conv_1x7x7x256x192x3x3_f32",
    "conv_2x37x37x8x40x5x5_f32",
    "conv_1x20x20x96x48x3x3_i8",
)
_RACE_SECONDS = 3.0


@dataclass(frozen=True)
class BorrowingResult:
    """One shape's builds, in seconds of one race.

    Attributes:
        stock: Of those that build and run, by name.
        store: The shapes that were stored, and how long each was tuned.
    """

    borrowed: float
    tuned: float
    stock: Mapping[str, float]
    exporting: Tuning
    tuning: Tuning
    store: str

    @property
    def best_stock(self) -> float | None:
        return min(self.stock.values(), default=None)


_COLUMNS: Columns[BorrowingResult] = {
    "Best stock": lambda r: format_seconds(r.best_stock),
    "Tuned": lambda r: format_seconds(r.tuned),
    "Borrowed": lambda r: format_seconds(r.borrowed),
    "Of tuned speed": lambda r: shown(r.tuned / r.borrowed, "{:.0%}"),
    "Over best stock": lambda r: shown(ratio(r.best_stock, r.borrowed)),
    "Export time": lambda r: format_seconds(r.exporting.seconds),
    "Export trials": lambda r: str(r.exporting.trial_count),
}


@dataclass(frozen=True)
class _Bench:
    suite: Suite
    executor: Executor
    stored: tuple[str, ...]
    store_budget: float

    @cached_property
    def _store(self) -> Path:
        """Tunes each stored shape from an empty store, unless a run already has. Merges them."""
        threads = self.suite.target.threads
        home = self.suite.work / f"stored-threads{threads}-{self.store_budget:g}s"
        for name in self.stored:
            if not (home / name).exists():
                progress(f"  storing {name}")
                draft = emptied(home / f"{name}.partial")
                tune(_kernel(name, draft), self.store_budget, threads, draft)
                draft.rename(home / name)
        merged = emptied(home / "merged") / "tuning.db"
        with Store(merged, create=True) as store:
            for name in self.stored:
                with Store(home / name / "tuning.db") as part:
                    store.merge(part)
        return merged

    def measure(self, name: str, folder: Path) -> BorrowingResult:
        kernel, target = _kernel(name, folder), self.suite.target
        lent, own = emptied(folder / "borrowed"), emptied(folder / "tuned")
        shutil.copy(self._store, lent / "tuning.db")
        exporting = export(kernel, EXPORT_BUDGET, target.threads, lent)
        tuning = tune(kernel, self.suite.budget, target.threads, own)
        stock = StockCache(self.suite.work / "stock", target, self.executor).builds(kernel.path)
        ours = {"borrowed": build_export(exporting, lent), "tuned": build_export(tuning, own)}
        costs = self._race(ours | stock, kernel)
        if failed := [each for each in ours if each not in costs]:
            raise TunerError(f"the {failed[0]} build failed in the race")
        borrowed, tuned = map(costs.pop, ours)
        store = f"{len(self.stored)} shapes, each tuned for {self.store_budget:g} s"
        return BorrowingResult(borrowed, tuned, costs, exporting, tuning, store)

    def _race(self, builds: Mapping[str, Build], kernel: Kernel) -> dict[str, float]:
        modules = {name: each.output for name, each in builds.items() if each.status is Status.OK}
        timings = self.executor.race([*modules.values()], FUNCTION, kernel.values, _RACE_SECONDS)
        return {name: each.cost for name, each in zip(modules, timings, strict=True) if each.cost}


def _op(name: str) -> Summary:
    try:
        op, shape, element = name.rsplit("_", 2)
        return parse_request(op, shape, element).op
    except (ValueError, ResultsError):
        raise InputError(f"{name!r} is not a case: write one like {_ASKED[0]}") from None


def _kernel(name: str, folder: Path) -> Kernel:
    op, path = _op(name), folder / f"{name}.mlir"
    path.write_text(plain_program(op))
    shapes = (operand_shape(axes, op.named_sizes) for axes in OPERANDS[op.family][:-1])
    return Kernel(path, tuple("x".join([*map(str, shape), op.element]) for shape in shapes))


def _report(results: Mapping[str, BorrowingResult]) -> str:
    of_tuned = {name: r.tuned / r.borrowed for name, r in results.items()}
    of_stock = {name: ratio(r.best_stock, r.borrowed) for name, r in results.items()}
    stores = sorted({f"The store has {r.store}." for r in results.values()})
    overviews = overview("a full tune", of_tuned), overview("best stock", of_stock)
    return "\n\n".join([table(_COLUMNS, results), *overviews, *stores])


def _options() -> argparse.Namespace:
    parser = parser_for("borrowing", __doc__)
    parser.add_argument("cases", nargs="*", default=_ASKED, metavar="CASE", help="OP_SHAPE_TYPE")
    parser.add_argument("--stored", nargs="+", default=_STORED, metavar="CASE", help="to lend")
    parser.add_argument("--store-budget", default="60s", help="tuning time for each stored shape")
    parser.add_argument("--threads", type=int, default=1)
    return parser.parse_args()


def main() -> int:
    """Runs the command."""
    options = _options()
    suite, store_budget = Suite.of(options), parse_duration(options.store_budget, "--store-budget")
    if {*map(_op, options.cases)} & {*map(_op, options.stored)}:
        raise InputError("a shape cannot be both stored and asked for")
    with LocalExecutor(suite.target.threads) as executor:
        bench = _Bench(suite, executor, tuple(options.stored), store_budget)
        return suite.run(Journal[BorrowingResult], options.cases, bench.measure, _report)


if __name__ == "__main__":
    launch(main)
