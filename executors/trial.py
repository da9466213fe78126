"""One trial: compile, look for a duplicate, check, time."""

import shutil
import tempfile
import threading
import time
import weakref
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from executors.base import AnyTask, Build, CustomTask, Limits
from executors.builder import build_candidate, code_bytes, code_digest
from executors.outcome import Failure, Outcome, Status
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.runners.base import Slot, Yardstick, runner_for
from executors.runtime.harness import write_cases
from search_spaces.space import Config

KEPT_BINARIES = 16
_NEW_PACER = 0.6
"""A binary takes the pacer's place if it costs only this share of it."""


class TaskCache:
    """A task's reference outputs, the costs of its known code, and its fastest binaries.

    Attributes:
        costs: By code digest; ``None`` for code that failed.
        pacer: See ``Yardstick``. It seldom changes, so that no chain of lucky times builds up.
    """

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self.costs: dict[str, float | None] = {}
        self.pacer: tuple[bytes, float] | None = None
        self._lock = threading.Lock()
        self._code_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._digests: dict[str, str] = {}
        self._kept: dict[str, float] = {}
        self._reference_lock = threading.Lock()
        self._reference: Path | str | None = None

    def cases(self, slot: Slot, task: AnyTask) -> Path:
        """Gives the file of inputs and reference outputs, or raises why there can be none."""
        with slot.resources.holding(self._reference_lock):
            if self._reference is None:
                self._reference = self._compute_reference(slot, task)
        if isinstance(self._reference, str):
            raise ChildError(f"{Failure.NO_REFERENCE}: {self._reference}")
        return self._reference

    def code_lock(self, config: Config, digest: str) -> threading.Lock:
        """Notes a config's code, and gives the lock under which that code is timed only once."""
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

    def _compute_reference(self, slot: Slot, task: AnyTask) -> Path | str:
        path = self._folder / "cases"
        source = task.hooks if isinstance(task, CustomTask) else task.problem.dispatch
        timeout = slot.run_timeout * len(task.samples) + 60
        try:
            with slot.builder() as worker:
                worker.call(write_cases, source, task.samples, path, timeout=timeout)
        except ChildError as error:
            return str(error)
        return path


def run_trial(
    slot: Slot, cache: TaskCache, task: AnyTask, config: Config, limits: Limits, built: Build | None
) -> Outcome:
    """Gives what became of a config. Raises only if it is cancelled or the disk is full."""
    start = time.monotonic()
    build = built or build_candidate(slot, task, config, limits.compile_timeout)
    outcome = _judge(slot, cache, task, config, build, limits.best_cost)
    return replace(outcome, compile_seconds=build.seconds, wall_seconds=time.monotonic() - start)


def _judge(
    slot: Slot,
    cache: TaskCache,
    task: AnyTask,
    config: Config,
    build: Build,
    best_cost: float | None,
) -> Outcome:
    if build.status is not Status.OK:
        return Outcome(build.status, build.reason)
    module, digest = build.output, code_digest(build.output)
    with slot.resources.holding(cache.code_lock(config, digest)):
        if digest in cache.costs:
            cost = cache.costs[digest]
            earlier = "a config that failed" if cost is None else "an earlier config"
            outcome = Outcome(Status.DUPLICATE, f"the same code as {earlier}", cost)
        else:
            outcome = _evaluate(slot, cache, task, module, best_cost)
            if outcome.failure is Failure.KILLED:  # Its duplicates deserve a run of their own.
                return outcome
            cache.costs[digest] = outcome.cost
            if outcome.cost and (not cache.pacer or outcome.cost < _NEW_PACER * cache.pacer[1]):
                cache.pacer = module, outcome.cost
    if outcome.cost is not None:
        cache.keep(digest, module, outcome.cost)
    return replace(outcome, code_bytes=code_bytes(task, module), code_digest=digest)


def _evaluate(
    slot: Slot, cache: TaskCache, task: AnyTask, module: bytes, best_cost: float | None
) -> Outcome:
    target, yardstick = task.target, Yardstick(best_cost, cache.pacer)
    try:
        return runner_for(target).evaluate(slot, task, module, cache.cases(slot, task), yardstick)
    except ChildTimeoutError as error:
        best = ""
        if best_cost is not None and not target.is_counted:
            best = f", where the best takes {best_cost * 1e3:.3g} ms"
        return Outcome(Status.RUN_TIMEOUT, f"the run was {error}{best}")
    except ChildError as error:
        return Outcome(Status.RUN_ERROR, str(error))
