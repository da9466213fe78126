"""Nodes of many cores, whose trials only wait. All between them and the driver is the real thing.

Each is an actor in a process of its own, though they all run on one node of Ray's.
"""

import asyncio
import contextlib
import gc
import heapq
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from random import Random
from typing import Any
from unittest import mock

import ray

from executors.base import Limits, Task
from executors.cluster import node_pool
from executors.cluster.requirements import Capabilities, Requirements
from executors.cluster.worker_actor import Lease, WorkerActor
from executors.outcome import Outcome, Status
from search_spaces.space import Config

Costs = Mapping[str, float]
"""The least that each dispatch can cost, by its name."""

_TICK_SECONDS = 0.03
_SPREAD = 0.5
"""Of the logarithm of a trial's seconds."""


class _Cores:
    """Takes trials in order, and answers each after a while with an invented cost."""

    def __init__(self, count: int, seconds: float, costs: Costs) -> None:
        self._seconds, self._costs, self._random = seconds, costs, Random()
        self._free_at = [0.0] * count
        self._running: list[tuple[float, float, float, Future[Outcome]]] = []
        self._clock = asyncio.create_task(self._answer())

    def remember(self, task: Task, costs: Mapping[str, float | None]) -> None:
        """No two configs have the same code."""

    def try_config(self, task: Task, config: Config, limits: Limits) -> Future[Outcome]:
        seconds = self._seconds * self._random.lognormvariate(-(_SPREAD**2) / 2, _SPREAD)
        end = max(self._free_at[0], time.monotonic()) + seconds
        heapq.heapreplace(self._free_at, end)
        cost, future = self._costs[task.site.name] * self._random.uniform(1, 10), Future[Outcome]()
        heapq.heappush(self._running, (end, seconds, cost, future))
        return future

    async def _answer(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            while self._running and self._running[0][0] <= time.monotonic():
                _, seconds, cost, future = heapq.heappop(self._running)
                digest = self._random.randbytes(8).hex()
                if future.set_running_or_notify_cancel():
                    future.set_result(Outcome(Status.OK, "", cost, 0.01, seconds, 4096, digest))


class _Node(WorkerActor):
    def __init__(self, cpus: int, seconds: float, costs: Costs) -> None:
        super().__init__(cpus)
        gc.disable()  # It shares the driver's machine, as a real node would not.
        self._cores: Any = _Cores(cpus, seconds, costs)

    def _lend(self, requirements: Requirements) -> Lease:
        return Lease(self._cores, Capabilities(self._cpus))

    async def release(self, job: str) -> None:
        self._leases.pop(job, None)


@contextlib.contextmanager
def simulated_nodes(count: int, cores: int, seconds: float, costs: Costs) -> Iterator[Any]:
    """Has a job on the connected cluster find these nodes, whose trials take so long on average."""
    start: Any = ray.remote(_Node).options(num_cpus=0).remote
    actors = {f"{number:08}": start(cores, seconds, costs) for number in range(count)}
    ray.get([each.__ray_ready__.remote() for each in actors.values()])
    alike = {"Alive": True, "Resources": {"CPU": cores}, "NodeManagerHostname": "simulated"}
    listed = [{"NodeID": key, **alike} for key in actors]
    with (
        mock.patch.object(ray, "nodes", lambda: listed),
        mock.patch.object(node_pool, "_actor_of", lambda key, _: actors[key]),
    ):
        yield list(actors.values())
