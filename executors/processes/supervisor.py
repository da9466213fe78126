"""Holds children to their limits, and pauses them while their cores are needed for timing."""

import contextlib
import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self

import psutil

from executors.outcome import KILLED, TERMINATED
from executors.processes.machine import Cores, memory_limit, usable_cores

_TICK = 0.02
_LONGEST_TICK = 0.5
"""A longer gap means that the driver itself was suspended, which is not the child's fault."""


class ChildError(Exception):
    """A child raised, crashed or ran out of memory. The message is one line."""


class ChildTimeoutError(ChildError):
    """A child used up its time."""


@dataclass(frozen=True)
class ResourceLimits:
    """What a child may use.

    Attributes:
        memory: Bytes of heap and other private memory, for each process.
        given_up: Tells whether the work is no longer wanted.
    """

    cores: Cores
    memory: int
    given_up: Callable[[], bool]

    @classmethod
    def of_machine(cls, share: float = 0.75) -> Self:
        """Gives all cores, and a share of the memory, to work that is never given up."""
        memory = min(psutil.virtual_memory().total, memory_limit())
        return cls(usable_cores(), int(share * memory), lambda: False)

    def check(self) -> None:
        """Raises ``CancelledError`` if the work was given up."""
        if self.given_up():
            raise CancelledError

    @contextlib.contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        """Takes a lock, unless the work is given up first."""
        while not lock.acquire(timeout=_TICK):
            self.check()
        try:
            yield
        finally:
            lock.release()


@dataclass(eq=False)
class Child:
    """The leader of a process group."""

    pid: int
    resources: ResourceLimits
    paused: bool = False

    def signal(self, number: int) -> None:
        """Signals the whole group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait_for(self, channel: Any, timeout: float) -> float:
        """Waits until a channel is readable, and gives the time left. Pauses are not counted."""
        return self._wait(lambda seconds: bool(wait([channel], seconds)), timeout)

    def wait_for_exit(self, timeout: float) -> None:
        """Waits, without reaping it, for a child of this process that is about to exit."""

        def exited(seconds: float) -> bool:
            time.sleep(seconds / 20)
            return bool(os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

        self._wait(exited, timeout)

    def _wait(self, poll: Callable[[float], bool], timeout: float) -> float:
        while timeout > 0:
            self.resources.check()
            start = time.monotonic()
            ready = poll(min(_TICK, timeout))
            if not self.paused:
                timeout -= min(time.monotonic() - start, _LONGEST_TICK)
            if ready:
                return timeout
        raise ChildTimeoutError


@dataclass(frozen=True, eq=False)
class _Claim:
    owner: Child
    cores: frozenset[int]


class Supervisor:
    """Knows every live child of one executor."""

    def __init__(self) -> None:
        self._children: set[Child] = set()
        self._claims: list[_Claim] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def watch(self, pid: int, resources: ResourceLimits) -> Iterator[Child]:
        """Puts a new process group under limits, and kills it at the end. The caller reaps it."""
        child = Child(pid, resources)
        try:
            _confine(pid, resources)
            with self._changing():
                self._children.add(child)
            yield child
        finally:
            child.signal(signal.SIGKILL)
            with self._changing():
                self._children.discard(child)

    @contextlib.contextmanager
    def exclusive(self, owner: Child, cores: Cores) -> Iterator[None]:
        """Gives one child some cores to itself. Claims that overlap are served in order."""
        claim = _Claim(owner, frozenset(cores))
        try:
            with self._changing():
                self._claims.append(claim)
            with self._changed:
                while not self._changed.wait_for(lambda: claim in self._granted(), _TICK):
                    owner.resources.check()
            yield
        finally:
            with self._changing():
                self._claims = [other for other in self._claims if other is not claim]

    def _granted(self) -> list[_Claim]:
        granted: list[_Claim] = []
        spoken_for: set[int] = set()
        for claim in self._claims:
            if not claim.cores & spoken_for:
                granted.append(claim)
            spoken_for |= claim.cores
        return granted

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Brings every child's state in line with the claims after a change."""
        with self._changed:
            yield
            granted = self._granted()
            for child in self._children:
                in_the_way = any(
                    claim.owner is not child and claim.cores.intersection(child.resources.cores)
                    for claim in granted
                )
                if in_the_way != child.paused:
                    child.paused = in_the_way
                    child.signal(signal.SIGSTOP if in_the_way else signal.SIGCONT)
            self._changed.notify_all()


def describe_exit(code: int) -> str:
    """Puts an exit code, which is negative for a signal, into words."""
    if code >= 0:
        return f"exited with status {code}"
    if code == -signal.SIGKILL:
        return KILLED
    if code == -signal.SIGTERM:
        return TERMINATED
    return f"crashed ({signal.strsignal(-code)})"


def _confine(pid: int, resources: ResourceLimits) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(pid, resources.cores)
        for kind, wanted in ((resource.RLIMIT_DATA, resources.memory), (resource.RLIMIT_CORE, 0)):
            _, ceiling = resource.getrlimit(kind)
            limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
            resource.prlimit(pid, kind, (limit, limit))
    # When the whole machine runs out of memory, the kernel is to take a child and not the driver.
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
