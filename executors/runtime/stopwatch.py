"""Times calls of a loaded function."""

import contextlib
import functools
import gc
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from executors.runtime.device import Function

_BATCH_SECONDS = 3e-4
"""Short calls are timed in batches this long, beside which reading the clock costs nothing."""


class Stopwatch:
    """Gives seconds for one call. ``arguments`` has those of each call, without end."""

    def __init__(self, function: Function, arguments: Iterator[Any]) -> None:
        gc.disable()
        if function.device.name == "local-task":
            _wait_without_preempting()
        self._function = function
        self._arguments = arguments
        self._clock = clock_for(function)

    def batch(self, calls: int = 1) -> float:
        """Gives the mean of some calls."""
        start = self._clock()
        self._function.repeat(self._arguments, calls)
        return max(self._clock() - start, 1e-9) / calls

    def batches(self, seconds: float, estimate: float) -> list[float]:
        """Times batches, at least one, until another would end after ``seconds``."""
        end = time.perf_counter() + seconds
        samples: list[float] = []
        while not samples or time.perf_counter() + estimate < end:
            estimate = self.batch(math.ceil(_BATCH_SECONDS / estimate))
            samples.append(estimate)
        return samples


def _wait_without_preempting() -> None:
    """Keeps this thread, when it wakes, from taking the core of the worker that woke it.

    IREE's caller spins until that worker has set a flag, so it would lose a tick of the scheduler.
    """
    with contextlib.suppress(OSError):  # Some sandboxes have only one policy.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def clock_for(function: Function) -> Callable[[], float]:
    """Picks CPU time for a call on this thread, as it leaves out other users of the core."""
    inline = function.device.name == "local-sync"
    return time.thread_time if inline and _thread_time_is_fine() else time.perf_counter


@functools.cache
def _thread_time_is_fine() -> bool:
    """Some sandboxes count CPU time in ticks of several milliseconds."""
    return len({time.thread_time_ns() for _ in range(20)}) > 10
