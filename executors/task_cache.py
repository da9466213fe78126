"""What the trials of one task share."""

import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from pathlib import Path

from executors.processes.supervisor import ChildError
from executors.runtime.bench import write_cases
from executors.slot import Slot
from executors.task import Task
from search_spaces.outcome import Failure
from search_spaces.space import Config

KEPT_BINARIES = 16


class TaskCache:
    """A task's reference outputs, the costs of its known code, and its fastest binaries.

    Attributes:
        costs: By code digest; ``None`` for code that failed.
    """

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self.costs: dict[str, float | None] = {}
        self._lock = threading.Lock()
        self._code_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._digests: dict[str, str] = {}
        self._kept: dict[str, float] = {}
        self._reference_lock = threading.Lock()
        self._reference: Path | str | None = None

    def cases(self, slot: Slot, task: Task) -> Path:
        """Gives the file of inputs and reference outputs, or raises why there can be none."""
        with slot.allowance.holding(self._reference_lock):
            if self._reference is None:
                self._reference = self._compute_reference(slot, task)
        if isinstance(self._reference, str):
            raise ChildError(f"{Failure.NO_REFERENCE}: {self._reference}")
        return self._reference

    def code_lock(self, config: Config, digest: str) -> threading.Lock:
        """Notes a config's code, and gives the lock that keeps twins from being timed at once."""
        with self._lock:
            self._digests[config.key] = digest
            return self._code_locks[digest]

    def keep(self, digest: str, module: bytes, cost: float) -> None:
        """Keeps a binary while it is among the fastest."""
        with self._lock:
            (self._folder / digest).write_bytes(module)
            self._kept[digest] = cost
            if len(self._kept) > KEPT_BINARIES:
                slowest = max(self._kept, key=self._kept.__getitem__)
                del self._kept[slowest]
                (self._folder / slowest).unlink()

    def binary(self, config: Config) -> bytes | None:
        """Gives a config's binary, if it was kept."""
        with self._lock:
            digest = self._digests.get(config.key, "")
            return (self._folder / digest).read_bytes() if digest in self._kept else None

    def _compute_reference(self, slot: Slot, task: Task) -> Path | str:
        path, dispatch = self._folder / "cases", task.problem.dispatch
        timeout = slot.run_timeout * len(task.samples) + 60
        try:
            with slot.builder() as worker:
                worker.call(write_cases, dispatch, task.samples, path, timeout=timeout)
        except ChildError as error:
            return str(error)
        return path
