"""Tunes whole models, and races each against stock IREE, its own runtime and OpenVINO."""

import argparse
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import Lap, race
from benchmarks.peers.side import Loader
from benchmarks.peers.sides import iree_side, litert_side, onnxruntime_side, openvino_side
from benchmarks.stock import DATA_TILED, DEFAULT, StockCache
from benchmarks.suite import Suite, emptied, launch, parser_for, require
from benchmarks.tuning import EXPORT_BUDGET, Tuning, build_export, export, tune
from benchmarks.zoo import (
    MODELS,
    OPENVINO,
    PEER,
    add_model_options,
    capping,
    imported,
    require_known,
)
from executors.base import Build
from executors.local import LocalExecutor
from executors.outcome import Status
from results.units import format_seconds
from tuner.errors import TunerError

_TUNED, _GUESSED = "tuned", "guessed"
_RUNTIMES = {".onnx": onnxruntime_side, ".tflite": litert_side}


@dataclass(frozen=True)
class ModelResult:
    """One model. Times are by the name of the build, and from one race.

    Attributes:
        peer_difference: The largest difference between an element of the peer's output and ours.
        export: The run of ``tuner export`` from an empty store, if one was asked for.
    """

    tuning: Tuning
    model_bytes: int
    seconds: Mapping[str, float]
    compile_seconds: Mapping[str, float]
    compile_budget: float | None
    peer_version: str | None
    peer_difference: float | None
    export: Tuning | None = None

    def speedup(self, *others: str) -> float | None:
        """Compares the tuned build with the fastest of some others."""
        fastest = min(filter(None, map(self.seconds.get, others)), default=None)
        return ratio(fastest, self.seconds[_TUNED])


_COLUMNS: Columns[ModelResult] = {
    "Default": lambda r: format_seconds(r.seconds[DEFAULT]),
    "Data-tiled": lambda r: format_seconds(r.seconds.get(DATA_TILED)),
    "Tuned": lambda r: format_seconds(r.seconds[_TUNED]),
    "Peer": lambda r: format_seconds(r.seconds.get(PEER)),
    "OpenVINO": lambda r: format_seconds(r.seconds.get(OPENVINO)),
    "Over best stock": lambda r: shown(r.speedup(DEFAULT, DATA_TILED)),
    "Over peer": lambda r: shown(r.speedup(PEER)),
    "Over OpenVINO": lambda r: shown(r.speedup(OPENVINO)),
    "Difference from peer": lambda r: shown(r.peer_difference, "{:.2g}"),
    "Default compile": lambda r: format_seconds(r.compile_seconds[DEFAULT]),
    "Tuned compile": lambda r: format_seconds(r.compile_seconds[_TUNED]),
    "Compile budget": lambda r: format_seconds(r.compile_budget),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "Trials": lambda r: str(r.tuning.trial_count),
    "Model MB": lambda r: f"{r.model_bytes / 1e6:.1f}",
    "Driver MB": lambda r: shown(ratio(r.tuning.peak_bytes, 1e6), "{:.0f}"),
}
_EXPORT_COLUMNS: Columns[ModelResult] = {
    "Export": lambda r: format_seconds(r.seconds[_GUESSED]),
    "Of tuned speed": lambda r: shown(ratio(r.seconds[_TUNED], r.seconds[_GUESSED]), "{:.0%}"),
    "Wall time": lambda r: format_seconds(r.export.seconds if r.export else None),
    "Default compile": _COLUMNS["Default compile"],
}


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> ModelResult:
    model, threads = MODELS[name], suite.target.threads
    kernel = model.kernel(options.models)
    builds = _stock_builds(suite, kernel, folder)
    limit, cap = capping(options.compile_budget_share, builds[DEFAULT].seconds)
    tuning = tune(kernel, suite.budget, threads, folder, *cap)
    builds[_TUNED] = build_export(tuning, folder)
    modules = {key: build.output for key, build in builds.items()}
    exported = (
        export(kernel, EXPORT_BUDGET, threads, emptied(folder / _GUESSED))
        if options.export
        else None
    )
    if exported:
        modules[_GUESSED] = (folder / _GUESSED / "export/host/module.vmfb").read_bytes()
    loaders: dict[str, Loader] = {
        key: partial(iree_side, module, FUNCTION, threads) for key, module in modules.items()
    }
    peers = _peers(MODELS[model.peer_model or name].kernel(options.models).path, threads)
    loaders |= {key: peer for key, peer in peers.items() if key in model.peers}
    laps = dict(
        zip(loaders, race(list(loaders.values()), model.values(kernel), threads), strict=True)
    )
    (_check_quantized if model.quantizes else _check)(laps)
    peer, ours = laps.get(PEER), laps[_TUNED].result.astype(np.float64)
    return ModelResult(
        tuning,
        kernel.path.stat().st_size,
        {key: lap.seconds for key, lap in laps.items()},
        {key: build.seconds for key, build in builds.items()},
        limit,
        peer.version if peer else None,
        float(np.abs(ours - peer.result).max()) if peer else None,
        exported,
    )


def _peers(path: Path, threads: int) -> dict[str, Loader]:
    sides = {PEER: _RUNTIMES[path.suffix]}
    if importlib.util.find_spec("openvino"):
        sides[OPENVINO] = openvino_side
    return {name: partial(side, path, threads=threads) for name, side in sides.items()}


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
    for name in (DEFAULT, PEER) if ours.dtype.kind == "f" else (DEFAULT,):
        if name in laps and (difference := strict_disagreement([laps[name].result], [ours])):
            raise TunerError(f"the export disagrees with the {name}: {difference}")


def _check_quantized(laps: Mapping[str, Lap]) -> None:
    """Roundings flip between any two runtimes, so the peer shows how far a right result may lie."""
    ours, theirs = (np.linalg.norm(laps[n].result - laps[DEFAULT].result) for n in (_TUNED, PEER))
    if not ours <= 2 * theirs:
        raise TunerError(
            f"the export is {ours:.3g} from the default, and the peer only {theirs:.3g}"
        )


def _report(results: Mapping[str, ModelResult]) -> str:
    speedups = {name: r.speedup(DEFAULT, DATA_TILED) for name, r in results.items()}
    peers = [f"The peer of {n} is {r.peer_version}." for n, r in results.items() if r.peer_version]
    leads = overview("the peers", {name: r.speedup(PEER) for name, r in results.items()})
    exports = {name: r for name, r in results.items() if r.export}
    tables = [table(_COLUMNS, results), *([table(_EXPORT_COLUMNS, exports)] if exports else [])]
    return "\n\n".join([*tables, overview("best stock", speedups), leads, *peers])


def main() -> int:
    """Runs the command."""
    parser = parser_for("models", __doc__)
    add_model_options(parser, list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--export", action="store_true", help="also race an export with no search")
    options = parser.parse_args()
    require("ai_edge_litert", "huggingface_hub", "onnxruntime")
    require_known(options.names)
    suite = Suite.of(options)
    measure = partial(_measure, suite, options)
    return suite.run(Journal[ModelResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
