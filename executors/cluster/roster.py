"""Keeps a station on each node of the cluster, as nodes come and go."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from executors.cluster.station import Station
from executors.cluster.terms import Offer, Terms

_RESTARTS = 2
_CENSUS_SECONDS = 1.0
_REHIRE_SECONDS = 15.0
_CLOSING_SECONDS = 5.0
_UNANSWERED = Offer(
    0, "it has not answered: another job may hold its CPUs, or it is overloaded", lasting=False
)
# Ray would kill the station's janitor, which has to outlive it to end its children.
_SPARE_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


@dataclass(eq=False)
class Node:
    """One station, as the driver knows it.

    Attributes:
        answer: The offer that is awaited.
        rehire_at: When to start another station, if this one is gone.
    """

    name: str
    station: Any
    answer: Future[Offer] | None
    offer: Offer = _UNANSWERED
    rehire_at: float = math.inf

    def can(self, measure: bool) -> bool:
        """Tells whether it takes work that has to be measured, or else work that does not."""
        return self.offer.slots > 0 and not (measure and self.offer.obstacle)


class Roster:
    """The nodes of one job. Only one thread may use it.

    Args:
        warn: Is told of each node that will never measure.
    """

    def __init__(self, terms: Terms, warn: Callable[[str], None]) -> None:
        self._terms, self._warn = terms, warn
        self._nodes: dict[str, Node] = {}
        self._next_census = -math.inf

    def able(self, measure: bool) -> list[Node]:
        return [node for node in self._nodes.values() if node.can(measure)]

    @property
    def is_hopeless(self) -> bool:
        """Whether there are nodes, and each has said for good that it cannot measure."""
        offers = [node.offer for node in self._nodes.values()]
        return bool(offers) and all(offer.obstacle and offer.lasting for offer in offers)

    def explain(self) -> str:
        """Says why no node can measure."""
        reasons = [f"\n  node {node.name}: {node.offer.obstacle}" for node in self._nodes.values()]
        why = "".join(reasons) or " none has a CPU; start one with `ray start --address`"
        return f"no node of the Ray cluster can serve target {self._terms.target}:{why}"

    def update(self) -> None:
        """Takes the offers that have come, and now and then looks for nodes that came or went."""
        for node in self._nodes.values():
            if node.answer and node.answer.done():
                self._take_offer(node, node.answer)
        if time.monotonic() >= self._next_census:
            self._next_census = time.monotonic() + _CENSUS_SECONDS
            self._take_census()

    def dismiss(self, node: Node, offer: Offer) -> None:
        """Gives a node's CPUs back to Ray. Unless the reason is lasting, it is tried again."""
        node.offer, node.answer = offer, None
        node.rehire_at = math.inf if offer.lasting else time.monotonic() + _REHIRE_SECONDS
        ray.kill(node.station)

    def close(self) -> None:
        """Ends every station."""
        with contextlib.suppress(RayError):
            closing = [node.station.close.remote() for node in self.able(measure=False)]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
            for node in self._nodes.values():
                ray.kill(node.station)

    def _take_offer(self, node: Node, answer: Future[Offer]) -> None:
        if error := answer.exception():
            node.offer = Offer(0, f"its worker does not start: {last_line(error)}", lasting=False)
        else:
            node.offer = answer.result()
        node.answer = None
        if node.offer.obstacle and (error or node.offer.lasting):
            role = "only compiles" if node.offer.slots else "is left out"
            self._warn(f"Ray node {node.name} {role}: {node.offer.obstacle}")
        if not node.offer.slots:
            self.dismiss(node, node.offer)

    def _take_census(self) -> None:
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        alive = {each["NodeID"]: each for each in listed if each["Alive"]}
        self._nodes = {key: node for key, node in self._nodes.items() if key in alive}
        for key, entry in alive.items():
            cpus = int(entry["Resources"].get("CPU", 0))
            if cpus and (key not in self._nodes or self._nodes[key].rehire_at <= time.monotonic()):
                self._nodes[key] = self._hire(key, entry["NodeManagerHostname"], cpus)

    def _hire(self, key: str, host: str, cpus: int) -> Node:
        actor = ray.remote(Station).options(
            num_cpus=cpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False),
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
            runtime_env=_SPARE_CHILDREN,
        )
        station: Any = actor.remote(self._terms, cpus)
        return Node(f"{host} ({key[:8]})", station, station.offer.remote().future())


def last_line(error: BaseException) -> str:
    """Picks the cause out of one of Ray's errors, which hold whole tracebacks."""
    return str(error).strip().rpartition("\n")[2]
