"""The Ray actor that works for one job on one node."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from executors.base import Executor, Task
from executors.cluster.requirements import Capabilities, Requirements
from executors.processes.machine import Cores, usable_cores
from strategies.registry import Strategy, register_strategy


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


class WorkerActor:
    """Lends a local executor to a driver. It keeps only caches, so Ray may restart it at any time.

    Args:
        cpus: The CPUs that Ray has reserved for it.
    """

    def __init__(self, requirements: Requirements, cpus: int) -> None:
        self._stack = contextlib.ExitStack()
        self._tasks: dict[Any, Task] = {}
        self._executor: Executor | None = None
        if mismatch := requirements.mismatch():
            self._capabilities = Capabilities(0, mismatch)
        elif cores := self._claim_cores(cpus):
            os.sched_setaffinity(0, cores)
            unsupported = requirements.unsupported(len(cores))
            self._executor = self._stack.enter_context(requirements.make_executor())
            self._capabilities = Capabilities(self._executor.slots, unsupported)
        else:
            self._capabilities = Capabilities(
                0, "other nodes on its machine hold every core", lasting=False
            )

    async def capabilities(self) -> Capabilities:
        return self._capabilities

    async def perform(
        self, method: str, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        """Calls a method of the executor, and gives its value, or ``None`` if it was given up."""
        if self._executor is None:
            return None
        unpacked = [await self._unpack(each, self._executor) for each in arguments]
        call: Callable[..., Any] = getattr(self._executor, method)
        try:
            if method.startswith("race"):
                return await asyncio.to_thread(call, *unpacked)
        except asyncio.CancelledError:
            self._executor.cancel()
            raise
        return await _value(call(*unpacked, **options))

    async def close(self) -> None:
        """Ends every child, and frees the cores."""
        self._executor = None
        self._stack.close()

    async def _unpack(self, argument: Any, executor: Executor) -> Any:
        if not isinstance(argument, TaskPayload):
            return argument
        if argument.reference not in self._tasks:
            self._tasks.setdefault(argument.reference, await argument.reference)
        task = self._tasks[argument.reference]
        executor.remember(task, argument.costs)
        for name, strategy in argument.strategies.items():
            register_strategy(name, strategy)
        return task

    def _claim_cores(self, count: int) -> Cores:
        """Takes cores that no other actor on this machine has: Ray counts CPUs but pins nothing.

        A claim is the name of an abstract socket, which the kernel frees however a process ends.
        """
        claimed: list[int] = []
        for core in usable_cores():
            if len(claimed) < count:
                claim = self._stack.enter_context(socket.socket(socket.AF_UNIX))
                with contextlib.suppress(OSError):
                    claim.bind(f"\0lowering-tuner-core-{core}")
                    claimed.append(core)
        return tuple(claimed)


async def _value(future: Future[Any]) -> Any:
    """Waits for a future, which is cancelled if the waiting is."""
    waiting = asyncio.wrap_future(future)
    try:
        await asyncio.wait([waiting])
    finally:
        future.cancel()
    return None if waiting.cancelled() else waiting.result()
