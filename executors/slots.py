"""A machine's cores, which the executors of any number of jobs may share."""

import itertools
import queue
import threading
from collections.abc import Callable
from typing import Self

from executors.processes.host import Host
from executors.processes.machine import Cores

SlotWork = Callable[[int], None]
"""Is given the position of the core that it may use."""

_URGENT, _PLAIN, _LAST = range(3)


class SlotPool:
    """Serves work in order, with a thread for each core.

    Attributes:
        host: Owns every child, so that a job that times pauses those of the other jobs too.
    """

    def __init__(self, cores: Cores) -> None:
        self.cores = cores
        self._queue: queue.PriorityQueue[tuple[int, int, SlotWork | None]] = queue.PriorityQueue()
        self._order = itertools.count()

    def __enter__(self) -> Self:
        self.host = Host(preload=["executors.warm_up"])
        self._servers = [
            threading.Thread(target=self._serve, args=(position,), daemon=True)
            for position in range(len(self.cores))
        ]
        for server in self._servers:
            server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for _ in self._servers:
                self._queue.put((_LAST, next(self._order), None))
            for server in self._servers:
                server.join()
        finally:
            self.host.close()

    def submit(self, work: SlotWork, is_urgent: bool) -> None:
        """Urgent work goes ahead of all other work that has not started."""
        self._queue.put((_URGENT if is_urgent else _PLAIN, next(self._order), work))

    def _serve(self, position: int) -> None:
        while work := self._queue.get()[-1]:
            work(position)
            del work  # An idle slot must not keep a task's arrays alive.
