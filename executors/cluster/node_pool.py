"""Keeps an actor on each node of the cluster, as nodes come and go."""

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

from executors.cluster.requirements import Capabilities, Requirements
from executors.cluster.worker_actor import WorkerActor

_RESTARTS = 2
_DISCOVERY_SECONDS = 1.0
_RESTART_SECONDS = 15.0
_CLOSING_SECONDS = 5.0
_UNANSWERED = Capabilities(
    0, "it has not answered: another job may hold its CPUs, or it is overloaded", lasting=False
)
# Ray would kill the actor's reaper, which has to outlive it to end its children.
_SPARE_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


@dataclass(eq=False)
class Node:
    """One actor, as the driver knows it.

    Attributes:
        answer: The offer that is awaited.
        restart_at: When to start another actor, if this one is gone.
    """

    name: str
    actor: Any
    answer: Future[Capabilities] | None
    capabilities: Capabilities = _UNANSWERED
    restart_at: float = math.inf

    def can(self, measure: bool) -> bool:
        """Tells whether it takes work that has to be measured, or else work that does not."""
        return self.capabilities.slots > 0 and not (measure and self.capabilities.unsupported)


class NodePool:
    """The nodes of one job. Only one thread may use it.

    Args:
        warn: Is told of each node that will never measure.
    """

    def __init__(self, requirements: Requirements, warn: Callable[[str], None]) -> None:
        self._requirements, self._warn = requirements, warn
        self._nodes: dict[str, Node] = {}
        self._next_discovery = -math.inf

    def able(self, measure: bool) -> list[Node]:
        return [node for node in self._nodes.values() if node.can(measure)]

    @property
    def is_hopeless(self) -> bool:
        """Whether there are nodes, and each has said for good that it cannot measure."""
        answers = [node.capabilities for node in self._nodes.values()]
        return bool(answers) and all(
            capabilities.unsupported and capabilities.lasting for capabilities in answers
        )

    def explain(self) -> str:
        """Says why no node can measure."""
        reasons = [
            f"\n  node {node.name}: {node.capabilities.unsupported}"
            for node in self._nodes.values()
        ]
        why = "".join(reasons) or " none has a CPU; start one with `ray start --address`"
        return f"no node of the Ray cluster can serve target {self._requirements.target}:{why}"

    def update(self) -> None:
        """Takes the offers that have come, and now and then looks for nodes that came or went."""
        for node in self._nodes.values():
            if node.answer and node.answer.done():
                self._take_capabilities(node, node.answer)
        if time.monotonic() >= self._next_discovery:
            self._next_discovery = time.monotonic() + _DISCOVERY_SECONDS
            self._discover()

    def stop_actor(self, node: Node, capabilities: Capabilities) -> None:
        """Gives a node's CPUs back to Ray. Unless the reason is lasting, it is tried again."""
        node.capabilities, node.answer = capabilities, None
        node.restart_at = math.inf if capabilities.lasting else time.monotonic() + _RESTART_SECONDS
        ray.kill(node.actor)

    def close(self) -> None:
        """Ends every actor."""
        with contextlib.suppress(RayError):
            closing = [node.actor.close.remote() for node in self.able(measure=False)]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
            for node in self._nodes.values():
                ray.kill(node.actor)

    def _take_capabilities(self, node: Node, answer: Future[Capabilities]) -> None:
        if error := answer.exception():
            node.capabilities = Capabilities(
                0, f"its worker does not start: {last_line(error)}", lasting=False
            )
        else:
            node.capabilities = answer.result()
        node.answer = None
        if node.capabilities.unsupported and (error or node.capabilities.lasting):
            role = "only compiles" if node.capabilities.slots else "is left out"
            self._warn(f"Ray node {node.name} {role}: {node.capabilities.unsupported}")
        if not node.capabilities.slots:
            self.stop_actor(node, node.capabilities)

    def _discover(self) -> None:
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        alive = {each["NodeID"]: each for each in listed if each["Alive"]}
        self._nodes = {key: node for key, node in self._nodes.items() if key in alive}
        for key, entry in alive.items():
            cpus = int(entry["Resources"].get("CPU", 0))
            if cpus and (key not in self._nodes or self._nodes[key].restart_at <= time.monotonic()):
                self._nodes[key] = self._start_actor(key, entry["NodeManagerHostname"], cpus)

    def _start_actor(self, key: str, host: str, cpus: int) -> Node:
        remote = ray.remote(WorkerActor).options(
            num_cpus=cpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False),
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
            runtime_env=_SPARE_CHILDREN,
        )
        actor: Any = remote.remote(self._requirements, cpus)
        return Node(f"{host} ({key[:8]})", actor, actor.capabilities.remote().future())


def last_line(error: BaseException) -> str:
    """Picks the cause out of one of Ray's errors, which hold whole tracebacks."""
    return str(error).strip().rpartition("\n")[2]
