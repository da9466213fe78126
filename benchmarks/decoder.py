"""Tunes a language model, and races its prefill and decoding against onnxruntime or llama.cpp."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import decoder_files, real_samples
from benchmarks.catalog import Kernel
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.peers import decoders
from benchmarks.peers.duel import race
from benchmarks.suite import Suite, launch, parser_for, require
from benchmarks.tuning import Tuning, export, tune
from benchmarks.zoo import add_folder_option
from results.units import format_seconds

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BITS = {"f32": 32, "int8": 8, "int4": 4}
_PROMPT, _PASSAGES = 128, 12
_TEXT = (
    "A compiler turns a program into code for a machine, and a tuner finds out which code is fast. "
)
_SCALE_BITS = 32
_READ_BYTES = 512 << 20


@dataclass(frozen=True)
class DecoderResult:
    """Each pair of times has ours and then the peer's, from one race.

    Attributes:
        same_tokens: How many of the generated tokens are the peer's, up to the first that is not.
        token_bytes: The weights that one step reads.
        bandwidth: The bytes that the same cores read in a second, if they do nothing else.
    """

    tuning: Tuning
    peer: str
    prefill: tuple[float, float]
    decoding: tuple[float, float]
    same_tokens: int
    token_bytes: float
    bandwidth: float
    perplexity: tuple[float, float]


_COLUMNS: Columns[DecoderResult] = {
    "Peer": lambda r: r.peer,
    "Prefill": lambda r: format_seconds(r.prefill[0]),
    "Peer's prefill": lambda r: format_seconds(r.prefill[1]),
    "Prefill over peer": lambda r: shown(r.prefill[1] / r.prefill[0]),
    "Token": lambda r: format_seconds(r.decoding[0]),
    "Peer's token": lambda r: format_seconds(r.decoding[1]),
    "Decoding over peer": lambda r: shown(r.decoding[1] / r.decoding[0]),
    "GB/s": lambda r: f"{r.token_bytes / r.decoding[0] / 1e9:.1f} of {r.bandwidth / 1e9:.1f}",
    "Perplexity": lambda r: f"{r.perplexity[0]:.2f} against {r.perplexity[1]:.2f}",
    "Same tokens": lambda r: str(r.same_tokens),
    "Over default": lambda r: shown(r.tuning.speedup),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "Driver MB": lambda r: f"{(r.tuning.peak_bytes or 0) / 1e6:.0f}",
}


@cache
def _model() -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        _MODEL, attn_implementation="eager", dtype=torch.float32
    )


def files_of(name: str, folder: Path) -> tuple[Path, Path]:
    """Gives our file and the peer's, and writes those that are missing."""
    from examples.generate import export_onnx

    ours = (folder / f"decoder_{name}.onnx").resolve()
    if name == "f32":
        if not ours.exists():
            export_onnx(_model(), ours)
        return ours, ours
    if not ours.exists():
        decoder_files.quantize_onnx(files_of("f32", folder)[0], ours, _BITS[name])
    if not (theirs := ours.with_suffix(".gguf")).exists():
        decoder_files.write_gguf(_model(), theirs, _BITS[name])
    return ours, theirs


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> DecoderResult:
    from transformers import AutoTokenizer

    from examples.generate import calls_of, empty_cache

    (ours, theirs), config = files_of(name, options.models), _model().config
    threads, kernel, empty = suite.target.threads, Kernel(ours, ()), empty_cache(config)
    flags = [f"--call={call}" for call in calls_of(config, _PROMPT, decoders.GENERATED)]
    run = export if options.export else tune
    tuning = run(
        kernel, suite.budget, threads, folder, "--external-weights", "--fixed-cache", *flags
    )
    peer = partial(decoders.on_onnxruntime, theirs, empty, threads)
    runtimes = (
        partial(decoders.on_iree, folder / "export", threads),
        peer if ours == theirs else partial(decoders.on_llama_cpp, theirs, threads),
    )
    prompt = [np.array(AutoTokenizer.from_pretrained(_MODEL)(_TEXT * 8).input_ids[:_PROMPT])]
    first, second = race([partial(decoders.prefill_side, e) for e in runtimes], prompt, threads)
    sides = [partial(decoders.decoding_side, each) for each in runtimes]
    own, other, plain = race([*sides, partial(decoders.reading_side, _READ_BYTES)], prompt, threads)
    passages = [
        each["input_ids"][0] for each in real_samples.passages(_MODEL, ["input_ids"], _PASSAGES)[1]
    ]
    judged = race([partial(decoders.perplexity_side, e) for e in runtimes], passages, threads)
    bits = _BITS[name] + (ours != theirs) * _SCALE_BITS / decoder_files.GROUP
    return DecoderResult(
        tuning,
        other.version,
        (first.seconds, second.seconds),
        (own.seconds, other.seconds),
        int(np.cumprod(own.result == other.result).sum()),
        _model().num_parameters() * bits / 8,
        _READ_BYTES / plain.seconds,
        (float(judged[0].result), float(judged[1].result)),
    )


def _report(results: Mapping[str, DecoderResult]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("decoder", __doc__, budget="10m")
    parser.add_argument("names", nargs="*", default=list(_BITS), help=", ".join(_BITS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--export", action="store_true", help="take first guesses, with no search")
    add_folder_option(parser)
    options = parser.parse_args()
    require("gguf", "llama_cpp", "onnxruntime", "onnx_ir", "transformers")
    suite = Suite.of(options)
    return suite.run(
        Journal[DecoderResult], options.names, partial(_measure, suite, options), _report
    )


if __name__ == "__main__":
    launch(main)
