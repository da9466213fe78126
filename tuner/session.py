"""What every stage of one target's job shares."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from executors.interface import Build, Executor
from results.records import Workload
from results.store import Store
from search_spaces.outcome import Status
from search_spaces.target import Target
from tuner.budget import Budget
from tuner.options import Scope, Source
from tuner.pace import Pace
from tuner.programs import Arguments, Listing, Program
from tuner.reports import Progress, Watcher


@dataclass(eq=False)
class Session:
    """A program that has been read, and the means and limits for tuning it.

    Attributes:
        plain: The program's dispatches under the target's flags and the user's, and no others.
        counts: This run's trials, by outcome.
        interrupted: Whether the user has pressed Ctrl-C, and is waiting for an export.
    """

    source: Source
    scope: Scope
    budget: Budget
    workload: Workload
    plain: Listing
    arguments: Arguments
    executor: Executor
    store: Store
    watcher: Watcher
    counts: Counter[Status] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    pace: Pace = field(default_factory=Pace)
    interrupted: bool = False

    @property
    def target(self) -> Target:
        return self.workload.target

    @property
    def program(self) -> Program:
        return self.plain.program

    def build(self, flags: Sequence[str], spec: str | None, timeout: float) -> Future[Build]:
        """Starts compiling the whole program as a user would, with these further flags."""
        return self.executor.compile(
            self.program.source, [*self.plain.flags, *flags], spec, timeout
        )

    def announce(self, stage: str, best: float | None = None, default: float | None = None) -> None:
        """Tells the watcher where the job stands."""
        left, trials = max(0.0, self.budget.left), self.counts.total()
        self.watcher(
            Progress(self.target.name, stage, left, trials, best, default, self.target.measure)
        )

    def warn(self, message: str) -> None:
        """Adds a line that the user must see."""
        if message not in self.warnings:
            self.warnings.append(message)


def workload_of(source: Source, program: Program, target: Target) -> Workload:
    """Describes a job as the store knows it."""
    with source.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    inputs = []
    for each in program.inputs:
        data = (
            "" if each.data is None else "=" + hashlib.sha256(each.data.tobytes()).hexdigest()[:16]
        )
        inputs.append("x".join([*map(str, each.shape), each.parameter.element]) + data)
    function, flags = program.function, source.flags
    return Workload(
        source.path.name, digest, target, function, tuple(inputs), flags, source.strict_fp
    )
