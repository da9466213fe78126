"""The executor that schedules work on the nodes of a Ray cluster."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import Self

from executors.cluster.roster import Roster
from executors.cluster.scheduler import Scheduler, Work
from executors.cluster.shipment import Shipment
from executors.cluster.terms import Terms
from executors.interface import CANCELLED, Build, Limits, Run, Timing, Value
from executors.parking import Data
from executors.task import Task
from search_spaces.outcome import Outcome
from search_spaces.space import Config


class RayExecutor:
    """Reserves the CPUs of every node of the connected cluster, and runs a local executor on each.

    See ``executors.interface.Executor`` for the methods. They, their futures and the with
    statement raise ``ClusterError`` once the cluster cannot serve the target.

    Args:
        warn: Is told of each node that will never measure.
        patience: The seconds to wait for a node that can measure, at the start or after a loss.
    """

    def __init__(self, terms: Terms, warn: Callable[[str], None], patience: float) -> None:
        self._roster, self._patience = Roster(terms, warn), patience
        self._shipments: weakref.WeakKeyDictionary[Task, Shipment] = weakref.WeakKeyDictionary()

    def __enter__(self) -> Self:
        self._scheduler = Scheduler(self._roster, self._patience)
        try:
            self._scheduler.ready.result()
        except BaseException:
            self._scheduler.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._scheduler.close()
        self._shipments.clear()

    @property
    def slots(self) -> int:
        return max(1, self._scheduler.slots)

    def try_config(self, task: Task, config: Config, limits: Limits) -> Future[Outcome]:
        shipment = self._shipment(task)
        work = Work(
            "try_config",
            lambda node: (shipment.parcel(node, [config]), config, limits),
            review=shipment.review,
        )
        return self._scheduler.submit(work)

    def remember(self, task: Task, costs: Mapping[str, float | None]) -> None:
        self._shipment(task).remember(costs)

    def compile(
        self, source: Data, flags: Sequence[str], spec: str | None, timeout: float
    ) -> Future[Build]:
        return self._scheduler.submit(Work("compile", lambda _: (source, flags, spec, timeout)))

    def run(
        self, module: Data, function: str, inputs: Sequence[Value], timeout: float
    ) -> Future[Run]:
        return self._scheduler.submit(Work("run", lambda _: (module, function, inputs, timeout)))

    def race(
        self, modules: Sequence[Data], function: str, inputs: Sequence[Value], seconds: float
    ) -> list[Timing]:
        work = Work("race", lambda _: (modules, function, inputs, seconds))
        return self._race(work, len(modules))

    def race_configs(
        self, task: Task, configs: Sequence[Config], seconds: float, limits: Limits
    ) -> list[Timing]:
        shipment = self._shipment(task)
        work = Work(
            "race_configs", lambda node: (shipment.parcel(node, configs), configs, seconds, limits)
        )
        return self._race(work, len(configs))

    def cancel(self) -> None:
        self._scheduler.cancel()

    def _shipment(self, task: Task) -> Shipment:
        if task not in self._shipments:
            self._shipments[task] = Shipment(task)
        return self._shipments[task]

    def _race(self, work: Work, entrants: int) -> list[Timing]:
        try:
            timings: list[Timing] = self._scheduler.submit(work).result()
            return timings
        except CancelledError:
            return [CANCELLED] * entrants
        finally:
            work.future.cancel()
