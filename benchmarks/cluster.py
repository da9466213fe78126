"""Measures trials a second: on two Ray workers, locally, and with simulated workers."""

import argparse
import multiprocessing
import os
import queue
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import psutil

from benchmarks.driving import AMPLE_SECONDS, LIMITS, only_search, run_search, session_of
from benchmarks.ray_cluster import ray_cluster
from executors.base import AnyTask, Executor, Limits, Task
from executors.cluster.head import private_settings
from executors.local import LocalExecutor
from executors.outcome import Outcome, Status
from executors.processes.machine import usable_cores
from results.records import Trial
from results.store import rows, schema
from results.store.writing import put
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config, draw
from strategies.registry import generator_digest
from tuner.job.extraction import TaskExtraction
from tuner.job.start import open_executor
from tuner.options.budget import Budget
from tuner.options.settings import ProgramOptions
from tuner.session import Session
from tuner.targets import resolve_target

_PROGRAM = Path(__file__).parents[1] / "examples" / "kernels" / "matmul_f32_127x251x509.mlir"
_WORKERS = 2
_BATCH = 1000


class _SimulatedExecutor:
    """Answers each trial after a delay with an invented cost, and leaves the rest to a real one."""

    def __init__(self, real: Executor, slots: int, seconds: float) -> None:
        self._real, self.slots, self._seconds = real, slots, seconds
        self._due: queue.SimpleQueue[tuple[float, Config, Future[Outcome]]] = queue.SimpleQueue()
        threading.Thread(target=self._answer, daemon=True).start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def try_config(self, task: AnyTask, config: Config, limits: Limits) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._due.put((time.monotonic() + self._seconds, config, future))
        return future

    def _answer(self) -> None:
        while True:
            due, config, future = self._due.get()
            time.sleep(max(0.0, due - time.monotonic()))
            if future.set_running_or_notify_cancel():
                future.set_result(_invented(config))


def _invented(config: Config) -> Outcome:
    random = Random(config.key)
    cost, digest = random.uniform(1e-3, 1e-2), random.randbytes(16).hex()
    return Outcome(Status.OK, cost=cost, compile_seconds=0.5, code_digest=digest)


@contextmanager
def _session(trials: int) -> Iterator[Session]:
    """Opens the program with a new store."""
    with (
        tempfile.TemporaryDirectory() as folder,
        session_of(ProgramOptions(_PROGRAM), Path(folder) / "tuning.db", trials) as session,
    ):
        yield session


def driver_rate(stored: int, trials: int, cores: int, seconds: float) -> tuple[float, float]:
    """Runs the real search and store on one dispatch that already has ``stored`` trials.

    Returns:
        Trials a second, and the bytes of memory that each stored or new trial takes.
    """
    with _session(trials) as session:
        job = session.store.start_job(session.workload)
        _fill(session, job.id, stored)
        session = replace(session, executor=_SimulatedExecutor(session.executor, cores, seconds))
        before = psutil.Process().memory_info().rss
        extraction, start = TaskExtraction(session), time.monotonic()
        run_search(session, extraction)
        rate = session.counts.total() / (time.monotonic() - start)
        return rate, (psutil.Process().memory_info().rss - before) / (stored + trials)


def _fill(session: Session, job: str, count: int) -> None:
    """Stores trials of distinct configs in one transaction."""
    search = only_search(TaskExtraction(session))
    session.store.add_trial(search.subject, Trial(DEFAULT, _invented(DEFAULT), job))
    subject, random = rows.subject_id(search.subject), Random(0)
    spaces = spaces_for(search.task.problem)
    configs = (
        Config(space.strategy, {**draw(space, random).knobs, "serial": serial})
        for serial, space in enumerate(random.choices(spaces, k=count))
    )
    filling = (
        rows.trial_row(subject, Trial(each, _invented(each), job, generator=generator_digest()))
        for each in configs
    )
    with session.store.database.writing() as connection:
        while batch := list(islice(filling, _BATCH)):
            put(connection, schema.trials, batch)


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


def _compare_workers(trials: int) -> None:
    if len(usable_cores()) < _WORKERS:
        raise SystemExit(f"this benchmark needs {_WORKERS} cores")
    os.sched_setaffinity(0, usable_cores()[:_WORKERS])
    with _session(trials) as session:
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
    driver = parts.add_parser("driver", help="the driver and its store, with simulated workers")
    driver.add_argument("--trials", type=int, default=2000)
    driver.add_argument("--stored", type=int, default=10_000, help="trials of the dispatch")
    driver.add_argument("--cores", type=int, default=1000, help="that are simulated")
    driver.add_argument("--drivers", type=int, default=1, help="that share those cores")
    driver.add_argument("--trial-seconds", type=float, default=0.7)
    options = parser.parse_args()
    if options.part == "workers":
        _compare_workers(options.trials)
        return
    count, seconds = options.drivers, options.trial_seconds
    work = partial(driver_rate, options.stored, options.trials, options.cores // count, seconds)
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as fresh:
        rates, sizes = zip(
            *[f.result() for f in [fresh.submit(work) for _ in range(count)]], strict=True
        )
    busy = sum(rates) * seconds / options.cores
    print(f"{sum(rates):.0f} trials a second keep {busy:.0%} of {options.cores} cores busy")
    print(f"a driver holds {max(sizes) / 1e3:.1f} kB for each trial")


if __name__ == "__main__":
    main()
