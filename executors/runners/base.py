"""What every way to measure offers, and the share of a machine that it gets for that.

A target's ``measure`` names the module of this package that serves it, by its whole text or by the
scheme of its address. That module's ``RUNNER`` is a ``Runner``. Nothing else knows it.
"""

import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from dispatch_ir.sample import NO_WEIGHTS, Value, WeightOperands
from dispatch_ir.target import NATIVE, Target
from executors.base import AnyTask, Run, Series, Timing, Watched
from executors.bundle import Entrant, Module
from executors.outcome import Outcome
from executors.processes.host import Host, Worker
from executors.processes.machine import Cores
from executors.processes.supervisor import ResourceLimits


@dataclass(frozen=True)
class Slot:
    """Where a trial, a build or a race runs, and within what.

    Attributes:
        resources: For building and compiling.
        timing_cores: For running compiled code on ``threads`` threads.
        run_timeout: Seconds for a step that has no tighter limit.
    """

    host: Host
    resources: ResourceLimits
    timing_cores: Cores
    all_cores: Cores
    threads: int
    run_timeout: float

    def builder(self) -> AbstractContextManager[Worker]:
        """Gives a fresh worker on the slot's own core."""
        return self.host.worker(self.resources)

    def timer(self) -> AbstractContextManager[Worker]:
        """Gives a fresh worker on the cores that code is timed on."""
        return self.host.worker(replace(self.resources, cores=self.timing_cores))


@dataclass(frozen=True)
class CallRequest:
    """What every candidate is asked to do."""

    function: str
    inputs: Sequence[Value]
    weights: WeightOperands = NO_WEIGHTS
    watched: Watched | Series | None = None


@dataclass(frozen=True)
class Yardstick:
    """What a task's candidates are held against.

    Attributes:
        best_cost: See ``Limits``.
        pacer: An earlier binary with its cost. Timed in turns with it, a candidate's cost does not
            depend on what else the machine is doing.
    """

    best_cost: float | None = None
    pacer: tuple[bytes, float] | None = None


class Runner(Protocol):
    """Runs and measures one target's code. A method raises as ``Worker.call`` does."""

    def unsupported(self) -> str:
        """Says what this machine lacks for it and how to get that, or gives ``""``."""

    def evaluate(
        self, slot: Slot, task: AnyTask, module: bytes, cases: Path, yardstick: Yardstick
    ) -> Outcome:
        """Checks a candidate on all ``cases``, and measures it on those that have a share."""

    def run(self, slot: Slot, module: Module, call: CallRequest, timeout: float) -> Run:
        """Gives the results of one call."""

    def race(
        self, slot: Slot, modules: Sequence[Entrant], call: CallRequest, seconds: float
    ) -> list[Timing]:
        """Measures modules side by side. One that fails has no cost, and nothing is raised."""


def runner_for(target: Target | None) -> Runner:
    """Gives the runner of a target, or the native one for none."""
    scheme = target.measure.partition("://")[0] if target else NATIVE
    runner: Runner = importlib.import_module(f"{__package__}.{scheme}").RUNNER(target)
    return runner
