"""Tunes f32 matmuls, and races each export against NumPy's OpenBLAS on as many threads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.catalog import Kernel
from benchmarks.figures import Columns, overview, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import Duel, duel
from benchmarks.peers.sides import blas_side
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import Tuning, build_export, tune
from dispatch_ir.families.summary import Family, Summary
from executors.processes.machine import usable_cores
from results.units import format_seconds
from tuner.errors import InputError
from tuner.frontend.plain_ops import plain_program

_SIZES = ("256", "509", "1024", "1531x1021x769", "2048")


@dataclass(frozen=True)
class BlasResult:
    """One matmul on both sides."""

    operations: int
    tuning: Tuning
    duel: Duel


_COLUMNS: Columns[BlasResult] = {
    "Tuned": lambda r: format_seconds(r.duel.seconds),
    "OpenBLAS": lambda r: format_seconds(r.duel.peer_seconds),
    "Tuned GFLOP/s": lambda r: f"{r.operations / r.duel.seconds / 1e9:.1f}",
    "OpenBLAS GFLOP/s": lambda r: f"{r.operations / r.duel.peer_seconds / 1e9:.1f}",
    "Speedup": lambda r: shown(r.duel.speedup),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "Trials": lambda r: str(r.tuning.trial_count),
}


def _case_name(size: str) -> str:
    if not re.fullmatch(r"[1-9]\d*((x[1-9]\d*){2})?", size):
        raise InputError(f"{size!r} is not a size: write 1024, or MxNxK as in 1531x1021x769")
    return size if "x" in size else "x".join([size] * 3)


def _measure(suite: Suite, name: str, folder: Path) -> BlasResult:
    (m, n, k), threads = map(int, name.split("x")), suite.target.threads
    kernel = Kernel(folder / "matmul.mlir", (f"{m}x{k}xf32", f"{k}x{n}xf32"))
    kernel.path.write_text(plain_program(Summary(Family.MATMUL, (m, n, k), ("f32",))))
    tuning = tune(kernel, suite.budget, threads, folder)
    module = build_export(tuning, folder).output
    timed = duel(module, partial(blas_side, threads), kernel.values, threads)
    return BlasResult(2 * m * n * k, tuning, timed)


def _report(results: Mapping[str, BlasResult]) -> str:
    summary = overview("OpenBLAS", {name: r.duel.speedup for name, r in results.items()})
    versions = sorted({f"The BLAS is {r.duel.peer_version}." for r in results.values()})
    return "\n\n".join([table(_COLUMNS, results), summary, *versions])


def main() -> int:
    """Runs the command."""
    parser = parser_for("blas", __doc__)
    parser.add_argument("sizes", nargs="*", default=_SIZES, metavar="SIZE", help="N, or MxNxK")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    require("threadpoolctl")
    if options.threads > (cores := len(usable_cores())):
        raise InputError(f"--threads must be at most {cores}, the number of cores")
    suite, names = Suite.of(options), [_case_name(size) for size in options.sizes]
    return suite.run(Journal[BlasResult], names, partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
