"""Tunes quantized models for an emulated target, and counts instructions against IREE's default."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import FUNCTION
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.stock import HOST_FLAGS, StockCache
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import COMPILE_TIMEOUT, Tuning, build_export, tune
from benchmarks.zoo import MODELS, add_model_options, capping, imported, require_known
from dispatch_ir.sample import Array, Value
from executors.base import Build, Executor
from executors.local import LocalExecutor
from executors.outcome import Status
from results.units import format_seconds
from tuner.errors import TunerError
from tuner.targets import resolve_target, target_flags


@dataclass(frozen=True)
class CountResult:
    """One model. Its tuned build gave exactly the output of the host's default build."""

    tuning: Tuning
    default_instructions: float
    tuned_instructions: float
    default_compile_seconds: float
    tuned_compile_seconds: float
    compile_budget: float | None


_COLUMNS: Columns[CountResult] = {
    "Default instructions": lambda r: f"{r.default_instructions:,.0f}",
    "Tuned instructions": lambda r: f"{r.tuned_instructions:,.0f}",
    "Share": lambda r: shown(r.tuned_instructions / r.default_instructions, "{:.0%}"),
    "Default compile": lambda r: format_seconds(r.default_compile_seconds),
    "Tuned compile": lambda r: format_seconds(r.tuned_compile_seconds),
    "Compile budget": lambda r: format_seconds(r.compile_budget),
    "Wall time": lambda r: format_seconds(r.tuning.seconds),
    "Trials": lambda r: str(r.tuning.trial_count),
}


def _measure(suite: Suite, options: argparse.Namespace, name: str, folder: Path) -> CountResult:
    model, target = MODELS[name], suite.target
    kernel = model.kernel(options.models)
    source, values = imported(kernel), model.values(kernel)
    with LocalExecutor() as executor:
        stock = StockCache(suite.work / "stock", resolve_target("host", 1), executor)
        expected = _outputs(executor, stock.build(source, HOST_FLAGS), values)
        default = replace(stock, target=target).build(source, target_flags(target))
    limit, cap = capping(options.compile_budget_share, default.seconds)
    tuning = tune(kernel, suite.budget, 1, folder, f"--target={target.name}", *cap)
    tuned = build_export(tuning, folder)
    with LocalExecutor(target=target) as executor:
        if difference := strict_disagreement(expected, _outputs(executor, tuned, values)):
            raise TunerError(f"the export disagrees with the host: {difference}")
        before, after = executor.race([default.output, tuned.output], FUNCTION, values, 0)
    if before.cost is None or after.cost is None:
        raise TunerError(f"a build cannot be counted: {before.reason or after.reason}")
    return CountResult(tuning, before.cost, after.cost, default.seconds, tuned.seconds, limit)


def _outputs(executor: Executor, build: Build, values: Sequence[Value]) -> list[Array]:
    run = executor.run(build.output, FUNCTION, values, COMPILE_TIMEOUT).result()
    if run.status is not Status.OK:
        raise TunerError(f"a build does not run: {build.reason or run.reason}")
    return [np.asarray(each) for each in run.outputs]


def _report(results: Mapping[str, CountResult]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("emulated", __doc__)
    add_model_options(parser, ["person_detect"])
    parser.add_argument("--target", default="rv64", help="(default: %(default)s)")
    options = parser.parse_args()
    require_known(options.names)
    suite = Suite.of(options)
    suite = replace(
        suite, target=resolve_target(options.target, 1), work=suite.work / options.target
    )
    measure = partial(_measure, suite, options)
    return suite.run(Journal[CountResult], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
