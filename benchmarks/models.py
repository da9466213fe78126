"""Tunes three models for one thread, and races each against stock IREE and its own runtime."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.agreement import disagreement
from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import Lap, Loader, race
from benchmarks.peers.side import Side
from benchmarks.peers.sides import iree_side, litert_side, onnxruntime_side
from benchmarks.stock import DATA_TILED, DEFAULT, StockCache
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import COMPILE_TIMEOUT, Tuning, build_export, tune
from executors.interface import Build
from executors.local import LocalExecutor
from executors.sample import Array
from search_spaces.outcome import Status
from tuner.durations import format_seconds
from tuner.errors import InputError, TunerError
from tuner.programs.importers import import_program

_TUNED, _PEER = "tuned", "peer"


@dataclass(frozen=True)
class _Model:
    """A model's file, which is in ``--models`` unless it has a Hugging Face ``repository``.

    Attributes:
        bounds: Each input lies in this range of integers, if the whole of its type will not do.
    """

    file: str
    inputs: tuple[str, ...]
    peer: Callable[[Path, Sequence[Array]], Side] | None
    repository: str | None = None
    bounds: tuple[tuple[int, int], ...] = ()


_MODELS = {
    "minilm": _Model(
        "onnx/model.onnx",
        ("1x128xi64",) * 3,
        onnxruntime_side,
        "Xenova/all-MiniLM-L6-v2",
        ((0, 30522), (1, 2), (0, 2)),
    ),
    "mobilenet_v2": _Model("mobilenet_v2_i8.tflite", ("1x3x224x224xi8",), litert_side),
    "person_detect": _Model("person_detect.tflite", ("1x96x96x1xi8",), None),  # LiteRT refuses it.
}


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

    def speedup(self, *rivals: str) -> float | None:
        """Compares the tuned build with the fastest of some others."""
        fastest = min(filter(None, map(self.seconds.get, rivals)), default=None)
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
    model = _MODELS[name]
    kernel = Kernel(_locate(model, options.models), model.inputs)
    builds = _stock_builds(suite, kernel, folder)
    share = options.compile_budget_share
    limit = share * builds[DEFAULT].seconds if share else None
    capping = [f"--compile-budget={limit:.3f}s"] if limit else []
    tuning = tune(kernel, suite.budget, 1, folder, *capping)
    builds[_TUNED] = build_export(tuning, folder)
    loaders: dict[str, Loader] = {
        key: partial(iree_side, build.output, FUNCTION, 1) for key, build in builds.items()
    }
    if model.peer:
        loaders[_PEER] = partial(model.peer, kernel.path)
    laps = dict(zip(loaders, race(list(loaders.values()), _values(model, kernel), 1), strict=True))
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


def _locate(model: _Model, folder: Path) -> Path:
    if model.repository is None:
        return (folder / model.file).resolve(strict=True)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model.repository, model.file))


def _stock_builds(suite: Suite, kernel: Kernel, folder: Path) -> dict[str, Build]:
    program = folder / "imported.mlirbc"
    program.write_bytes(import_program(kernel.path, kernel.inputs, (), COMPILE_TIMEOUT))
    with LocalExecutor() as executor:
        builds = StockCache(suite.work / "stock", suite.target, executor).builds(program)
    if builds[DEFAULT].status is not Status.OK:
        raise TunerError(f"IREE's default does not compile it: {builds[DEFAULT].reason}")
    return {name: build for name, build in builds.items() if build.status is Status.OK}


def _values(model: _Model, kernel: Kernel) -> Sequence[Array]:
    random, shapes = np.random.default_rng(0), (each.shape for each in kernel.values)
    bounded = zip(model.bounds, shapes, strict=False)
    return [random.integers(*bound, shape) for bound, shape in bounded] or kernel.values


def _check(laps: Mapping[str, Lap]) -> None:
    """Integers must equal the default's. A peer's need not, as it rounds them in its own way."""
    ours = laps[_TUNED].result
    for name in (DEFAULT, _PEER) if ours.dtype.kind == "f" else (DEFAULT,):
        if name in laps and (difference := disagreement([laps[name].result], [ours])):
            raise TunerError(f"the export disagrees with the {name}: {difference}")


def _report(results: Mapping[str, ModelResult]) -> str:
    speedups = {name: r.speedup(DEFAULT, DATA_TILED) for name, r in results.items()}
    peers = [f"The peer of {n} is {r.peer_version}." for n, r in results.items() if r.peer_version]
    return "\n\n".join([table(_COLUMNS, results), overview("best stock", speedups), *peers])


def main() -> int:
    """Runs the command."""
    parser, names = parser_for("models", __doc__), ", ".join(_MODELS)
    parser.add_argument("names", nargs="*", default=list(_MODELS), metavar="NAME", help=names)
    parser.add_argument(
        "--models", type=Path, default=Path(), metavar="DIR", help="holds the .tflite files"
    )
    parser.add_argument(
        "--compile-budget-share",
        type=float,
        metavar="SHARE",
        help="tune under a --compile-budget of this share of the default's compile time",
    )
    options = parser.parse_args()
    require("ai_edge_litert", "huggingface_hub", "onnxruntime")
    if unknown := [name for name in options.names if name not in _MODELS]:
        raise InputError(f"there is no model named {unknown[0]}: choose from {names}")
    suite = Suite.of(options)
    measure = partial(_measure, suite, options)
    return suite.run(Journal[ModelResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
