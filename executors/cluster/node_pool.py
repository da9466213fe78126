"""Keeps a job's lease on the nodes of the cluster, as they come and go."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from random import Random
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from executors.cluster.demand import Demand
from executors.cluster.requirements import Capabilities, Requirements
from executors.cluster.worker_actor import WorkerActor

_NAMESPACE = "lowering-tuner"
_DISCOVERY_SECONDS = 2.0
_RETRY_SECONDS = 15.0
_CLOSING_SECONDS = 5.0
_OVERSUBSCRIPTION = 2
"""A job may queue so many times its share, to fill the slots of jobs that have no work."""
_UNANSWERED = Capabilities(
    0, "it has not answered: other work may hold its CPUs, or it is overloaded", lasting=False
)
LOST = Capabilities(0, "it was lost", lasting=False)
# Ray would kill the actor's reaper, which has to outlive it to end its children.
_SPARE_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


@dataclass(eq=False)
class RayNode:
    """One node's actor, as the driver knows it.

    Attributes:
        answer: The renewal that is awaited.
        retry_at: When to look for the actor again, if the lease has been dropped.
    """

    name: str
    cpus: int
    actor: Any
    answer: Future[Capabilities] | None = None
    capabilities: Capabilities = _UNANSWERED
    retry_at: float | None = None
    found_at: float = field(default_factory=time.monotonic)

    @property
    def may_measure(self) -> bool:
        """Whether it has said that it can, or has not had the time to say."""
        if self.capabilities is _UNANSWERED:
            return time.monotonic() < self.found_at + _RETRY_SECONDS
        return not self.capabilities.unsupported


class NodePool:
    """The nodes of one job. Only one thread may use it.

    Args:
        warn: Is told of each node that will never measure.

    Attributes:
        has_measured: From then on, the job stays with one part for as long as a node has it.
    """

    def __init__(self, requirements: Requirements, warn: Callable[[str], None]) -> None:
        self.requirements, self._warn = requirements, warn
        self.has_measured = False
        self._nodes: dict[str, RayNode] = {}
        self._demand = Demand(requirements.target.threads)
        self._part: str | None = None
        self._warned: set[str] = set()
        self._next_discovery = -math.inf

    def able(self, measure: bool) -> list[RayNode]:
        """Lists those that take work that has to be measured, or else work that does not."""
        working = [node for node in self._nodes.values() if node.capabilities.slots]
        return [node for node in working if not self._why_not(node)] if measure else working

    @property
    def slots(self) -> int:
        """How much work the job may have under way. It is none unless a node can measure."""
        offers = [node.capabilities for node in self.able(False)] if self.able(True) else []
        share = math.ceil(_OVERSUBSCRIPTION * sum(each.slots / each.jobs for each in offers))
        return min(share, sum(each.slots for each in offers), self.requirements.cores or share)

    @property
    def is_hopeless(self) -> bool:
        """Whether there are nodes, and each has said for good that it cannot measure."""
        answers = [node.capabilities for node in self._nodes.values()]
        return bool(answers) and all(each.unsupported and each.lasting for each in answers)

    def explain(self) -> str:
        """Says why no node can measure."""
        reasons = [f"\n  node {node.name}: {self._why_not(node)}" for node in self._nodes.values()]
        why = "".join(reasons) or " none has a CPU; start one with `ray start --address`"
        return f"no node of the Ray cluster can serve target {self.requirements.target.name}:{why}"

    def update(self) -> None:
        """Takes the answers that have come. Now and then it renews leases and looks for nodes."""
        if answered := [
            node for node in self._nodes.values() if node.answer and node.answer.done()
        ]:
            for node in answered:
                self._take_answer(node)
            self._choose_part()
        if time.monotonic() >= self._next_discovery:
            self._next_discovery = time.monotonic() + _DISCOVERY_SECONDS
            self._discover()
            for node in self._nodes.values():
                if node.retry_at is None and not node.answer:
                    node.answer = node.actor.renew.remote(self.requirements).future()
            wanted = self.requirements.cores or self.requirements.target.threads
            self._demand.ask_for(wanted - self._promised_cpus())

    def drop(self, node: RayNode, capabilities: Capabilities, seconds: float = 0.0) -> None:
        """Gives up a lease. Unless the reason is lasting, it is asked for again after some time."""
        node.capabilities, node.answer = capabilities, None
        node.retry_at = math.inf if capabilities.lasting else time.monotonic() + seconds

    def close(self) -> None:
        """Ends the job's work on every node."""
        with contextlib.suppress(RayError):
            self._demand.ask_for(0)
            leased = (node.actor for node in self.able(measure=False))
            releases = [actor.release.remote(self.requirements.job).future() for actor in leased]
            wait(releases, _CLOSING_SECONDS)

    def _why_not(self, node: RayNode) -> str:
        offer = node.capabilities
        if offer.unsupported or offer.part == self._part:
            return offer.unsupported
        return f"its CPU is {offer.part}, and this job is timed on {self._part}"

    def _choose_part(self) -> None:
        slots: Counter[str] = Counter()
        for offer in (node.capabilities for node in self._nodes.values()):
            slots[offer.part] += 0 if offer.unsupported else offer.slots
        if +slots and not (self.has_measured and slots[self._part or ""]):
            [(self._part, _)] = slots.most_common(1)
        for node in self.able(measure=False):
            if node.capabilities.unsupported or (self.has_measured and self._why_not(node)):
                self._warn_once(f"Ray node {node.name} only compiles: {self._why_not(node)}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)

    def _take_answer(self, node: RayNode) -> None:
        assert node.answer
        answer, node.answer = node.answer, None
        error = answer.exception()
        if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
            reason = f"its worker does not start: {last_line(error)}"
            self.drop(node, Capabilities(0, reason, lasting=False), _RETRY_SECONDS)
        elif error:
            return self.drop(node, LOST)
        elif (offer := answer.result()).slots or not offer.lasting:
            node.capabilities = offer
            return None
        else:
            self.drop(node, offer)
        return self._warn_once(f"Ray node {node.name} is left out: {node.capabilities.unsupported}")

    def _promised_cpus(self) -> int:
        return sum(node.cpus for node in self._nodes.values() if node.may_measure)

    def _discover(self) -> None:
        """Each job has its own order of the nodes, so that small jobs spread out."""
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        alive = {each["NodeID"]: each for each in listed if each["Alive"]}
        now, most = time.monotonic(), self.requirements.cores or math.inf
        self._nodes = {
            key: node
            for key, node in self._nodes.items()
            if key in alive and (node.retry_at is None or node.retry_at > now)
        }
        new = sorted(alive.keys() - self._nodes.keys())
        Random(self.requirements.job).shuffle(new)
        for key in new:
            if (
                cpus := int(alive[key]["Resources"].get("CPU", 0))
            ) and self._promised_cpus() < most:
                name = f"{alive[key]['NodeManagerHostname']} ({key[:8]})"
                self._nodes[key] = RayNode(name, cpus, _actor_of(key, cpus))


def _actor_of(node: str, cpus: int) -> Any:
    """Finds the actor that other jobs use on a node, or starts it."""
    remote = ray.remote(WorkerActor).options(
        name=f"node-{node}",
        namespace=_NAMESPACE,
        get_if_exists=True,
        lifetime="detached",
        num_cpus=cpus,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        runtime_env=_SPARE_CHILDREN,
    )
    return remote.remote(cpus)


def last_line(error: object) -> str:
    """Picks the cause out of one of Ray's errors, which hold whole tracebacks."""
    return str(error).strip().rpartition("\n")[2]
