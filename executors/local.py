"""The executor that schedules work on the cores of this machine."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from dispatch_ir.sample import Value, timed
from dispatch_ir.target import Target
from executors.base import CANCELLED, AnyTask, Build, Limits, Run, Series, Timing, Watched
from executors.builder import build_candidate, build_program
from executors.bundle import Entrant, Module
from executors.outcome import Outcome, Status
from executors.processes.machine import timing_group, usable_cores
from executors.processes.supervisor import ChildError, ChildTimeoutError, ResourceLimits
from executors.racing import weighted
from executors.runners.base import CallRequest, Slot, runner_for
from executors.runtime.harness import ENTRY, candidate_of, inputs_of
from executors.slots import SlotPool
from executors.spill import Data
from executors.trial import TaskCache, run_trial
from search_spaces.space import Config

_Result = TypeVar("_Result")
_LEAST_TRIAL_MEMORY = 4 << 30
_RUN_TIMEOUT = 60.0


@dataclass(frozen=True, eq=False)
class _Job:
    """Work and its future, which stays pending while the work runs so that it can be cancelled."""

    work: Callable[[Slot], Any]
    whole_program: bool
    future: Future[Any] = field(default_factory=Future)


class LocalExecutor:
    """Gives each physical core a slot, which builds, compiles, checks and times in sequence.

    See ``executors.base.Executor`` for the methods.

    Args:
        threads: One is timed on ``local-sync``, and more on ``local-task`` with that many workers.
        target: What whole programs are built for. It is needed unless that is native.
        pool: One that is open, and shared with other jobs. By default it takes all usable cores.
    """

    def __init__(
        self, threads: int = 1, *, target: Target | None = None, pool: SlotPool | None = None
    ) -> None:
        self._threads = 1 if target and target.is_counted else threads  # An emulator has one.
        self._target = target
        self._pool, self._owns_pool = pool or SlotPool(usable_cores()), pool is None
        self._cores = self._pool.cores
        self._program_memory = ResourceLimits.of_machine().memory
        share = max(self._program_memory // self.slots, _LEAST_TRIAL_MEMORY)
        self._trial_memory = min(share, self._program_memory)
        self._caches: weakref.WeakKeyDictionary[AnyTask, TaskCache] = weakref.WeakKeyDictionary()
        self._unfinished: set[_Job] = set()
        self._stack = contextlib.ExitStack()
        self._folder: Path | None = None

    def __enter__(self) -> Self:
        if self._owns_pool:
            self._stack.enter_context(self._pool)
        self._folder = self._stack.enter_context(self._pool.host.folder())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            self._folder = None
            self.cancel()
        self._caches.clear()

    @property
    def slots(self) -> int:
        return len(self._cores)

    def try_config(
        self, task: AnyTask, config: Config, limits: Limits, *, built: Build | None = None
    ) -> Future[Outcome]:
        """Also takes what another machine's ``build_config`` gave, and then does not compile."""
        cache = self._cache(task)
        return self._submit(lambda slot: run_trial(slot, cache, task, config, limits, built))

    def build_config(self, task: AnyTask, config: Config, limits: Limits) -> Future[Build]:
        """Does the part of a trial that needs no machine of the target's kind."""
        return self._submit(
            lambda slot: build_candidate(slot, task, config, limits.compile_timeout)
        )

    def remember(self, task: AnyTask, costs: Mapping[str, float | None]) -> None:
        self._cache(task).costs.update(costs)

    def compile(
        self, source: Data, flags: Sequence[str], spec: str | None, timeout: float
    ) -> Future[Build]:
        return self._submit(lambda slot: build_program(slot, source, flags, spec, timeout), True)

    def run(
        self,
        module: Module,
        function: str,
        inputs: Sequence[Value],
        timeout: float,
        watched: Watched | Series | None = None,
    ) -> Future[Run]:
        def work(slot: Slot) -> Run:
            try:
                call = CallRequest(function, inputs, watched=watched)
                return runner_for(self._target).run(slot, module, call, timeout)
            except ChildTimeoutError as error:
                return Run(Status.RUN_TIMEOUT, f"the run was {error}")
            except ChildError as error:
                return Run(Status.RUN_ERROR, str(error))

        return self._submit(work, True)

    def race(
        self, modules: Sequence[Entrant], function: str, inputs: Sequence[Value], seconds: float
    ) -> list[Timing]:
        return self._race(modules, CallRequest(function, inputs), seconds, self._target)

    def race_configs(
        self, task: AnyTask, configs: Sequence[Config], seconds: float, limits: Limits
    ) -> list[Timing]:
        futures = [self._binary(task, config, limits) for config in configs]
        try:
            builds = [future.result() for future in futures]
        except CancelledError:
            return [CANCELLED] * len(configs)
        modules = [
            candidate_of(task, build.output) for build in builds if build.status is Status.OK
        ]
        samples, target = timed(task.samples), task.target
        races = [
            self._race(
                modules, CallRequest(ENTRY, inputs_of(s), s.weights), seconds / len(samples), target
            )
            for s in samples
        ]
        shares = [sample.share for sample in samples]
        timings = (weighted(each, shares) for each in zip(*races, strict=True))
        return [
            next(timings) if build.status is Status.OK else Timing(None, reason=build.reason)
            for build in builds
        ]

    def cancel(self) -> None:
        for job in self._unfinished.copy():
            job.future.cancel()

    def _cache(self, task: AnyTask) -> TaskCache:
        if task not in self._caches:
            self._caches[task] = TaskCache(self._open_folder())
        return self._caches[task]

    def _binary(self, task: AnyTask, config: Config, limits: Limits) -> Future[Build]:
        if module := self._cache(task).binary(config):
            kept: Future[Build] = Future()
            kept.set_result(Build(Status.OK, data=module))
            return kept
        return self.build_config(task, config, limits)

    def _race(
        self, modules: Sequence[Entrant], call: CallRequest, seconds: float, target: Target | None
    ) -> list[Timing]:
        """Races on a thread of its own, ahead of the queue and out of Ctrl-C's way."""
        job = self._job(lambda slot: runner_for(target).race(slot, modules, call, seconds), True)
        racer = threading.Thread(target=self._perform, args=(job, self.slots - 1), daemon=True)
        racer.start()
        try:
            timings: list[Timing] = job.future.result()
            return timings
        except CancelledError:
            return [CANCELLED] * len(modules)
        finally:
            job.future.cancel()
            racer.join()

    def _submit(
        self, work: Callable[[Slot], _Result], whole_program: bool = False
    ) -> Future[_Result]:
        job = self._job(work, whole_program)
        self._pool.submit(partial(self._perform, job), is_urgent=whole_program)
        return job.future

    def _job(self, work: Callable[[Slot], Any], whole_program: bool) -> _Job:
        self._open_folder()
        job = _Job(work, whole_program)
        self._unfinished.add(job)
        return job

    def _open_folder(self) -> Path:
        if self._folder is None:
            raise RuntimeError("an executor works only inside its with statement")
        return self._folder

    def _perform(self, job: _Job, position: int) -> None:
        slot = self._slot(job, position)
        with contextlib.suppress(InvalidStateError):  # It was cancelled at the last moment.
            try:
                slot.resources.check()
                result = job.work(slot)
            except CancelledError:
                job.future.cancel()
            except Exception as error:
                job.future.set_exception(error)
            else:
                job.future.set_result(result)
        self._unfinished.discard(job)
        if job.future.cancelled():
            job.future.set_running_or_notify_cancel()

    def _slot(self, job: _Job, position: int) -> Slot:
        resources = ResourceLimits(
            (self._cores[position],), self._trial_memory, job.future.cancelled
        )
        if job.whole_program:
            resources = replace(resources, cores=self._cores, memory=self._program_memory)
        timing_cores = timing_group(self._cores, position, self._threads)
        return Slot(
            self._pool.host, resources, timing_cores, self._cores, self._threads, _RUN_TIMEOUT
        )
