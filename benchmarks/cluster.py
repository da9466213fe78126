"""Measures trials a second: on two Ray workers against none, and on simulated nodes."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import onnx
import psutil

from benchmarks.driving import AMPLE_SECONDS, LIMITS, only_search, run_search, session_of
from benchmarks.ray_cluster import ray_cluster
from executors.base import Executor, Task
from executors.cluster.connection import LOCAL, connect
from executors.cluster.head import private_settings
from executors.local import LocalExecutor
from executors.processes.machine import usable_cores
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, draw
from tuner.job.extraction import TaskExtraction
from tuner.job.start import open_executor
from tuner.options.budget import Budget
from tuner.options.settings import ProgramOptions
from tuner.records import Progress
from tuner.session import Session
from tuner.targets import resolve_target

_PROGRAM = Path(__file__).parents[1] / "examples" / "kernels" / "matmul_f32_127x251x509.mlir"
_WORKERS = 2


def _write_inception(path: Path) -> None:
    """ONNX's wheel has the graph of Inception v2. Its weights, all alike there, are drawn here."""
    model = onnx.load(
        Path(onnx.__file__).parent / "backend/test/data/light/light_inception_v2.onnx"
    )
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for node in [each for each in graph.node if each.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weights = (random.uniform(0.5, 1.5, shape) / np.prod(shape[1:])).astype(np.float32)
        graph.initializer.append(onnx.numpy_helper.from_array(weights, node.output[0]))
        graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)
    onnx.save(model, path)


def _real_trial_seconds(session: Session, extraction: TaskExtraction, count: int) -> float:
    """Times steps from a seed, on dispatches drawn by their share, once the reference is made."""
    shares, random, seconds = extraction.task_lists[0].estimated_shares, Random(0), []
    for search in random.choices(list(shares), list(shares.values()), k=count):
        space = spaces_for(search.task.problem)[0]
        seed = space.seeds()[0]
        kept = random.sample(sorted(seed.knobs.items()), max(0, len(seed.knobs) - 2))
        cost = session.executor.try_config(search.task, seed, LIMITS).result().cost
        step, limits = draw(space, random, dict(kept)), replace(LIMITS, best_cost=cost)
        outcome = session.executor.try_config(search.task, step, limits).result()
        seconds.append(outcome.wall_seconds or 0.0)
    return statistics.mean(seconds)


def drive(session: Session, extraction: TaskExtraction, options: argparse.Namespace) -> str:
    """Runs the real search, store and Ray calls, and reports on them."""
    marks: list[tuple[float, float, int]] = []

    def note(progress: Progress) -> None:
        marks.append((time.monotonic(), time.process_time(), progress.trials))

    cores, seconds, process = options.nodes * options.cores, options.trial_seconds, psutil.Process()
    shares = extraction.task_lists[0].estimated_shares
    costs = {search.task.site.name: 0.05 * share for search, share in shares.items()}
    with connect(LOCAL):
        from benchmarks.simulated_nodes import simulated_nodes  # Ray must not be imported sooner.

        with (
            simulated_nodes(options.nodes, options.cores, seconds, costs),
            open_executor(session.target, LOCAL, session.budget, print) as session.executor,
        ):
            while session.slots < cores:
                time.sleep(0.1)
            memory = process.memory_info().rss
            session.budget, session.watcher = Budget(options.seconds), note
            marks.append((time.monotonic(), time.process_time(), 0))
            run_search(session, extraction)
    lines = []
    for name, since in ("from the start", 0.0), ("in the second half", options.seconds / 2):
        first = next(each for each in marks if each[0] >= marks[0][0] + since)
        wall, cpu, trials = np.subtract(marks[-1], first)
        rate = trials / wall
        lines.append(
            f"{name}: {rate:.0f} trials a second keep {rate * seconds / cores:.0%} of {cores} "
            f"cores busy, for {1e3 * cpu / trials:.2f} ms of the driver's CPU each"
        )
    size = (process.memory_info().rss - memory) / marks[-1][2]
    return "\n".join([*lines, f"the driver holds {size / 1e3:.1f} kB for each trial"])


def _simulate(options: argparse.Namespace, folder: Path) -> None:
    if not (model := options.model):
        _write_inception(model := folder / "inception.onnx")
    with session_of(ProgramOptions(model), options.db or folder / "tuning.db") as session:
        extraction = TaskExtraction(session)
        extraction.isolate(searches := extraction.task_lists[0].worth_trials())
        print(f"{model.name} has {len(searches)} distinct dispatches")
        if options.real_trials:
            real = _real_trial_seconds(session, extraction, options.real_trials)
            print(f"a real trial takes {real:.2f} s, and a simulated one {options.trial_seconds} s")
        print(drive(session, extraction, options))


def executor_rate(executor: Executor, task: Task, trials: int) -> float:
    """Runs the same seeded configs on any executor, after a round that warms every slot up."""
    space, random = spaces_for(task.problem)[0], Random(0)
    configs = [draw(space, random) for _ in range(trials)]
    seconds = 0.0
    for batch in ([DEFAULT] * executor.slots, configs):
        start = time.monotonic()
        for future in [executor.try_config(task, config, LIMITS) for config in batch]:
            future.result()
        seconds = time.monotonic() - start
    return trials / seconds


@contextmanager
def _ray_workers() -> Iterator[Executor]:
    os.environ.update(private_settings())
    target, budget = resolve_target("host", 1), Budget(AMPLE_SECONDS)
    with ray_cluster() as cluster:
        for _ in range(_WORKERS):
            cluster.add_node()
        with open_executor(target, cluster.address, budget, print) as executor:
            while executor.slots < _WORKERS and budget.left > 0:
                time.sleep(0.1)
            yield executor


def _compare_workers(trials: int, folder: Path) -> None:
    if len(usable_cores()) < _WORKERS:
        raise SystemExit(f"this benchmark needs {_WORKERS} cores")
    os.sched_setaffinity(0, usable_cores()[:_WORKERS])
    with session_of(ProgramOptions(_PROGRAM), folder / "tuning.db") as session:
        task = only_search(TaskExtraction(session)).task
    with LocalExecutor() as local:
        here = executor_rate(local, task, trials)
    with _ray_workers() as workers:
        there = executor_rate(workers, task, trials)
    print(f"local executor: {here:.2f} trials a second")
    print(f"{_WORKERS} Ray workers: {there:.2f} trials a second ({there / here:.0%} of local)")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    workers = parts.add_parser("workers", help="two Ray workers against the local executor")
    workers.add_argument("--trials", type=int, default=100)
    driver = parts.add_parser("driver", help="one model's search, on simulated nodes")
    driver.add_argument("--model", type=Path, help="by default, Inception v2")
    driver.add_argument("--db", help="by default, a new SQLite file")
    driver.add_argument("--seconds", type=float, default=60)
    driver.add_argument("--nodes", type=int, default=8)
    driver.add_argument("--cores", type=int, default=125, help="of each node")
    driver.add_argument("--trial-seconds", type=float, default=0.7)
    driver.add_argument("--real-trials", type=int, default=16, help="that are timed, to compare")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "workers":
            _compare_workers(options.trials, Path(folder))
        else:
            _simulate(options, Path(folder))


if __name__ == "__main__":
    main()
