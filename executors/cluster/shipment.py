"""What the nodes share of one task."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import ray

from executors.cluster.roster import Node
from executors.cluster.station import Parcel
from executors.task import Task
from search_spaces.outcome import Outcome, Status
from search_spaces.space import Config, RefusedError
from strategies.registry import strategy_named


class Shipment:
    """A task in Ray's object store, and the costs of its known code, whichever node timed it."""

    def __init__(self, task: Task) -> None:
        self._reference = ray.put(task)
        self._costs: dict[str, float | None] = {}
        self._sent: dict[Node, int] = {}
        self._lock = threading.Lock()

    def remember(self, costs: Mapping[str, float | None]) -> None:
        with self._lock:
            self._costs.update(costs)

    def parcel(self, node: Node, configs: Iterable[Config]) -> Parcel:
        """Packs what a node needs to work on some configs."""
        with self._lock:
            unsent = len(self._costs) - self._sent.get(node, 0)
            news = dict(islice(reversed(self._costs.items()), unsent))
            self._sent[node] = len(self._costs)
        strategies = {}
        for config in configs:
            with contextlib.suppress(RefusedError):  # The trial itself reports an unknown one.
                strategies[config.strategy] = strategy_named(config.strategy)
        return Parcel(self._reference, news, strategies)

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
