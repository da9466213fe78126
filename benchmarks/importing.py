"""Exports models as their makers saved them, and races each against onnxruntime."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tuner
from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import Kernel
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.makers import MODELS, Feed, MakersModel
from benchmarks.peers.duel import race
from benchmarks.peers.sides import joined, onnxruntime_side, session_side
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import export
from benchmarks.zoo import add_folder_option
from dispatch_ir.sample import Array
from results.export import read_exports
from results.units import format_seconds
from tuner.errors import InputError, TunerError

_NUDGE = 2.0**-20


@dataclass(frozen=True)
class ImportResult:
    """One model.

    Attributes:
        error: Its distance from onnxruntime on unseen inputs, over the norm of its output.
    """

    seconds: float
    peer_seconds: float
    export_seconds: float
    compile_seconds: float | None
    error: float


_COLUMNS: Columns[ImportResult] = {
    "Tuned": lambda r: format_seconds(r.seconds),
    "onnxruntime": lambda r: format_seconds(r.peer_seconds),
    "Over it": lambda r: shown(r.peer_seconds / r.seconds),
    "Error": lambda r: f"{r.error:.0e}",
    "Export": lambda r: format_seconds(r.export_seconds),
    "Its compile": lambda r: format_seconds(r.compile_seconds),
}


def _error(model: MakersModel, ours: Any, peer: Any) -> float:
    """A chaotic model may differ twice as much as it does from itself on nudged inputs."""
    feed = model.inputs(np.random.default_rng(1), model.unseen_size or model.sizes[0])
    expected, found = peer.run(None, feed), ours.run(None, feed)
    if [each.shape for each in found] != [each.shape for each in expected]:
        raise TunerError("the export's outputs have other shapes than onnxruntime's")
    error = _distance(found, expected)
    if not model.is_chaotic:
        if difference := strict_disagreement(expected, found):
            raise TunerError(f"the export disagrees with onnxruntime: {difference}")
    elif error > 2 * (own := _distance(peer.run(None, _nudged(feed)), expected)):
        raise TunerError(
            f"the export is {error:.2g} from onnxruntime, which is {own:.2g} from itself"
        )
    return error


def _distance(found: Sequence[Array], expected: Sequence[Array]) -> float:
    got, wanted = (joined(each).astype(np.float64) for each in (found, expected))
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def _nudged(feed: Feed) -> Feed:
    return {
        name: x * np.float32(1 + _NUDGE) if x.dtype.kind == "f" else x for name, x in feed.items()
    }


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> ImportResult:
    import onnxruntime

    model, threads = MODELS[name], suite.target.threads
    path, peer_path = model.paths(options.models)
    feeds = [model.inputs(np.random.default_rng(0), size) for size in model.sizes]
    for number, feed in enumerate(feeds):
        np.savez(folder / f"call{number}.npz", allow_pickle=False, **feed)
    calls = (f"--call=@{folder}/call{number}.npz" for number in range(len(feeds)))
    tuning = export(Kernel(path, ()), suite.budget, threads, folder, *calls)
    plain = onnxruntime.SessionOptions()  # Its optimizer may round activations to 8 bits.
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(peer_path, plain)
    error = _error(model, tuner.load(folder / "export"), peer)
    names = [each.name for each in peer.get_inputs()]
    sides = (
        partial(session_side, folder / "export", names, threads),
        partial(onnxruntime_side, peer_path, threads=threads),
    )
    ours, theirs = race(sides, [feeds[0][each] for each in names], threads)
    [exported] = read_exports(folder / "export")
    return ImportResult(
        ours.seconds, theirs.seconds, tuning.seconds, exported.verdict.compile_seconds, error
    )


def _report(results: Mapping[str, ImportResult]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("importing", __doc__, "10m")
    parser.add_argument(
        "names", nargs="*", default=list(MODELS), metavar="NAME", help=", ".join(MODELS)
    )
    add_folder_option(parser)
    options = parser.parse_args()
    require("huggingface_hub", "onnxruntime")
    if unknown := [name for name in options.names if name not in MODELS]:
        raise InputError(f"there is no model named {unknown[0]}: choose from {', '.join(MODELS)}")
    suite = Suite.of(options)
    return suite.run(
        Journal[ImportResult], options.names, partial(_measure, suite, options), _report
    )


if __name__ == "__main__":
    launch(main)
