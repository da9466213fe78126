"""Exports models as their makers saved them, and races each against onnxruntime."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tuner
from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import Kernel
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.makers import MODELS, Feed, MakersModel
from benchmarks.peers.duel import race
from benchmarks.peers.sides import (
    joined,
    onnxruntime_session,
    onnxruntime_side,
    plain_session,
    session_side,
)
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import Tuning, export
from benchmarks.zoo import add_folder_option
from dispatch_ir.sample import Array
from results.export import read_exports
from results.units import format_seconds
from tuner.errors import InputError, TunerError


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


def _error(suite: Suite, model: MakersModel, paths: tuple[Path, Path], folder: Path) -> float:
    """Of a chaotic model only the shapes are compared whole. Its parts are exported again."""
    feed = model.inputs(np.random.default_rng(1), model.unseen_size or model.sizes[0])
    expected, found = (
        x.run(None, feed) for x in (plain_session(paths[1]), tuner.load(folder / "export"))
    )
    if [each.shape for each in found] != [each.shape for each in expected]:
        raise TunerError("the export's outputs have other shapes than onnxruntime's")
    if model.cut:
        (folder := folder / "cut").mkdir(exist_ok=True)
        feed = model.cut.write(paths[0], feed, path := folder / "cut.onnx")
        _export(suite, path, [feed], folder)
        sides = plain_session(path), tuner.load(folder / "export"), onnxruntime_session(path, 1)
        (*expected, wanted), (*found, ours), (*_, theirs) = (x.run(None, feed) for x in sides)
        if (error := _distance([ours], [wanted])) > 2 * (own := _distance([theirs], [wanted])):
            raise TunerError(
                f"before the cut it is {error:.2g} off, and onnxruntime only {own:.2g}"
            )
    if difference := strict_disagreement(expected, found):
        raise TunerError(f"the export disagrees with onnxruntime: {difference}")
    return _distance(found, expected)


def _distance(found: Sequence[Array], expected: Sequence[Array]) -> float:
    got, wanted = (joined(each).astype(np.float64) for each in (found, expected))
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def _export(suite: Suite, path: Path, feeds: Sequence[Feed], folder: Path) -> Tuning:
    for number, feed in enumerate(feeds):
        np.savez(folder / f"call{number}.npz", allow_pickle=False, **feed)
    calls = (f"--call=@{folder}/call{number}.npz" for number in range(len(feeds)))
    return export(Kernel(path, ()), suite.budget, suite.target.threads, folder, *calls)


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> ImportResult:
    model, threads = MODELS[name], suite.target.threads
    path, peer_path = model.paths(options.models)
    feeds = [model.inputs(np.random.default_rng(0), size) for size in model.sizes]
    tuning = _export(suite, path, feeds, folder)
    error = _error(suite, model, (path, peer_path), folder)
    names = [each.name for each in plain_session(peer_path).get_inputs()]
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
