"""Hands work to nodes as their slots come free, and hands it out again if a node is lost."""

import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import RayError, RayTaskError

from executors.cluster.node_pool import LOST, NodePool, RayNode, last_line
from executors.cluster.requirements import ClusterError
from executors.cluster.worker_actor import Call

_TICK_SECONDS = 0.05
_MOST_ATTEMPTS = 8


@dataclass(eq=False)
class Work:
    """A call of an executor's method on some node. Its future stays pending until it has a value.

    Attributes:
        arguments: Gives them for the chosen node, and is told whether an attempt has failed.
        review: Sees the value before the future does, and may change it.
    """

    method: str
    arguments: Callable[[RayNode, bool], Sequence[Any]]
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


@dataclass(eq=False)
class _Line:
    """The job's work on one node. One exchange at a time carries all that either side has to say.

    Attributes:
        work: By number, each with the method that the node is to call.
        unsent: The numbers that the next exchange starts.
        has_cancelled: Whether the node has work that is no longer wanted.
        wake_at: From when a node that has not replied may be told to.
    """

    node: RayNode
    work: dict[int, tuple[Work, str]] = field(default_factory=dict)
    unsent: set[int] = field(default_factory=set)
    has_cancelled: bool = False
    reply: Future[dict[int, Any]] | None = None
    wake_at: float = math.inf

    @property
    def load(self) -> float:
        return len(self.work) / self.node.capabilities.slots

    @property
    def has_room(self) -> bool:
        return len(self.work) < self.node.capabilities.slots + self.node.capabilities.spare

    @property
    def is_urgent(self) -> bool:
        """Whether what there is to say cannot wait for the node's next results."""
        is_idle = len(self.work) - len(self.unsent) < self.node.capabilities.slots
        return self.has_cancelled or any(is_idle or self.work[n][0].is_race for n in self.unsent)

    def calls(self) -> dict[int, Call]:
        """Packs the work that has not been sent."""
        calls: dict[int, Call] = {}
        for number in sorted(self.unsent):
            work, method = self.work[number]
            calls[number] = method, work.arguments(self.node, work.attempts > 0), work.options
            work.attempts += 1
        self.unsent, self.has_cancelled = set(), False
        self.wake_at = time.monotonic() + 2 * self.node.capabilities.batch_seconds
        return calls

    def withdraw(self, cancelled: set[Work]) -> None:
        for number in [n for n, (work, _) in self.work.items() if work in cancelled]:
            del self.work[number]
            self.has_cancelled |= number not in self.unsent
            self.unsent.discard(number)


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
        self._unfinished: dict[Future[Any], Work] = {}
        self._ahead: dict[Work, None] = {}
        self._trials: dict[Work, None] = {}
        self._lines: dict[RayNode, _Line] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._failure: Exception | None = None
        self._news: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, work: Work) -> Future[Any]:
        with self._lock:
            if self._failure:
                raise self._failure
            self._unfinished[work.future] = work
        work.future.add_done_callback(self._on_done)
        self._news.put(work)
        return work.future

    def cancel(self) -> None:
        with self._lock:
            unfinished = list(self._unfinished)
        for future in unfinished:
            future.cancel()

    def close(self) -> None:
        """Gives up all work, and ends the thread and the actors."""
        self.cancel()
        self._closed = True
        self._thread.join()
        self._pool.close()

    def _on_done(self, future: Future[Any]) -> None:
        with self._lock:
            work = self._unfinished.pop(future)
        if future.cancelled():
            future.set_running_or_notify_cancel()
            self._news.put(work)

    def _serve(self) -> None:
        try:
            while not self._closed:
                self._pool.update()
                self._require_nodes()
                self._collect()
                self._hand_out()
                for line in self._lines.values():
                    self._speak(line)
                self._take_news()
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

    def _take_news(self) -> None:
        """Waits for a reply, or for work that is new or cancelled."""
        cancelled = set()
        with contextlib.suppress(queue.Empty):
            first = self._news.get(timeout=_TICK_SECONDS)
            for work in filter(
                None, [first, *(self._news.get() for _ in range(self._news.qsize()))]
            ):
                if work.future.done():
                    cancelled.add(work)
                else:
                    (self._trials if work.is_unbuilt_trial else self._ahead)[work] = None
        for line in self._lines.values() if cancelled else ():
            line.withdraw(cancelled)

    def _collect(self) -> None:
        for line in self._lines.values():
            if (reply := line.reply) and reply.done():
                line.reply, error = None, reply.exception()
                if isinstance(error, RayTaskError):
                    raise ClusterError(f"Ray node {line.node.name} failed: {last_line(error)}")
                if error:
                    self._pool.drop(line.node, LOST)
                for number, value in {}.items() if error else reply.result().items():
                    if number in line.work:
                        self._complete(*line.work.pop(number), value)
        able = self._pool.able(measure=False)
        for lost in self._lines.keys() - able:
            for work, method in self._lines[lost].work.values():
                self._complete(work, method, None)
        self._lines = {node: self._lines.get(node) or _Line(node) for node in able}

    def _complete(self, work: Work, method: str, value: Any) -> None:
        """Settles the work's future, or has it wait for a node again: to be timed, or anew."""
        if value is not None and method == work.method:
            with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
                work.future.set_result(work.review(value))
            return
        if value is not None:
            work.options, work.attempts = {"built": value}, 0
        elif work.attempts >= _MOST_ATTEMPTS:
            raise ClusterError(f"the same work was lost with {work.attempts} Ray workers in a row")
        self._ahead[work] = None

    def _hand_out(self) -> None:
        """Nodes that cannot measure go first, as they have nothing else to do."""
        timers = {self._lines[node] for node in self._pool.able(measure=True)}
        free = [line for line in self._lines.values() if line.has_room]
        most = self._pool.requirements.cores or math.inf
        is_limited = most < sum(node.capabilities.slots for node in self._lines)
        room = most - sum(len(x.work) for x in self._lines.values()) if is_limited else math.inf
        for waiting in self._ahead, self._trials:
            for work in list(waiting):
                able = free if room > 0 else []
                if not able and waiting is self._trials:
                    break
                if work.measures and not work.is_unbuilt_trial:
                    able = [line for line in (timers if work.is_race else able) if line in timers]
                if work.future.done():
                    del waiting[work]
                elif able:
                    line = min(able, key=lambda x: (x.load >= 1, x in timers, x.load))
                    self._assign(work, line, line in timers)
                    del waiting[work]
                    room -= 1
                    if line in free and not line.has_room:
                        free.remove(line)

    def _assign(self, work: Work, line: _Line, is_timer: bool) -> None:
        self._pool.has_measured |= work.measures
        only_builds, number = work.is_unbuilt_trial and not is_timer, next(self._numbers)
        line.work[number] = work, "build_config" if only_builds else work.method
        line.unsent.add(number)

    def _speak(self, line: _Line) -> None:
        actor, requirements = line.node.actor, self._pool.requirements
        if line.reply and time.monotonic() >= line.wake_at and line.is_urgent:
            line.wake_at = math.inf
            actor.wake.remote(requirements.job)
        elif not line.reply and (line.work or line.has_cancelled):
            reply = actor.exchange.remote(requirements, line.calls(), list(line.work)).future()
            reply.add_done_callback(lambda _: self._news.put(None))
            line.reply = reply

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._failure, unfinished = error, list(self._unfinished)
        if not self.ready.done():
            self.ready.set_exception(error)
        for future in unfinished:
            with contextlib.suppress(InvalidStateError):
                future.set_exception(error)
