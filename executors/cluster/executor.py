"""The executor that schedules work on the nodes of a Ray cluster."""

import gc
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from itertools import islice
from typing import Self

import cloudpickle
import ray

from dispatch_ir.sample import Value
from executors.base import CANCELLED, AnyTask, Build, Limits, Run, Series, Task, Timing, Watched
from executors.bundle import Entrant, Module
from executors.cluster.node_pool import NodePool, RayNode
from executors.cluster.requirements import Requirements
from executors.cluster.scheduler import Scheduler, Work
from executors.cluster.worker_actor import TaskPayload
from executors.outcome import Outcome, Status
from executors.spill import Data
from search_spaces.space import Config
from strategies.registry import registered_strategies

_OBJECTS_FOR_A_COLLECTION = 20_000
"""With Python's 700, the collector takes a sixth of a busy driver's time, on trials in flight."""


class TaskReference:
    """A task in Ray's object store, and the costs of its known code, whichever node timed it."""

    def __init__(self, task: AnyTask) -> None:
        if isinstance(task, Task):
            own = registered_strategies().items()
            task = replace(task, strategies={name: cloudpickle.dumps(each) for name, each in own})
        self._reference = ray.put(task)
        self._costs: dict[str, float | None] = {}
        self._sent: dict[RayNode, int] = {}
        self._lock = threading.Lock()

    def remember(self, costs: Mapping[str, float | None]) -> None:
        with self._lock:
            self._costs.update(costs)

    def payload(self, node: RayNode, is_retry: bool) -> TaskPayload:
        """Packs what a node needs to work on it."""
        with self._lock:
            reference = self._reference if is_retry or node not in self._sent else None
            unsent = len(self._costs) - self._sent.get(node, 0)
            news = dict(islice(reversed(self._costs.items()), unsent))
            self._sent[node] = len(self._costs)
        return TaskPayload(self._reference.hex(), reference, news)

    def review(self, outcome: Outcome) -> Outcome:
        """Notes a cost. If another node timed the same code meanwhile, the trial is a duplicate."""
        digest = outcome.code_digest
        if digest is None or outcome.status is Status.DUPLICATE:
            return outcome
        with self._lock:
            if digest not in self._costs:
                self._costs[digest] = outcome.cost
            elif outcome.status is Status.OK:
                reason, cost = "the same code as an earlier config", self._costs[digest]
                return replace(outcome, status=Status.DUPLICATE, reason=reason, cost=cost)
        return outcome


class RayExecutor:
    """Runs a local executor on each node of the connected cluster, whose cores all jobs share.

    See ``executors.base.Executor`` for the methods. They, their futures and the with
    statement raise ``ClusterError`` once the cluster cannot serve the target.

    Args:
        warn: Is told of each node that will never measure.
        wait_seconds: The seconds to wait for a node that can measure, at the start or after a loss.
    """

    def __init__(
        self, requirements: Requirements, warn: Callable[[str], None], wait_seconds: float
    ) -> None:
        self._pool, self._wait_seconds = NodePool(requirements, warn), wait_seconds
        self._task_references: weakref.WeakKeyDictionary[AnyTask, TaskReference] = (
            weakref.WeakKeyDictionary()
        )

    def __enter__(self) -> Self:
        self._scheduler = Scheduler(self._pool, self._wait_seconds)
        try:
            self._scheduler.ready.result()
        except BaseException:
            self._scheduler.close()
            raise
        self._thresholds = gc.get_threshold()
        gc.set_threshold(_OBJECTS_FOR_A_COLLECTION)
        return self

    def __exit__(self, *exception: object) -> None:
        gc.set_threshold(*self._thresholds)
        self._scheduler.close()
        self._task_references.clear()

    @property
    def slots(self) -> int:
        return max(1, self._scheduler.slots)

    def try_config(self, task: AnyTask, config: Config, limits: Limits) -> Future[Outcome]:
        task_reference = self._task_reference(task)
        work = Work(
            "try_config",
            lambda *where: (task_reference.payload(*where), config, limits),
            review=task_reference.review,
        )
        return self._scheduler.submit(work)

    def remember(self, task: AnyTask, costs: Mapping[str, float | None]) -> None:
        self._task_reference(task).remember(costs)

    def compile(
        self, source: Data, flags: Sequence[str], spec: str | None, timeout: float
    ) -> Future[Build]:
        return self._scheduler.submit(Work("compile", lambda *_: (source, flags, spec, timeout)))

    def run(
        self,
        module: Module,
        function: str,
        inputs: Sequence[Value],
        timeout: float,
        watched: Watched | Series | None = None,
    ) -> Future[Run]:
        return self._scheduler.submit(
            Work("run", lambda *_: (module, function, inputs, timeout, watched))
        )

    def race(
        self, modules: Sequence[Entrant], function: str, inputs: Sequence[Value], seconds: float
    ) -> list[Timing]:
        work = Work("race", lambda *_: (modules, function, inputs, seconds))
        return self._race(work, len(modules))

    def race_configs(
        self, task: AnyTask, configs: Sequence[Config], seconds: float, limits: Limits
    ) -> list[Timing]:
        task_reference = self._task_reference(task)
        work = Work(
            "race_configs",
            lambda *where: (task_reference.payload(*where), configs, seconds, limits),
        )
        return self._race(work, len(configs))

    def cancel(self) -> None:
        self._scheduler.cancel()

    def _task_reference(self, task: AnyTask) -> TaskReference:
        if task not in self._task_references:
            self._task_references[task] = TaskReference(task)
        return self._task_references[task]

    def _race(self, work: Work, candidates: int) -> list[Timing]:
        try:
            timings: list[Timing] = self._scheduler.submit(work).result()
            return timings
        except CancelledError:
            return [CANCELLED] * candidates
        finally:
            work.future.cancel()
