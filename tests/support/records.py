"""Small records for tests of the store and of what reads it."""

from dataclasses import replace
from typing import Any

from dispatch_ir.families.summary import Family, Summary
from dispatch_ir.target import Target
from executors.outcome import Outcome, Status
from results.records import Choice, Subject, Trial, Verdict, Workload
from results.store import Store
from search_spaces.space import DEFAULT, Config

TARGET = Target("host", "x86_64-unknown-linux", "znver2", ("avx2", "fma"), 1, 32)
WORKLOAD = Workload("model.mlir", "0123abcd", TARGET, "main", ("2x3xf32",))


def matmul(*sizes: int, element: str = "f32", **facts: Any) -> Subject:
    summary = Summary(Family.MATMUL, sizes, (element,) * 3, layout="MK,KN->MN")
    summary = replace(summary, **facts)
    return Subject(TARGET, summary.description, (), summary)


def tiled(tile: int) -> Config:
    return Config("pipeline", {"tile": tile, "peel": True, "order": "mnk"})


def timed(config: Config, cost: float, compile_seconds: float = 0.5, **rest: Any) -> Trial:
    outcome = Outcome(Status.OK, cost=cost, noise=0.01, compile_seconds=compile_seconds)
    return Trial(config, outcome, **rest)


def verdict(subject: Subject, name: str = "main_dispatch_0", *flags: str) -> Verdict:
    choice = Choice(name, subject, tiled(8), 3, 0.001, 0.004, 0.5, 0.4)
    return Verdict(flags, flags[-1:], (choice,), 0.003, 0.012, 0.006, 0.02, 0.7, 0.6)


def run_job(store: Store, workload: Workload = WORKLOAD, dispatch: str = "dispatch_0") -> Subject:
    """Stores a finished job of one matmul: the default, a winner and a failure."""
    subject = replace(matmul(64, 32, 16), iree_version=workload.iree_version)
    job = store.start_job(workload)
    store.add_trial(subject, timed(DEFAULT, 0.004, job=job.id))
    store.add_trial(subject, timed(tiled(8), 0.001, job=job.id))
    failure = Outcome(Status.COMPILE_ERROR, f"{dispatch} needs 4096 bytes of stack")
    store.add_trial(subject, Trial(tiled(64), failure, job.id))
    store.finish_job(job, verdict(subject, dispatch))
    return subject
