"""Which cores work may be pinned to."""

import os
from pathlib import Path

from executors.processes.cgroups import core_quota

Cores = tuple[int, ...]


def usable_cores() -> Cores:
    """Gives one logical CPU of each physical core, within the affinity mask and the CPU quota."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings or str(cpu), cpu)
    return tuple(by_core.values())[: core_quota()]


def timing_group(cores: Cores, position: int, threads: int) -> Cores:
    """Gives the cores on which the slot at a position times code that has several threads."""
    last_group = max(0, len(cores) // threads - 1)
    start = min(position // threads, last_group) * threads
    return cores[start : start + threads]


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
