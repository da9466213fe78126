"""Races one export of MiniLM for all lengths against an export for each length alone."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.peers.duel import race
from benchmarks.peers.sides import iree_side, onnxruntime_side
from benchmarks.suite import Suite, emptied, launch, parser_for
from benchmarks.tuning import export
from benchmarks.zoo import MODELS
from results.units import format_seconds
from tuner.errors import TunerError

_TUNED, _OTHERS = (16, 128, 384), (1, 37, 512)
_MODEL = MODELS["minilm"]


@dataclass(frozen=True)
class Lengths:
    """For each length, the times of the one export, onnxruntime and any export of its own."""

    seconds: Mapping[str, tuple[float, ...]]


_COLUMNS: Columns[tuple[float, ...]] = {
    "One export": lambda r: format_seconds(r[0]),
    "onnxruntime": lambda r: format_seconds(r[1]),
    "Its own export": lambda r: format_seconds(r[2] if r[2:] else None),
    "Of that speed": lambda r: shown(r[2] / r[0] if r[2:] else None, "{:.0%}"),
}


def _module(suite: Suite, kernel: Kernel, folder: Path, *options: str) -> bytes:
    export(kernel, suite.budget, 1, emptied(folder), *options)
    return (folder / "export/host/module.vmfb").read_bytes()


def _measure(suite: Suite, _: str, folder: Path) -> Lengths:
    base, seconds = _MODEL.kernel(folder), {}
    calls = [f"--call=3*1x{length}xi64" for length in _TUNED]
    dynamic = _module(suite, replace(base, inputs=()), folder / "dynamic", *calls)
    for length in sorted((*_TUNED, *_OTHERS)):
        kernel = replace(base, inputs=(f"1x{length}xi64",) * 3)
        sides = [partial(iree_side, dynamic, FUNCTION, 1), partial(onnxruntime_side, base.path)]
        if length in _TUNED:
            own = _module(suite, kernel, folder / str(length))
            sides.append(partial(iree_side, own, FUNCTION, 1))
        laps = race(sides, _MODEL.values(kernel), 1)
        if difference := strict_disagreement([laps[1].result], [laps[0].result]):
            raise TunerError(f"at {length} tokens, it disagrees with onnxruntime: {difference}")
        seconds[str(length)] = tuple(lap.seconds for lap in laps)
    return Lengths(seconds)


def _report(results: Mapping[str, Lengths]) -> str:
    return "\n".join(table(_COLUMNS, each.seconds) for each in results.values())


def main() -> int:
    """Runs the command."""
    options: argparse.Namespace = parser_for("dynamic_length", __doc__, budget="5m").parse_args()
    suite = Suite.of(options)
    return suite.run(Journal[Lengths], ["minilm"], partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
