"""The Ray actor that serves all jobs on one node."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from executors.base import AnyTask
from executors.cluster.core_claims import claim_cores
from executors.cluster.requirements import Capabilities, Requirements
from executors.local import LocalExecutor
from executors.slots import SlotPool
from strategies.registry import Strategy, register_strategy

_LEASE_SECONDS = 15.0
"""A job that is not heard from for so long is taken for dead, and its work is ended."""

_NO_CORES = Capabilities(0, "other nodes on its machine hold every core", lasting=False)


@dataclass(frozen=True)
class TaskPayload:
    """A task on its way to a node.

    Attributes:
        reference: To the task in Ray's object store. A node fetches it once.
        costs: By code digest, those that this node has not been sent yet.
        strategies: Those that the work needs, since the driver may have registered its own.
    """

    reference: Any
    costs: Mapping[str, float | None]
    strategies: Mapping[str, Strategy]


@dataclass
class _Lease:
    """What a node keeps for one job."""

    executor: LocalExecutor
    capabilities: Capabilities
    tasks: dict[Any, AnyTask] = field(default_factory=dict)
    renewed: float = field(default_factory=time.monotonic)

    async def perform(
        self, method: str, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        unpacked = [await self._unpack(each) for each in arguments]
        call: Callable[..., Any] = getattr(self.executor, method)
        if not method.startswith("race"):
            return await _value(call(*unpacked, **options))
        racer = ThreadPoolExecutor(1)  # The races of many jobs would use up a shared pool.
        try:
            return await asyncio.wrap_future(racer.submit(call, *unpacked))
        except asyncio.CancelledError:
            self.executor.cancel()
            raise
        finally:
            racer.shutdown(wait=False)

    async def _unpack(self, argument: Any) -> Any:
        if not isinstance(argument, TaskPayload):
            return argument
        if argument.reference not in self.tasks:
            self.tasks.setdefault(argument.reference, await argument.reference)
        task = self.tasks[argument.reference]
        self.executor.remember(task, argument.costs)
        for name, strategy in argument.strategies.items():
            register_strategy(name, strategy)
        return task


class WorkerActor:
    """Lends each job a local executor on the same slots, and ends itself when the last has left.

    It keeps only caches, so it may be lost at any time.

    Args:
        cpus: The CPUs that Ray has reserved for it.
    """

    def __init__(self, cpus: int) -> None:
        self._cpus, self._asked = cpus, time.monotonic()
        self._stack = contextlib.ExitStack()
        self._pool: SlotPool | None = None
        self._leases: dict[str, _Lease] = {}
        self._handle = ray.get_runtime_context().current_actor
        self._watchdog = asyncio.get_running_loop().create_task(self._expire_leases())

    async def renew(self, requirements: Requirements) -> Capabilities:
        """Starts or prolongs a job's lease."""
        if requirements.job not in self._leases and (mismatch := requirements.mismatch()):
            return Capabilities(0, mismatch)
        lease = self._lease(requirements)
        return replace(lease.capabilities, jobs=len(self._leases)) if lease else _NO_CORES

    async def perform(
        self,
        requirements: Requirements,
        method: str,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
    ) -> Any:
        """Calls a method of the executor, and gives its value, or ``None`` if it was given up."""
        if (lease := self._lease(requirements)) is None:
            return None
        work = asyncio.ensure_future(lease.perform(method, arguments, options))
        try:
            await asyncio.wait([work])
        finally:
            work.cancel()
        has_expired = self._leases.get(requirements.job) is not lease
        return None if has_expired else work.result()

    async def release(self, job: str) -> None:
        """Ends a job's work, and gives the CPUs back to Ray if it was the last."""
        if lease := self._leases.pop(job, None):
            lease.executor.__exit__()
        if not self._leases:
            self._stack.close()
            ray.kill(self._handle)
            time.sleep(_LEASE_SECONDS)  # No call may start on the closed pool.

    def _lease(self, requirements: Requirements) -> _Lease | None:
        self._asked = time.monotonic()
        if self._pool is None and (cores := claim_cores(self._cpus)):
            os.sched_setaffinity(0, cores)
            self._pool = self._stack.enter_context(SlotPool(cores))
        if self._pool and requirements.job not in self._leases:
            target, slots = requirements.target, len(self._pool.cores)
            part = "" if target.is_counted else requirements.part()
            offer = Capabilities(slots, requirements.unsupported(slots), part=part)
            executor = LocalExecutor(target.threads, target=target, pool=self._pool)
            self._leases[requirements.job] = _Lease(executor.__enter__(), offer)
        if lease := self._leases.get(requirements.job):
            lease.renewed = time.monotonic()
        return lease

    async def _expire_leases(self) -> None:
        while True:
            await asyncio.sleep(1)
            limit = time.monotonic() - _LEASE_SECONDS
            expired = [job for job, lease in self._leases.items() if lease.renewed < limit]
            for job in expired or [""] * (self._asked < limit):
                await self.release(job)


async def _value(future: Future[Any]) -> Any:
    """Waits for a future, which is cancelled if the waiting is."""
    waiting = asyncio.wrap_future(future)
    try:
        await asyncio.wait([waiting])
    finally:
        future.cancel()
    return None if waiting.cancelled() else waiting.result()
