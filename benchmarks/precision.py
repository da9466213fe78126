"""Exports models under --max-error, and judges them on samples that the job never had."""

import argparse
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import tuner
from benchmarks import exporting, makers, real_samples, zoo
from benchmarks.catalog import Kernel
from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.journal import Journal
from benchmarks.makers import Feed
from benchmarks.peers.duel import race
from benchmarks.peers.side import Loader
from benchmarks.peers.sides import (
    onnxruntime_session,
    onnxruntime_side,
    openvino_side,
    session_side,
)
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import export
from dispatch_ir.reference.comparison import relative_error
from results.export import read_exports
from results.units import format_counts, format_seconds
from tuner.errors import InputError

_EXACT, _BOUNDED, _OPENVINO, _QUANTIZED, _MATCHED = (
    "exact",
    "bounded",
    "OpenVINO",
    "int8",
    "matched",
)
_BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Case:
    """A model's file in a folder, its samples, and how onnxruntime's quantizer is used on it."""

    path: Callable[[Path], Path]
    samples: Callable[[], real_samples.Sets]
    quantize: Callable[[Path, Path, Sequence[Feed]], None] | None = None


@dataclass(frozen=True)
class PrecisionResult:
    """Times are from one race, and errors of the worst unseen sample."""

    seconds: Mapping[str, float]
    errors: Mapping[str, float]
    layers: str
    job_seconds: float

    def over(self, other: str, own: str = _BOUNDED) -> float | None:
        return ratio(self.seconds.get(other), self.seconds.get(own))


def _dynamically(source: Path, goal: Path, _: Sequence[Feed]) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, goal, per_channel=True)


def _statically(source: Path, goal: Path, samples: Sequence[Feed]) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
    quantize_static(source, goal, reader, per_channel=True, activation_type=QuantType.QUInt8)


def _resnet50(folder: Path) -> Path:
    if not (path := folder / "resnet50.onnx").exists():
        exporting.resnet50(path)
    return path.resolve()


CASES = {
    "minilm": Case(
        lambda folder: zoo.MODELS["minilm"].kernel(folder).path,
        partial(real_samples.passages, "sentence-transformers/all-MiniLM-L6-v2", _BERT_INPUTS, 32),
        _dynamically,
    ),
    "bert": Case(
        lambda folder: makers.MODELS["bert"].peer_path(folder),
        partial(real_samples.passages, "google-bert/bert-base-uncased", _BERT_INPUTS[:2], 24),
    ),
    "resnet50": Case(_resnet50, partial(real_samples.photographs, "input", 48), _statically),
    "whisper": Case(
        lambda folder: zoo.MODELS["whisper"].kernel(folder).path,
        partial(real_samples.speech, "input", 12),
    ),
}

_COLUMNS: Columns[PrecisionResult] = {
    "Exact": lambda r: format_seconds(r.seconds[_EXACT]),
    "Bounded": lambda r: format_seconds(r.seconds[_BOUNDED]),
    "Over exact": lambda r: shown(r.over(_EXACT)),
    "Error": lambda r: f"{r.errors[_BOUNDED]:.2%}",
    "Layers": lambda r: r.layers,
    "Over OpenVINO": lambda r: shown(r.over(_OPENVINO)),
    "Quantizer's error": lambda r: shown(r.errors.get(_QUANTIZED), "{:.1%}"),
    "Ours within that": lambda r: shown(r.errors.get(_MATCHED), "{:.1%}"),
    "Over its result": lambda r: shown(r.over(_QUANTIZED, _MATCHED)),
    "Job": lambda r: format_seconds(r.job_seconds),
}


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> PrecisionResult:
    case, threads = CASES[name], suite.target.threads
    path, (given, unseen) = case.path(options.models), case.samples()
    (data := folder / "samples").mkdir()
    for number, feed in enumerate(given):
        np.savez(data / f"{number:03}.npz", allow_pickle=False, **feed)
    peer = onnxruntime_session(path, threads)
    expected, names = [peer.run(None, feed) for feed in unseen], list(given[0])

    def error_of(session: Any) -> float:
        return max(map(relative_error, (session.run(None, feed) for feed in unseen), expected))

    def exported(label: str, *flags: str) -> float:
        call, out = f"--call=@{data / '000.npz'}", f"--out={folder / label}"
        seconds = export(Kernel(path, ()), suite.budget, threads, folder, call, out, *flags).seconds
        errors[label] = error_of(tuner.load(folder / label))
        sides[label] = partial(session_side, folder / label, names, threads)
        return seconds

    errors, sides = dict[str, float](), dict[str, Loader]()
    seconds = exported(_BOUNDED, f"--data={data}", f"--max-error={options.max_error}")
    exported(_EXACT)
    if case.quantize:
        case.quantize(path, quantized := folder / "quantized.onnx", given)
        errors[_QUANTIZED] = error_of(onnxruntime_session(quantized, threads))
        sides[_QUANTIZED] = partial(onnxruntime_side, quantized, threads=threads)
        exported(_MATCHED, f"--data={data}", f"--max-error={min(errors[_QUANTIZED], 0.99)}")
    if importlib.util.find_spec("openvino"):
        sides[_OPENVINO] = partial(openvino_side, path, threads=threads, is_exact=False)
    laps = race(list(sides.values()), [unseen[0][each] for each in names], threads)
    precision = read_exports(folder / _BOUNDED)[0].verdict.precision
    layers = format_counts(each.option for each in precision.layers) if precision else ""
    times = {label: lap.seconds for label, lap in zip(sides, laps, strict=True)}
    return PrecisionResult(times, errors, layers, seconds)


def _report(results: Mapping[str, PrecisionResult]) -> str:
    means = (
        overview(label, {name: each.over(other) for name, each in results.items()})
        for label, other in (("the exact exports", _EXACT), ("OpenVINO", _OPENVINO))
    )
    return "\n\n".join([table(_COLUMNS, results), *means])


def main() -> int:
    """Runs the command."""
    parser = parser_for("precision", __doc__, "10m")
    parser.add_argument(
        "names", nargs="*", default=list(CASES), metavar="NAME", help=", ".join(CASES)
    )
    parser.add_argument("--max-error", default="0.02")
    zoo.add_folder_option(parser)
    options = parser.parse_args()
    require("huggingface_hub", "onnxruntime", "skimage", "transformers")
    if unknown := [name for name in options.names if name not in CASES]:
        raise InputError(f"there is no model named {unknown[0]}: choose from {', '.join(CASES)}")
    suite = Suite.of(options)
    measure = partial(_measure, suite, options)
    return suite.run(Journal[PrecisionResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
