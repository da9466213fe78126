"""Shows an autoscaler the cores that a job lacks."""

import math
import time
from typing import Any

import ray

_RENEWAL_SECONDS = 10.0


def _nothing() -> None:
    """Ends at once, on the node that was started for it."""


class Demand:
    """Keeps empty tasks waiting. Unlike a request to the autoscaler, they die with the driver.

    Args:
        threads: The cores that one node must have.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._task = ray.remote(_nothing).options(num_cpus=threads)
        self._waiting: list[Any] = []
        self._next_renewal = -math.inf

    def ask_for(self, cores: int) -> None:
        """Replaces what was asked for before."""
        count = max(0, math.ceil(cores / self._threads))
        while len(self._waiting) > count:
            ray.cancel(self._waiting.pop())
        if count and time.monotonic() >= self._next_renewal:
            self._next_renewal = time.monotonic() + _RENEWAL_SECONDS
            _, self._waiting = ray.wait(self._waiting, num_returns=len(self._waiting), timeout=0)
            self._waiting += [self._task.remote() for _ in range(count - len(self._waiting))]
