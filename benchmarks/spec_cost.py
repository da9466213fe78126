"""Measures what a spec of 100 configs adds to a compile, by the compiler's own pass timers."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import programs
from benchmarks.figures import Columns, shown, table
from benchmarks.guessing import first_guesses
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import COMPILE_TIMEOUT
from benchmarks.zoo import MODELS, add_folder_option, require_known
from executors.local import LocalExecutor
from results.units import format_seconds
from strategies.spec.writer import build_spec
from tuner.errors import TunerError
from tuner.frontend.listing import applied_signatures, list_source
from tuner.frontend.phases import output_of
from tuner.options.settings import ProgramOptions
from tuner.targets import target_flags

_CONFIGS = 100
_LAYERS = "layers"
_TIMERS = ("--mlir-timing", "--mlir-timing-display=list")
_SPEC_PASSES = re.compile(r"([\d.]+) \(.*%\) +Materialize(?:TuningSpecs|UserConfigs)Pass")


@dataclass(frozen=True)
class SpecCost:
    """One compile. ``spec_seconds`` is all reading, matching and applying of the spec."""

    applied: int
    seconds: float
    spec_seconds: float


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> SpecCost:
    """A model with fewer dispatches gets the rest of its configs from the chain of matmuls."""
    (chain := folder / "layers.mlir").write_text(programs.layers(_CONFIGS))
    paths = [chain] if name == _LAYERS else [MODELS[name].kernel(options.models).path, chain]
    with LocalExecutor() as executor:
        listings = [
            list_source(ProgramOptions(path), target_flags(suite.target), executor)
            for path in paths
        ]
        guesses = [each for listing in listings for each in first_guesses(listing, suite.target)]
        own, spec = listings[0], build_spec(guesses[:_CONFIGS])
        applied, flags = len(applied_signatures(own, spec, executor)), (*own.flags, *_TIMERS)
        build = executor.compile(own.program.source.read(), flags, spec, COMPILE_TIMEOUT).result()
    output_of(build, f"compile {name}")
    if not (timers := _SPEC_PASSES.findall(build.diagnostics)):
        raise TunerError("the compiler gave no time for the passes that apply a spec")
    return SpecCost(applied, build.seconds, sum(map(float, timers)))


_COLUMNS: Columns[SpecCost] = {
    "Configs that apply": lambda r: str(r.applied),
    "Compile": lambda r: format_seconds(r.seconds),
    "Of that, the spec": lambda r: format_seconds(r.spec_seconds),
    "Added": lambda r: shown(r.spec_seconds / (r.seconds - r.spec_seconds), "{:.1%}"),
}


def _report(results: Mapping[str, SpecCost]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("spec_cost", __doc__)
    parser.add_argument("names", nargs="*", default=["mobilenet_v2", _LAYERS], metavar="NAME")
    add_folder_option(parser)
    options = parser.parse_args()
    require_known([name for name in options.names if name != _LAYERS])
    suite = Suite.of(options)
    return suite.run(Journal[SpecCost], options.names, partial(_measure, suite, options), _report)


if __name__ == "__main__":
    launch(main)
