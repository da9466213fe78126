"""What every stage of one target's job shares."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from dispatch_ir.target import NATIVE, Target
from executors.base import Build, Executor, Limits
from executors.bundle import Peer
from executors.outcome import Outcome, Status
from executors.toolchain import WITH_CPU_CHECK
from importers.running import peer
from results.records import Tradeoff, Workload
from results.store import Store
from search_spaces.space import Config
from tuner.errors import translating_errors
from tuner.frontend.accuracy import Accuracy
from tuner.frontend.inputs import Call
from tuner.frontend.listing import Listing, list_dispatches
from tuner.frontend.program import Program
from tuner.options.budget import Budget, LoadFactor
from tuner.options.calls import CallOptions
from tuner.options.settings import ProgramOptions, SearchOptions
from tuner.records import Progress, Watcher
from tuner.search.params import SearchParams
from tuner.search.subject import Search
from tuner.tracing.arguments import Arguments

_LEAST_PATIENCE_SECONDS = 1.0


@dataclass(frozen=True)
class PendingBuild:
    """A build under way, and the CPU time of the part of it that was done before."""

    future: Future[Build]
    earlier_seconds: float = 0.0

    def result(self) -> Build:
        build = self.future.result()
        return replace(build, seconds=build.seconds + self.earlier_seconds)


@dataclass(eq=False, kw_only=True)
class Means:
    """What one target's job works with, and within."""

    target: Target
    scope: SearchOptions
    budget: Budget
    executor: Executor
    open_store: Callable[[], Store]
    watcher: Watcher
    warnings: list[str]


@dataclass(eq=False, kw_only=True)
class SearchSession(Means):
    """The state of one target's job, whatever compiler it tunes.

    Attributes:
        counts: This run's trials, by outcome.
        interrupted: Whether the user has pressed Ctrl-C, and is waiting for an export.
    """

    workload: Workload
    counts: Counter[Status] = field(default_factory=Counter)
    load: LoadFactor = field(default_factory=LoadFactor)
    interrupted: bool = False

    @cached_property
    def store(self) -> Store:
        """Is made when it is first needed, so that a program that is refused leaves none."""
        with translating_errors():
            return self.open_store()

    @cached_property
    def params(self) -> SearchParams:
        is_bound = self.scope.compile_budget is not None
        return SearchParams(
            sampler=self.scope.sampler,
            weighs_compile_time=is_bound,
            ends_at_roofline=self.scope.trials is None,
        )

    @property
    def slots(self) -> int:
        return self.executor.slots

    def record(self, search: Search, config: Config, outcome: Outcome, job: str) -> None:
        """Stores a trial, and tells its search."""
        self.record_all([(search, config, outcome)], job)

    def record_all(self, ended: Sequence[tuple[Search, Config, Outcome]], job: str) -> None:
        """A trial is counted, unless it only showed that stored code is unchanged."""
        trials = [(s, s.trial_of(config, outcome, job), outcome) for s, config, outcome in ended]
        self.store.add_trials([(search.subject, trial) for search, trial, _ in trials])
        for search, trial, outcome in trials:
            if trial.outcome is outcome:
                self.counts[outcome.status] += 1
                self.load.observe(outcome)
            search.tell(trial)

    def try_now(self, trials: Sequence[tuple[Search, Config]], timeout: float, job: str) -> None:
        """Builds and checks some configs, and waits for all."""
        futures = [
            self.executor.try_config(s.task, config, Limits(timeout)) for s, config in trials
        ]
        for (search, config), future in zip(trials, futures, strict=True):
            self.record(search, config, future.result(), job)

    @contextlib.contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Lets Ctrl-C end a block, and all work that it has started."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True
            self.executor.cancel()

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


@dataclass(eq=False, kw_only=True)
class Session(SearchSession):
    """That of a program which IREE has read.

    Attributes:
        flags: The target's flags and the user's.
        is_timed: Whether the target's CPU and its threads are at hand.
        stand_in: The target with this machine's CPU, if its own code cannot run here.
        arguments: Of each call that is tuned for, and then of those at other sizes. They may
            wait for the first variant that is traced, since a rewritten one is traced quicker.
        measured_sites: The rules and sites whose alternatives have all been compared.
        accuracy: The samples and the bound, if precision may be traded for speed.
        tradeoffs: The programs of less precision that have been measured, once that is done.
    """

    source: ProgramOptions
    program: Program
    flags: tuple[str, ...]
    arguments: Sequence[Arguments] = ()
    is_timed: bool = True
    stand_in: Target | None = None
    measured_sites: set[tuple[str, str]] = field(default_factory=set)
    accuracy: Accuracy | None = None
    tradeoffs: Sequence[Tradeoff] = ()

    @cached_property
    def plain(self) -> Listing:
        """The program's dispatches under ``flags`` and no others. A model may never need them."""
        return list_dispatches(self.program, self.flags, self.executor, self.patience)

    @property
    def peer(self) -> Peer | None:
        """The model's own runtime, if it can race the builds on this machine."""
        model, is_here = self.program.model, self.target.measure == NATIVE and not self.scope.ray
        if not model or not is_here:
            return None
        return Peer(partial(peer, replace(model, path=model.path.absolute(), shapes=None)))

    @property
    def patience(self) -> float:
        """The seconds that a step may take without which there is no export."""
        return max(self.budget.slack, _LEAST_PATIENCE_SECONDS)

    @property
    def can_watch(self) -> bool:
        """Whether each dispatch can be checked and measured inside a whole build."""
        return not (self.target.is_board or self.target.is_vmvx)

    def build(
        self, listing: Listing, extra_flags: Sequence[str], spec: str | None, timeout: float
    ) -> "PendingBuild":
        """Starts compiling the whole program to what a user would get.

        It goes on from the listing, unless flags may change that or the whole compile is timed.
        """
        flags = [*listing.flags, *extra_flags]
        if extra_flags or self.scope.compile_budget or not listing.sources:
            flags += [WITH_CPU_CHECK] * bool(listing.functions)
            return PendingBuild(self.executor.compile(listing.program.source, flags, spec, timeout))
        flags.append("--compile-from=executable-sources")
        future = self.executor.compile(listing.sources, flags, spec, timeout)
        return PendingBuild(future, listing.front_end_seconds)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def workload_of(source: ProgramOptions, program: Program, target: Target) -> Workload:
    """Describes a job as the store knows it."""
    calls = [CallOptions(call.function, _stored(call), call.weight) for call in program.calls]
    inputs = tuple(map(str, calls)) if calls[1:] else calls[0].inputs or ()
    digest, function = file_digest(source.path), program.calls[0].function
    return Workload(
        source.path.name, digest, target, function, inputs, source.flags, source.strict_fp
    )


def _stored(call: Call) -> tuple[str, ...]:
    return tuple(
        text
        if each.data is None
        else f"{text}={hashlib.sha256(each.data.tobytes()).hexdigest()[:16]}"
        for text, each in zip(call.spellings, call.inputs, strict=True)
    )
