"""Gives the tuner and TVM's MetaSchedule the same time for one thread, and races the results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.catalog import examples
from benchmarks.figures import Columns, overview, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import Duel, duel
from benchmarks.peers.sides import tvm_side
from benchmarks.peers.tvm_search import Search, search
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import Tuning, build_export, tune
from results.units import format_seconds
from tuner.errors import InputError

_NAMES = (
    "matmul_f32_384x512x384",
    "bert_matmul_i8_384x128x512",
    "conv_nchw_bias",
    "depthwise_nhwc_dilated",
)


@dataclass(frozen=True)
class TvmResult:
    """One kernel on both sides."""

    tuning: Tuning
    search: Search
    duel: Duel


_COLUMNS: Columns[TvmResult] = {
    "Tuned": lambda r: format_seconds(r.duel.seconds),
    "TVM": lambda r: format_seconds(r.duel.peer_seconds),
    "Speedup": lambda r: shown(r.duel.speedup),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "TVM's wall time": lambda r: format_seconds(r.search.seconds),
    "Trials": lambda r: str(r.tuning.trial_count),
    "TVM's trials": lambda r: str(r.search.trials),
}


def _measure(suite: Suite, name: str, folder: Path) -> TvmResult:
    kernel = examples([name])[name]
    tuning = tune(kernel, suite.budget, 1, folder)
    module = build_export(tuning, folder).output
    theirs = search(name, kernel.values, max(suite.budget, tuning.seconds), folder)
    return TvmResult(tuning, theirs, duel(module, partial(tvm_side, theirs), kernel.values, 1))


def _report(results: Mapping[str, TvmResult]) -> str:
    summary = overview("MetaSchedule", {name: r.duel.speedup for name, r in results.items()})
    versions = sorted({f"The peer is {r.duel.peer_version}." for r in results.values()})
    return "\n\n".join([table(_COLUMNS, results), summary, *versions])


def main() -> int:
    """Runs the command."""
    parser = parser_for("tvm_race", __doc__)
    parser.add_argument("names", nargs="*", default=_NAMES, metavar="NAME", help=", ".join(_NAMES))
    options = parser.parse_args()
    require("tvm", "xgboost", "cloudpickle")
    if unknown := [name for name in options.names if name not in _NAMES]:
        raise InputError(f"{unknown[0]} is not written in TVM: choose from {', '.join(_NAMES)}")
    suite = Suite.of(options)
    return suite.run(Journal[TvmResult], options.names, partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
