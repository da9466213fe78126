"""The Ray actor that serves all jobs on one node."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from executors.base import AnyTask
from executors.cluster.core_claims import claim_cores
from executors.cluster.requirements import Capabilities, Requirements
from executors.local import LocalExecutor
from executors.slots import SlotPool

_LEASE_SECONDS = 15.0
"""A job that is not heard from for so long is taken for dead, and its work is ended."""

Call = tuple[str, Sequence[Any], Mapping[str, Any]]
"""The name of an executor's method, with its arguments and its options."""

_NO_CORES = Capabilities(0, "other nodes on its machine hold every core", lasting=False)


@dataclass(frozen=True)
class TaskPayload:
    """A task on its way to a node.

    Attributes:
        reference: To the task in Ray's object store, unless the node has been sent it. Ray tracks
            every copy of a reference, at a cost.
        costs: By code digest, those that this node has not been sent yet.
    """

    key: str
    reference: Any
    costs: Mapping[str, float | None]


@dataclass
class Lease:
    """What a node keeps for one job."""

    executor: LocalExecutor
    capabilities: Capabilities
    tasks: dict[str, asyncio.Future[AnyTask]] = field(default_factory=dict)
    renewed: float = field(default_factory=time.monotonic)
    work: dict[int, asyncio.Task[Any]] = field(default_factory=dict)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def take(self, calls: Mapping[int, Call], awaited: Collection[int]) -> None:
        for number in self.work.keys() - awaited:
            self.work.pop(number).cancel()
        for number, call in calls.items():
            self.work[number] = asyncio.create_task(self._perform(*call))
            self.work[number].add_done_callback(lambda _: self.has_news.set())

    async def _perform(
        self, method: str, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        unpacked = [await self._unpack(each) for each in arguments]
        call: Callable[..., Any] = getattr(self.executor, method)
        if not method.startswith("race"):
            return await asyncio.wrap_future(call(*unpacked, **options))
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
        if argument.key not in self.tasks:
            if argument.reference is None:  # An earlier lease had it. The driver will try again.
                raise asyncio.CancelledError
            self.tasks[argument.key] = asyncio.wrap_future(argument.reference.future())
        task = await asyncio.shield(self.tasks[argument.key])
        self.executor.remember(task, argument.costs)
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
        self._leases: dict[str, Lease] = {}
        self._handle = ray.get_runtime_context().current_actor
        self._watchdog = asyncio.get_running_loop().create_task(self._expire_leases())

    async def renew(self, requirements: Requirements) -> Capabilities:
        """Starts or prolongs a job's lease."""
        if requirements.job not in self._leases and (mismatch := requirements.mismatch()):
            return Capabilities(0, mismatch)
        lease = self._lease(requirements)
        return replace(lease.capabilities, jobs=len(self._leases)) if lease else _NO_CORES

    async def exchange(
        self, requirements: Requirements, calls: Mapping[int, Call], awaited: Collection[int]
    ) -> dict[int, Any]:
        """Starts some calls, ends those that are no longer awaited, and waits for others to end.

        Returns:
            Their values by their numbers, with ``None`` for any that the node has given up.
        """
        if lease := self._lease(requirements):
            lease.take(calls, awaited)
            if lease.work:
                await asyncio.sleep(lease.capabilities.batch_seconds)
                await lease.has_news.wait()
                lease.has_news.clear()
        if not lease or self._leases.get(requirements.job) is not lease:
            return dict.fromkeys(awaited)
        ended = [each for each in awaited if each not in lease.work or lease.work[each].done()]
        popped = ((each, lease.work.pop(each, None)) for each in ended)
        return {n: work.result() if work and not work.cancelled() else None for n, work in popped}

    async def wake(self, job: str) -> None:
        """Has a job's ``exchange`` return, since its driver has more to say."""
        if lease := self._leases.get(job):
            lease.has_news.set()

    async def release(self, job: str) -> None:
        """Ends a job's work, and gives the CPUs back to Ray if it was the last."""
        if lease := self._leases.pop(job, None):
            lease.executor.__exit__()
        if not self._leases:
            self._stack.close()
            ray.kill(self._handle)
            time.sleep(_LEASE_SECONDS)  # No call may start on the closed pool.

    def _lease(self, requirements: Requirements) -> Lease | None:
        self._asked = time.monotonic()
        if lease := self._leases.get(requirements.job) or self._lend(requirements):
            self._leases[requirements.job], lease.renewed = lease, time.monotonic()
        return lease

    def _lend(self, requirements: Requirements) -> Lease | None:
        if self._pool is None:
            if not (cores := claim_cores(self._cpus)):
                return None
            os.sched_setaffinity(0, cores)
            self._pool = self._stack.enter_context(SlotPool(cores))
        target, slots = requirements.target, len(self._pool.cores)
        part = "" if target.is_counted else requirements.part()
        offer = Capabilities(slots, requirements.unsupported(slots), part=part)
        executor = LocalExecutor(target.threads, target=target, pool=self._pool)
        return Lease(executor.__enter__(), offer)

    async def _expire_leases(self) -> None:
        while True:
            await asyncio.sleep(1)
            limit = time.monotonic() - _LEASE_SECONDS
            expired = [job for job, lease in self._leases.items() if lease.renewed < limit]
            for job in expired or [""] * (self._asked < limit):
                await self.release(job)
