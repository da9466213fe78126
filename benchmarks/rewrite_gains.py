"""Races a model under all rewrites against the same model without one of them.

Every dispatch has its first guess, so that the figures show the rule and not the luck of a search.
"""

import argparse
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.catalog import FUNCTION
from benchmarks.figures import Columns, shown, table
from benchmarks.guessing import first_guesses
from benchmarks.journal import Journal
from benchmarks.peers.duel import race
from benchmarks.peers.sides import iree_side
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import COMPILE_TIMEOUT
from benchmarks.zoo import MODELS, add_folder_option
from dispatch_ir.target import Target
from executors.base import Executor
from executors.local import LocalExecutor
from results.units import format_seconds
from rewrites.options import Options
from rewrites.recipes import USUAL
from strategies.spec.writer import build_spec
from tuner.frontend.listing import list_dispatches
from tuner.frontend.phases import output_of
from tuner.frontend.program import Program, load_program
from tuner.frontend.rewriting import flag_for, rewritten
from tuner.options.settings import ProgramOptions
from tuner.targets import target_flags

_RULES = {
    "minilm": ("attention", "fuse", "pack_weights"),
    "resnet18": ("layouts", "order_sums", "winograd", "read_inside_pads"),
    "minilm_quantized": ("integer_products", "share_kernels"),
    "person_detect": ("requantize", "fold_constants", "fold_operands"),
}
"""Each rule, under the model where it matters."""
_ALL = ""


@dataclass(frozen=True)
class Gains:
    """The time of one call and the count of distinct dispatches, by the rule that was left out."""

    seconds: Mapping[str, float]
    dispatches: Mapping[str, int]


def _build(program: Program, target: Target, executor: Executor, rule: str) -> tuple[bytes, int]:
    recipe = tuple(each for each in USUAL if each != rule)
    flags = (*target_flags(target), flag_for(recipe, target))
    program = rewritten(program, flags, recipe, Options(target), executor, COMPILE_TIMEOUT)
    listing = list_dispatches(program, flags, executor)
    spec = build_spec(first_guesses(listing, target))
    build = executor.compile(listing.program.source, flags, spec, COMPILE_TIMEOUT).result()
    return output_of(build, f"compile {program.path}"), len(listing.entries)


def _measure(suite: Suite, options: argparse.Namespace, name: str, _: Path) -> Gains:
    model, target, rules = MODELS[name], suite.target, (_ALL, *_RULES[name])
    kernel = model.kernel(options.models)
    with LocalExecutor() as executor, ThreadPoolExecutor(executor.slots) as pool:
        program = load_program(
            ProgramOptions(kernel.path, inputs=kernel.inputs), target_flags(target), executor
        )
        modules, counts = zip(
            *pool.map(partial(_build, program, target, executor), rules), strict=True
        )
    sides = [partial(iree_side, module, FUNCTION, 1) for module in modules]
    seconds = (lap.seconds for lap in race(sides, model.values(kernel), 1))
    return Gains(dict(zip(rules, seconds, strict=True)), dict(zip(rules, counts, strict=True)))


def _report(results: Mapping[str, Gains]) -> str:
    columns: Columns[tuple[str, str]] = {
        "Model": lambda r: r[0],
        "Without it": lambda r: format_seconds(results[r[0]].seconds[r[1]]),
        "With it": lambda r: format_seconds(results[r[0]].seconds[_ALL]),
        "Gain": lambda r: shown(results[r[0]].seconds[r[1]] / results[r[0]].seconds[_ALL]),
        "Dispatches without": lambda r: str(results[r[0]].dispatches[r[1]]),
        "With": lambda r: str(results[r[0]].dispatches[_ALL]),
    }
    return table(columns, {rule: (name, rule) for name in results for rule in _RULES[name]})


def main() -> int:
    """Runs the command."""
    parser = parser_for("rewrite_gains", __doc__)
    add_folder_option(parser)
    options = parser.parse_args()
    suite = Suite.of(options)
    return suite.run(Journal[Gains], list(_RULES), partial(_measure, suite, options), _report)


if __name__ == "__main__":
    launch(main)
