"""Hands work to nodes as their slots come free, and hands it out again if a node is lost."""

import contextlib
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from executors.cluster.node_pool import LOST, NodePool, RayNode, last_line
from executors.cluster.requirements import ClusterError

_TICK_SECONDS = 0.05
_MOST_ATTEMPTS = 8


@dataclass(eq=False)
class Work:
    """A call of an executor's method on some node. Its future stays pending until it has a value.

    Attributes:
        arguments: Gives them for the chosen node.
        review: Sees the value before the future does, and may change it.
    """

    method: str
    arguments: Callable[[RayNode], Sequence[Any]]
    options: Mapping[str, Any] = field(default_factory=dict)
    review: Callable[[Any], Any] = lambda value: value
    future: Future[Any] = field(default_factory=Future)
    attempts: int = 0

    @property
    def measures(self) -> bool:
        """Whether it runs the target's code."""
        return self.method != "compile"

    @property
    def is_unbuilt_trial(self) -> bool:
        """Whether it starts with a compile that any node could do for it."""
        return self.method == "try_config" and "built" not in self.options

    @property
    def is_race(self) -> bool:
        """A race needs no free slot, since it pauses the rest of its node."""
        return self.method.startswith("race")


@dataclass(frozen=True)
class _PendingCall:
    node: RayNode
    reference: Any
    reply: Future[Any]
    only_builds: bool


class Scheduler:
    """A thread that owns the node pool and all work that has no value yet.

    Args:
        wait_seconds: The seconds to wait while no node can measure.

    Attributes:
        ready: Done once a node can measure, or with the reason why none will.
        slots: The job's share of the nodes' slots.
    """

    def __init__(self, pool: NodePool, wait_seconds: float) -> None:
        self.ready: Future[None] = Future()
        self.slots = 0
        self._pool, self._wait_seconds = pool, wait_seconds
        self._last_served = time.monotonic()
        self._work: dict[Work, _PendingCall | None] = {}
        self._lock = threading.Lock()
        self._failure: Exception | None = None
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, work: Work) -> Future[Any]:
        with self._lock:
            if self._failure:
                raise self._failure
            self._work[work] = None
        work.future.add_done_callback(self._wake)
        self._wake()
        return work.future

    def cancel(self) -> None:
        for work, _ in self._unfinished():
            work.future.cancel()

    def close(self) -> None:
        """Gives up all work, and ends the thread and the actors."""
        self.cancel()
        self._closed = True
        self._thread.join()
        self._pool.close()

    def _wake(self, *_: object) -> None:
        self._wake_ups.put(None)

    def _unfinished(self) -> list[tuple[Work, _PendingCall | None]]:
        with self._lock:
            return list(self._work.items())

    def _serve(self) -> None:
        try:
            while not self._closed:
                self._pool.update()
                self._require_nodes()
                self._collect()
                self._hand_out()
                with contextlib.suppress(queue.Empty):
                    self._wake_ups.get(timeout=_TICK_SECONDS)
            self._collect()
        except (RayError, OSError) as error:
            self._fail(ClusterError(f"the Ray cluster was lost: {last_line(error)}"))
        except Exception as error:
            self._fail(error)

    def _require_nodes(self) -> None:
        self.slots = self._pool.slots
        if self.slots:
            self._last_served = time.monotonic()
            if not self.ready.done():
                self.ready.set_result(None)
        elif time.monotonic() > self._last_served + self._wait_seconds or (
            self._pool.is_hopeless and not self.ready.done()
        ):
            raise ClusterError(self._pool.explain())

    def _collect(self) -> None:
        for work, pending in self._unfinished():
            if pending and pending.reply.done():
                self._work[work] = None
                with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
                    self._complete(work, pending)
            if work.future.done():
                self._forget(work)

    def _complete(self, work: Work, pending: _PendingCall) -> None:
        """Settles the work's future, unless the fault was the node's: then it waits for another."""
        error = pending.reply.exception()
        if isinstance(error, RayTaskError):
            raise ClusterError(f"Ray node {pending.node.name} failed: {last_line(error)}")
        if error:
            self._pool.drop(pending.node, LOST)
        elif (value := pending.reply.result()) is not None:
            if pending.only_builds:
                work.options, work.attempts = {"built": value}, 0
            else:
                work.future.set_result(work.review(value))
        if not work.future.done() and work.attempts >= _MOST_ATTEMPTS:
            raise ClusterError(f"the same work was lost with {work.attempts} Ray workers in a row")

    def _forget(self, work: Work) -> None:
        with self._lock:
            pending = self._work.pop(work)
        if work.future.cancelled():
            work.future.set_running_or_notify_cancel()
        if pending and not self._failure:
            ray.cancel(pending.reference)

    def _hand_out(self) -> None:
        unfinished = self._unfinished()
        load = Counter(pending.node for _, pending in unfinished if pending)
        timers, builders = self._pool.able(measure=True), self._pool.able(measure=False)
        is_timer = set(timers).__contains__
        for work in (work for work, pending in unfinished if not pending):
            able = timers if work.measures and not work.is_unbuilt_trial else builders
            free = [node for node in able if load[node] < node.capabilities.slots]
            has_room = free and load.total() < (self._pool.requirements.cores or math.inf)
            if work.is_race and able:
                self._launch(work, min(able, key=load.__getitem__), is_timer=True)
            elif has_room:  # Nodes that cannot measure go first, as they have nothing else to do.
                node = min(free, key=lambda n: (is_timer(n), load[n] / n.capabilities.slots))
                load[node] += 1
                self._launch(work, node, is_timer(node))

    def _launch(self, work: Work, node: RayNode, is_timer: bool) -> None:
        only_builds = work.is_unbuilt_trial and not is_timer
        method = "build_config" if only_builds else work.method
        self._pool.has_measured |= work.measures
        reference = node.actor.perform.remote(
            self._pool.requirements, method, work.arguments(node), work.options
        )
        pending = self._work[work] = _PendingCall(node, reference, reference.future(), only_builds)
        pending.reply.add_done_callback(self._wake)
        work.attempts += 1

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._failure = error
        if not self.ready.done():
            self.ready.set_exception(error)
        for work, _ in self._unfinished():
            with contextlib.suppress(InvalidStateError):
                work.future.set_exception(error)
            self._forget(work)
