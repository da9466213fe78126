"""Tunes three models for one thread, and races each against stock IREE and its own runtime."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import Lap, Loader, race
from benchmarks.peers.side import Side
from benchmarks.peers.sides import iree_side, litert_side, onnxruntime_side
from benchmarks.stock import DATA_TILED, DEFAULT, StockCache
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import Tuning, build_export, tune
from benchmarks.zoo import MODELS, add_model_options, capping, imported, require_known
from dispatch_ir.sample import Array
from executors.base import Build
from executors.local import LocalExecutor
from executors.outcome import Status
from results.units import format_seconds
from tuner.errors import TunerError

_TUNED, _PEER = "tuned", "peer"

_PEERS: Mapping[str, Callable[[Path, Sequence[Array]], Side]] = {
    "minilm": onnxruntime_side,
    "mobilenet_v2": litert_side,
}
"""LiteRT refuses person_detect."""


@dataclass(frozen=True)
class ModelResult:
    """One model. Times are by the name of the build, and from one race.

    Attributes:
        peer_difference: The largest difference between an element of the peer's output and ours.
    """

    tuning: Tuning
    model_bytes: int
    seconds: Mapping[str, float]
    compile_seconds: Mapping[str, float]
    compile_budget: float | None
    peer_version: str | None
    peer_difference: float | None

    def speedup(self, *others: str) -> float | None:
        """Compares the tuned build with the fastest of some others."""
        fastest = min(filter(None, map(self.seconds.get, others)), default=None)
        return ratio(fastest, self.seconds[_TUNED])


_COLUMNS: Columns[ModelResult] = {
    "Default": lambda r: format_seconds(r.seconds[DEFAULT]),
    "Data-tiled": lambda r: format_seconds(r.seconds.get(DATA_TILED)),
    "Tuned": lambda r: format_seconds(r.seconds[_TUNED]),
    "Peer": lambda r: format_seconds(r.seconds.get(_PEER)),
    "Over default": lambda r: shown(r.speedup(DEFAULT)),
    "Over best stock": lambda r: shown(r.speedup(DEFAULT, DATA_TILED)),
    "Over peer": lambda r: shown(r.speedup(_PEER)),
    "Difference from peer": lambda r: shown(r.peer_difference, "{:.2g}"),
    "Default compile": lambda r: format_seconds(r.compile_seconds[DEFAULT]),
    "Tuned compile": lambda r: format_seconds(r.compile_seconds[_TUNED]),
    "Compile budget": lambda r: format_seconds(r.compile_budget),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "Trials": lambda r: str(r.tuning.trial_count),
    "Model MB": lambda r: f"{r.model_bytes / 1e6:.1f}",
    "Driver MB": lambda r: shown(ratio(r.tuning.peak_bytes, 1e6), "{:.0f}"),
}


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> ModelResult:
    model = MODELS[name]
    kernel = model.kernel(options.models)
    builds = _stock_builds(suite, kernel, folder)
    limit, cap = capping(options.compile_budget_share, builds[DEFAULT].seconds)
    tuning = tune(kernel, suite.budget, 1, folder, *cap)
    builds[_TUNED] = build_export(tuning, folder)
    loaders: dict[str, Loader] = {
        key: partial(iree_side, build.output, FUNCTION, 1) for key, build in builds.items()
    }
    if name in _PEERS:
        loaders[_PEER] = partial(_PEERS[name], kernel.path)
    laps = dict(zip(loaders, race(list(loaders.values()), model.values(kernel), 1), strict=True))
    _check(laps)
    peer, ours = laps.get(_PEER), laps[_TUNED].result.astype(np.float64)
    return ModelResult(
        tuning,
        kernel.path.stat().st_size,
        {key: lap.seconds for key, lap in laps.items()},
        {key: build.seconds for key, build in builds.items()},
        limit,
        peer.version if peer else None,
        float(np.abs(ours - peer.result).max()) if peer else None,
    )


def _stock_builds(suite: Suite, kernel: Kernel, folder: Path) -> dict[str, Build]:
    program = folder / "imported.mlirbc"
    program.write_bytes(imported(kernel))
    with LocalExecutor() as executor:
        builds = StockCache(suite.work / "stock", suite.target, executor).builds(program)
    if builds[DEFAULT].status is not Status.OK:
        raise TunerError(f"IREE's default does not compile it: {builds[DEFAULT].reason}")
    return {name: build for name, build in builds.items() if build.status is Status.OK}


def _check(laps: Mapping[str, Lap]) -> None:
    """Integers must equal the default's. A peer's need not, as it rounds them in its own way."""
    ours = laps[_TUNED].result
    for name in (DEFAULT, _PEER) if ours.dtype.kind == "f" else (DEFAULT,):
        if name in laps and (difference := strict_disagreement([laps[name].result], [ours])):
            raise TunerError(f"the export disagrees with the {name}: {difference}")


def _report(results: Mapping[str, ModelResult]) -> str:
    speedups = {name: r.speedup(DEFAULT, DATA_TILED) for name, r in results.items()}
    peers = [f"The peer of {n} is {r.peer_version}." for n, r in results.items() if r.peer_version]
    return "\n\n".join([table(_COLUMNS, results), overview("best stock", speedups), *peers])


def main() -> int:
    """Runs the command."""
    parser = parser_for("models", __doc__)
    add_model_options(parser, list(MODELS))
    options = parser.parse_args()
    require("ai_edge_litert", "huggingface_hub", "onnxruntime")
    require_known(options.names)
    suite = Suite.of(options)
    measure = partial(_measure, suite, options)
    return suite.run(Journal[ModelResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
