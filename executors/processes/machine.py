"""What this process may use of its machine: cores, memory and disk."""

import errno
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from random import SystemRandom

import psutil

Cores = tuple[int, ...]

_PROCESS = Path("/proc/self")
_PART_KEYS = ("model name", "CPU implementer", "CPU part", "uarch")
_LOAD_SECONDS = 0.1
_BUSY_PERCENT = 25

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def physical_cores() -> Cores:
    """Gives one logical CPU of each physical core within the affinity mask."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read_sysfs(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings or str(cpu), cpu)
    return tuple(by_core.values())


def usable_cores() -> Cores:
    """Gives the physical cores, or as many of them as the CPU quota allows."""
    cores = physical_cores()
    return idlest(cores, core_quota() or len(cores))


@functools.cache
def idlest(cores: Cores, count: int) -> Cores:
    """Picks cores that others leave alone. Containers that start together draw different ones."""
    if count >= len(cores):
        return cores
    busy = dict(enumerate(psutil.cpu_percent(_LOAD_SECONDS, percpu=True)))
    drawn = SystemRandom().sample(cores, len(cores))
    return tuple(sorted(sorted(drawn, key=lambda core: busy.get(core, 0) > _BUSY_PERCENT)[:count]))


def cpu_part() -> str:
    """Names the processor as it is sold, which tells more of its speed than LLVM's name does."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return " ".join(facts[key] for key in _PART_KEYS if key in facts)


def timing_group(cores: Cores, position: int, threads: int) -> Cores:
    """Gives the cores on which the slot at a position times code that has several threads."""
    last_group = max(0, len(cores) // threads - 1)
    start = min(position // threads, last_group) * threads
    return cores[start : start + threads]


def _read_sysfs(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def memory_limit(process: Path = _PROCESS) -> float:
    """Gives the least limit in bytes, which is infinite if there is none."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    texts = (_read(group / name).strip() for group in _groups(process, "memory") for name in names)
    return min((int(text) for text in texts if text.isdigit()), default=math.inf)


def core_quota(process: Path = _PROCESS) -> int | None:
    """Gives the number of cores that may be kept busy, if that is limited."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = []
    for group in _groups(process, "cpu"):
        match " ".join(_read(group / name) for name in names).split():
            case [allowed, period] if allowed.isdigit():
                quotas.append(math.ceil(int(allowed) / int(period)))
    return min(quotas, default=None)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of a process's own groups and of their ancestors, in both versions."""
    memberships = [line.split(":", 2) for line in _read(process / "cgroup").splitlines()]
    for mount in _read(process / "mountinfo").splitlines():
        *_, kind, _, options = fields = mount.split()
        root, folder = fields[3:5]
        for _, controllers, path in memberships:
            is_first = kind == "cgroup" and all(
                controller in names.split(",") for names in (controllers, options)
            )
            if is_first or (kind == "cgroup2" and not controllers):
                group = PurePosixPath(path)
                own = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
                yield from (Path(folder, level) for level in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def require_space(complaint: str) -> None:
    """Raises the ``OSError`` of a full disk if a child's complaint names it."""
    for code in FULL:
        if os.strerror(code) in complaint:
            raise OSError(code, os.strerror(code))
