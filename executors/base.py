"""What an executor does, and the plain records that go in and come out."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol, Self

from dispatch_ir.graph import Dispatch
from dispatch_ir.problem import Problem, Site
from dispatch_ir.sample import ChannelRanges, Launch, Sample, Value
from dispatch_ir.target import Target
from executors.bundle import Entrant, Module
from executors.outcome import Failure, Outcome, Status
from executors.spill import Data, bytes_of
from search_spaces.space import Config


@dataclass(frozen=True, eq=False)
class Task:
    """What every trial of one problem shares.

    Tasks compare by identity. An executor keeps work that it has done for a task, such as the
    reference outputs, so pass the same object for each trial.

    Attributes:
        site: The one dispatch function of ``module``.
        module: The isolated program, as MLIR bytecode at ``executable-sources``. Its ``@main``
            takes a tensor for each binding that is not write-only, in order, then the dispatch's
            scalars (``index`` as ``i64``). It returns a tensor for each binding that is not
            read-only, in order. A read-write binding is tied: it is updated in place.
            It is empty in an outline, which serves to choose configs but not to try them.
        flags: The ``iree-compile`` flags of the target and of the program's variant.
        samples: All are checked. The cost is the mean of those that have a share, which come first.
        strategies: The job's own, pickled, on a node that serves other jobs too.
    """

    problem: Problem
    site: Site
    module: bytes
    flags: tuple[str, ...]
    samples: tuple[Sample, ...]
    strategies: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def target(self) -> Target:
        return self.problem.target


@dataclass(frozen=True, eq=False)
class CustomTask:
    """What every trial of another compiler's kernel shares. It too compares by identity.

    Attributes:
        hooks: Pickled ``Hooks``. Only children unpickle them.
        samples: Their ``arrays`` are all arguments, with the outputs last.
    """

    hooks: bytes
    target: Target
    samples: tuple[Sample, ...]


AnyTask = Task | CustomTask


@dataclass(frozen=True)
class Limits:
    """The bounds of one trial.

    Attributes:
        compile_timeout: Seconds that the compiler may run.
        best_cost: The task's lowest cost so far. A clear loser is timed with a call or two, and a
            hopeless one is killed as a ``run_timeout``.
    """

    compile_timeout: float = 10.0
    best_cost: float | None = None


@dataclass(frozen=True)
class Build:
    """The result of one run of the compiler.

    Attributes:
        status: ``ok``, ``compile_error`` or ``compile_timeout``.
        reason: One line on why it is not ``ok``.
        data: A ``.vmfb``, or MLIR bytecode under ``--compile-to``.
        diagnostics: What the compiler wrote to stderr.
        seconds: The CPU time of the compiler and its linker, also when they failed or were stopped.
    """

    status: Status
    reason: str = ""
    data: Data = field(default=b"", repr=False)
    diagnostics: str = field(default="", repr=False)
    seconds: float = 0.0

    @property
    def output(self) -> bytes:
        return bytes_of(self.data)

    @property
    def failure(self) -> Failure | None:
        return Failure.of(self.reason)


@dataclass(frozen=True)
class Tap:
    """The ``f32`` input of a layer, in one call of a dispatch.

    Attributes:
        repeat: How many calls with the same push constants come before it.
        axes: Those of its channels.
    """

    site: str
    launch: Launch
    repeat: int
    binding: int
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Series:
    """Many calls of one function.

    Attributes:
        taps: For each call, the inputs of layers whose ranges are wanted.
        disturbed: So many calls are made again for each site, with noise on its input.
    """

    inputs: Sequence[Sequence[Value]]
    taps: Sequence[Sequence[Tap]] = ()
    disturbed: int = 0


@dataclass(frozen=True)
class Observed:
    """What came of a series.

    Attributes:
        sensitivities: The squared error of the outputs, over the share of noise in a site's power.
    """

    outputs: Sequence[Sequence[Value]] = ()
    ranges: Mapping[str, ChannelRanges] = field(default_factory=dict)
    sensitivities: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """The result of one call of a program's function.

    Attributes:
        status: ``ok``, ``run_error`` or ``run_timeout``.
        checks: What became of each launch that was to be checked, and was met.
        costs: Of all calls of each dispatch function, by its name, if the run was watched.
        constants: The push constants of the first of those calls.
    """

    status: Status
    reason: str = ""
    outputs: tuple[Value, ...] = ()
    checks: Mapping[Launch, Outcome] = field(default_factory=dict)
    costs: Mapping[str, float] = field(default_factory=dict)
    constants: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    observed: Observed = Observed()


Watched = Mapping[Launch, Dispatch]
"""The calls of dispatches to check inside a run, each with what it must compute."""


@dataclass(frozen=True)
class Timing:
    """One candidate's result in a race. ``executors.racing`` compares two of the same race.

    Attributes:
        cost: Seconds for one call, or ``None`` if the candidate did not build or run.
        samples: Seconds for one call in each round.
        noise: The spread of the samples, as a share of ``cost``.
        reason: One line on why there is no cost.
        exact: Whether ``cost`` and its one sample are instead a count of instructions.
    """

    cost: float | None
    samples: tuple[float, ...] = ()
    noise: float | None = None
    reason: str = ""
    exact: bool = False

    @classmethod
    def of_count(cls, count: int) -> Self:
        """Like any cost, it is above zero."""
        return cls(max(1, count), (max(1, count),), noise=0.0, exact=True)


CANCELLED = Timing(None, reason="cancelled")


class Executor(Protocol):
    """Compiles and runs for one target, in child processes under time and memory limits.

    A failure of the work is a value. Work that is given up has no value: its future is
    ``cancelled()``, and ``concurrent.futures.wait`` counts it as done. Work starts in the order in
    which it was submitted.

    Example:
        >>> with LocalExecutor(threads=1) as executor:
        ...     outcome = executor.try_config(task, DEFAULT, Limits()).result()
    """

    @property
    def slots(self) -> int:
        """How many trials or builds to keep in flight."""

    def try_config(self, task: AnyTask, config: Config, limits: Limits) -> Future[Outcome]:
        """Compiles a config, checks it on every sample, and times it.

        Code that was already tried for this task is a ``duplicate``. A task without a reference
        gives a ``run_error`` that says so, since nothing unchecked may be ``ok``.
        """

    def remember(self, task: AnyTask, costs: Mapping[str, float | None]) -> None:
        """Takes the costs of earlier trials by ``code_digest``, so that twins are duplicates."""

    def compile(
        self, source: Data, flags: Sequence[str], spec: str | None, timeout: float
    ) -> Future[Build]:
        """Compiles MLIR text or bytecode, under a tuning spec if one is given.

        ``flags`` name no input or output. The timeout starts when the compiler does. A compiler
        that is killed from outside gets one more try.
        """

    def run(
        self,
        module: Module,
        function: str,
        inputs: Sequence[Value],
        timeout: float,
        watched: Watched | Series | None = None,
    ) -> Future[Run]:
        """Calls a function of a ``.vmfb``.

        With ``watched``, it also checks those launches and measures every dispatch, or makes the
        calls of a series instead. Neither can be done on a board, nor for VMVX.
        """

    def race(
        self, modules: Sequence[Entrant], function: str, inputs: Sequence[Value], seconds: float
    ) -> list[Timing]:
        """Times several modules in turns for about ``seconds``, while all other work is paused.

        Modules too slow for one round in that time still get one. On an emulated target each is
        counted once instead, and nothing is paused.
        """

    def race_configs(
        self, task: AnyTask, configs: Sequence[Config], seconds: float, limits: Limits
    ) -> list[Timing]:
        """Races configs of one task, building those whose binaries were not kept."""

    def cancel(self) -> None:
        """Gives up all work that is queued or in flight. The executor stays usable."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None:
        """Cancels all work, ends every child and removes every temporary file."""
