"""Counts the trials in which each sampler comes within 3% of a dispatch's best known config."""

import argparse
import math
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from random import Random

from benchmarks.catalog import examples
from benchmarks.driving import LIMITS, session_of
from benchmarks.figures import Columns, table
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for
from executors.base import Executor, Task
from executors.outcome import Outcome
from results.records import Trial
from search_spaces.registry import spaces_for
from search_spaces.space import Config
from tuner.job.extraction import TaskExtraction
from tuner.options.settings import SAMPLERS, ProgramOptions
from tuner.search.history import History, cost_of
from tuner.search.params import DEFAULT_PARAMS
from tuner.search.sampler import OptunaSampler, SeededSampler

_BASELINE = "mutation"
_STEP_CHANCE = 0.8
_NEAR = 1.03
_RACED_SHARE = 1.15
"""A config that led a search is timed again if it came within so much of the best."""
_RACE_SECONDS = 3.0
_KERNELS = (
    "argmax_dynamic",
    "attention_f16",
    "blockwise_i8_matmul_narrow",
    "depthwise_nhwc_dilated",
    "depthwise_u8_ragged",
    "im2col_strided",
    "matmul_transposed_dynamic_f32_f16",
    "maxpool_nchw",
    "reduce_max_outer_axes_odd",
    "transpose_requantize_i8",
)

Curves = Mapping[str, Sequence[Sequence[float]]]
"""For each sampler and seed: after each trial, the leader's cost over the best known."""


@dataclass(frozen=True)
class _Ground:
    """A dispatch's most promising space. Runs share ``tried``, so equal configs cost the same."""

    executor: Executor
    task: Task
    tried: dict[str, Future[Outcome]]

    def search(self, trials: int, name: str, seed: int) -> list[Trial]:
        """Gives the leader after each trial."""
        space, history = spaces_for(self.task.problem)[0], History()
        params = replace(DEFAULT_PARAMS, sampler=name, study_burst_seconds=math.inf)
        if name == _BASELINE:
            params = replace(params, sampler="tpe", step_chance=_STEP_CHANCE)

        def is_new(config: Config) -> bool:
            return config not in history

        inner = OptunaSampler(space, history, is_new, Random(seed), params)
        sampler = SeededSampler(space, inner, (), is_new, params)
        while len(history.trials) < trials and (config := sampler.propose()):
            if config.key not in self.tried:
                limits = replace(
                    LIMITS, best_cost=history.best.outcome.cost if history.best else None
                )
                self.tried[config.key] = self.executor.try_config(self.task, config, limits)
            history.add(trial := Trial(config, self.tried[config.key].result()))
            sampler.tell(trial)
        return list(accumulate(history.trials.values(), partial(min, key=cost_of)))

    def raced_costs(self, leaders: Sequence[Trial]) -> dict[str, float]:
        """Times the good ones in one race, since the best of many samples is a lucky one."""
        best = min(leaders, key=cost_of)
        near = {
            t.config.key: t.config for t in leaders if cost_of(t) < _RACED_SHARE * cost_of(best)
        }
        timings = self.executor.race_configs(self.task, [*near.values()], _RACE_SECONDS, LIMITS)
        raced = {key: each.cost or math.inf for key, each in zip(near, timings, strict=True)}
        costs = {each.config.key: cost_of(each) / cost_of(best) for each in leaders}
        return costs | {key: cost / min(raced.values()) for key, cost in raced.items()}


def _measure(options: argparse.Namespace, name: str, folder: Path) -> Curves:
    kernel, runs = examples([name])[name], list(product(options.samplers, range(options.seeds)))
    source = ProgramOptions(kernel.path, inputs=tuple(kernel.inputs))
    with session_of(source, folder / "tuning.db") as session, ThreadPoolExecutor(3) as pool:
        hottest = next(iter(TaskExtraction(session).task_lists[0].estimated_shares))
        ground = _Ground(session.executor, hottest.task, {})
        found = list(pool.map(partial(ground.search, options.trials), *zip(*runs, strict=True)))
        costs = ground.raced_costs([each for leaders in found for each in leaders])
    curves: dict[str, list[list[float]]] = {name: [] for name in options.samplers}
    for (sampler, _), leaders in zip(runs, found, strict=True):
        curves[sampler].append([costs[each.config.key] for each in leaders])
    return curves


def _reach(curve: Sequence[float]) -> float:
    return next((number for number, cost in enumerate(curve, 1) if cost <= _NEAR), math.inf)


def _report(results: Mapping[str, Curves]) -> str:
    names = dict.fromkeys(name for curves in results.values() for name in curves)

    def reaches(name: str, curves: Curves) -> str:
        return ", ".join(f"{_reach(each):g}".replace("inf", "-") for each in curves[name])

    def after(share: float, curves: Sequence[Sequence[float]]) -> str:
        costs = (each[math.ceil(share * len(each)) - 1] for each in curves)
        return f"{statistics.geometric_mean(costs):.3f}x"

    columns: Columns[Sequence[Sequence[float]]] = {
        "Runs within 3%": lambda curves: str(sum(_reach(each) < math.inf for each in curves)),
        "Median trials": lambda curves: f"{statistics.median(map(_reach, curves)):g}",
        "Half way": partial(after, 0.5),
        "At the end": partial(after, 1.0),
    }
    pooled = {name: [run for each in results.values() for run in each[name]] for name in names}
    by_kernel: Columns[Curves] = {name: partial(reaches, name) for name in names}
    return f"{table(by_kernel, results)}\n\n{table(columns, pooled)}"


def main() -> int:
    """Runs the command."""
    parser = parser_for("samplers", __doc__)
    parser.add_argument("names", nargs="*", default=_KERNELS, metavar="KERNEL")
    usual = [_BASELINE, "tpe"]
    parser.add_argument("--samplers", nargs="+", choices=[_BASELINE, *SAMPLERS], default=usual)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=30)
    options = parser.parse_args()
    measure = partial(_measure, options)
    return Suite.of(options).run(Journal[Curves], options.names, measure, _report)


if __name__ == "__main__":
    launch(main)
