import math

import psutil

from executors.processes.machine import core_quota, idlest, memory_limit


def process_with(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("$", str(folder)) + "\n")
    return folder


def test_the_least_limit_on_the_way_to_the_root_counts(tmp_path):
    files = {
        "cgroup": "0::/pod/job",
        "mountinfo": "30 2 0:26 / $/fs rw shared:4 - cgroup2 cgroup2 rw",
        "fs/pod/memory.max": "1000",
        "fs/pod/job/memory.max": "max",
        "fs/pod/cpu.max": "max 100000",
        "fs/pod/job/cpu.max": "250000 100000",
        "fs/other/memory.max": "10",
    }
    process = process_with(tmp_path, files)
    assert (memory_limit(process), core_quota(process)) == (1000, 3)


def test_a_container_of_the_first_version_sees_its_group_as_the_root(tmp_path):
    files = {
        "cgroup": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a/b\n2:cpuset:/",
        "mountinfo": "31 2 0:27 /docker/a $/memory ro - cgroup cgroup rw,memory\n"
        "32 2 0:28 /docker/a $/cpu ro - cgroup cgroup rw,cpu,cpuacct",
        "memory/memory.limit_in_bytes": "4096",
        "cpu/cpu.cfs_quota_us": "200000",
        "cpu/cpu.cfs_period_us": "100000",
        "cpu/b/cpu.cfs_quota_us": "-1",
        "cpu/b/cpu.cfs_period_us": "100000",
    }
    process = process_with(tmp_path, files)
    assert (memory_limit(process), core_quota(process)) == (4096, 2)


def test_without_control_groups_nothing_is_limited(tmp_path):
    assert (memory_limit(tmp_path), core_quota(tmp_path)) == (math.inf, None)


def test_under_a_quota_idle_cores_are_drawn_and_not_the_first(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [100.0] * 8 + [1.0] * 56)
    draws = {idlest.__wrapped__(tuple(range(64)), 4) for _ in range(5)}
    assert len(draws) > 1 and all(len(set(each)) == 4 and min(each) >= 8 for each in draws)
