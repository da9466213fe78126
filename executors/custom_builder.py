"""Runs another compiler under limits, on one candidate."""

import os
import pickle
import time

from executors.base import Build, CustomTask
from executors.outcome import Status
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.runners.base import Slot
from search_spaces.space import Config


def build_custom(slot: Slot, task: CustomTask, config: Config, timeout: float) -> Build:
    """Calls the kernel's ``build`` in a child. Unpickling it does not count as compiling."""
    start = time.monotonic()
    try:
        with slot.builder() as worker:
            builder = worker.keep(_HookCaller, task.hooks, timeout=slot.run_timeout)
            start = time.monotonic()
            return builder.call(_HookCaller.build, config, timeout=timeout)
    except ChildTimeoutError as error:
        return Build(Status.COMPILE_TIMEOUT, f"the compiler was {error}", seconds=timeout)
    except ChildError as error:
        return Build(Status.COMPILE_ERROR, str(error), seconds=time.monotonic() - start)


class _HookCaller:
    def __init__(self, hooks: bytes) -> None:
        self._build = pickle.loads(hooks).build

    def build(self, config: Config) -> Build:
        start = _cpu_seconds()
        binary = self._build(config)
        if not isinstance(binary, bytes):
            raise ValueError(f"a kernel's build must return bytes, not {type(binary).__name__}")
        return Build(Status.OK, data=binary, seconds=_cpu_seconds() - start)


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
