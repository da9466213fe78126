"""Exports and tunes whole models, and races each against its runtime, OpenVINO and stock IREE."""

import argparse
import importlib.util
from collections.abc import Mapping, Sequence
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
from benchmarks.peers.sides import (
    iree_side,
    joined,
    litert_side,
    onnxruntime_side,
    openvino_side,
    plain_session,
)
from benchmarks.stock import DATA_TILED, DEFAULT, StockCache
from benchmarks.suite import Suite, launch, parser_for, require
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
from dispatch_ir.sample import Array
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
        export: The run of ``tuner export`` from an empty store. Without a search it is ``tuning``.
    """

    tuning: Tuning
    seconds: Mapping[str, float]
    compile_seconds: Mapping[str, float]
    compile_budget: float | None
    peer_version: str | None
    peer_difference: float | None
    export: Tuning

    def speedup(self, *others: str) -> float | None:
        """Compares the tuned build with the fastest of some others."""
        fastest = min(filter(None, map(self.seconds.get, others)), default=None)
        return ratio(fastest, self.seconds[_TUNED])


_COLUMNS: Columns[ModelResult] = {
    "Ours": lambda r: format_seconds(r.seconds[_TUNED]),
    "Its runtime": lambda r: format_seconds(r.seconds.get(PEER)),
    "OpenVINO": lambda r: format_seconds(r.seconds.get(OPENVINO)),
    "Over the faster": lambda r: shown(r.speedup(PEER, OPENVINO)),
    "Over best stock": lambda r: shown(r.speedup(DEFAULT, DATA_TILED)),
    "Over the export": lambda r: shown(r.speedup(_GUESSED)),
    "Trials": lambda r: str(r.tuning.trial_count),
    "Export": lambda r: format_seconds(r.export.seconds),
    "Compile": lambda r: format_seconds(r.compile_seconds[_TUNED]),
    "Compile budget": lambda r: format_seconds(r.compile_budget),
    "Difference from peer": lambda r: shown(r.peer_difference, "{:.2g}"),
    "Driver MB": lambda r: shown(ratio(r.tuning.peak_bytes, 1e6), "{:.0f}"),
}


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> ModelResult:
    model, threads = MODELS[name], suite.target.threads
    kernel = model.kernel(options.models)
    builds = _stock_builds(suite, kernel, folder)
    if DEFAULT not in builds and (options.compile_budget_share or kernel.path.suffix == ".tflite"):
        raise TunerError("IREE's default does not compile it")
    limit, cap = capping(
        options.compile_budget_share, builds[DEFAULT].seconds if DEFAULT in builds else 0
    )
    tuning = exported = export(kernel, EXPORT_BUDGET, threads, folder, *cap)
    modules = {}
    if not options.export:
        modules[_GUESSED] = (folder / "export/host/module.vmfb").read_bytes()
        tuning = tune(kernel, suite.budget, threads, folder, *cap)
    builds[_TUNED] = build_export(tuning, folder)
    modules |= {key: build.output for key, build in builds.items()}
    loaders: dict[str, Loader] = {
        key: partial(iree_side, module, FUNCTION, threads) for key, module in modules.items()
    }
    peers = _peers(MODELS[model.peer_model or name].kernel(options.models).path, threads)
    loaders |= {key: peer for key, peer in peers.items() if key in model.peers}
    laps = dict(
        zip(loaders, race(list(loaders.values()), model.values(kernel), threads), strict=True)
    )
    if model.quantizes:
        plain = (
            laps[DEFAULT].result
            if DEFAULT in laps
            else _op_by_op(kernel.path, model.values(kernel))
        )
        _check_quantized(laps, plain)
    else:
        _check(laps)
    peer, ours = laps.get(PEER), laps[_TUNED].result.astype(np.float64)
    return ModelResult(
        tuning,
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
    return {name: build for name, build in builds.items() if build.status is Status.OK}


def _check(laps: Mapping[str, Lap]) -> None:
    """Integers must equal the default's. A peer's need not, as it rounds them in its own way."""
    ours = laps[_TUNED].result
    for name in (DEFAULT, PEER) if ours.dtype.kind == "f" else (DEFAULT,):
        if name in laps and (difference := strict_disagreement([laps[name].result], [ours])):
            raise TunerError(f"the export disagrees with the {name}: {difference}")


def _op_by_op(path: Path, values: Sequence[Array]) -> Array:
    session = plain_session(path)
    return joined(
        session.run(
            None, {x.name: value for x, value in zip(session.get_inputs(), values, strict=True)}
        )
    )


def _check_quantized(laps: Mapping[str, Lap], plain: Array) -> None:
    """Roundings flip between any two runtimes, so the peer shows how far a right result may lie."""
    ours, theirs = (np.linalg.norm(laps[n].result - plain) for n in (_TUNED, PEER))
    if not ours <= 2 * theirs:
        raise TunerError(
            f"the export is {ours:.3g} from a plain run, and the peer only {theirs:.3g}"
        )


def _report(results: Mapping[str, ModelResult]) -> str:
    rivals = {"the fastest peer": [PEER, OPENVINO], "best stock": [DEFAULT, DATA_TILED]}
    if any(_GUESSED in r.seconds for r in results.values()):
        rivals["the exports"] = [_GUESSED]
    means = (
        overview(label, {name: r.speedup(*others) for name, r in results.items()})
        for label, others in rivals.items()
    )
    peers = sorted({f"A peer is {r.peer_version}." for r in results.values() if r.peer_version})
    return "\n\n".join([table(_COLUMNS, results), *means, *peers])


def main() -> int:
    """Runs the command."""
    parser = parser_for("models", __doc__)
    add_model_options(parser, list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--export", action="store_true", help="take first guesses, with no search")
    options = parser.parse_args()
    require("ai_edge_litert", "huggingface_hub", "onnxruntime")
    require_known(options.names)
    suite = Suite.of(options)
    measure = partial(_measure, suite, options)
    return suite.run(Journal[ModelResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
