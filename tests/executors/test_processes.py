"""Limits on children, and that none outlives its job."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from executors.builder import compile_source
from executors.processes.host import Host
from executors.processes.machine import timing_group, usable_cores
from executors.processes.supervisor import ChildError, ResourceLimits
from tests.support.children import descendants, is_alive, until
from tests.support.faults import FLAGS, SQUARE

RESOURCES = ResourceLimits(usable_cores(), 1 << 30, lambda: False)
FAMILY = ["sh", "-c", "sleep 3601 & sleep 3601"]

STUCK_DRIVER = f"""
import os, threading, time
from executors.processes.host import Host
from executors.processes.supervisor import ResourceLimits
host = Host([])
limits = ResourceLimits(tuple(os.sched_getaffinity(0)), 1 << 30, lambda: False)
threading.Thread(target=host.command, args=({FAMILY}, b"", limits, 3600)).start()
with host.worker(limits) as worker:
    print("ready", flush=True)
    worker.call(time.sleep, 3600, timeout=3600)
"""
UNGUARDED_DRIVER = f"""
import os, signal, time
import numpy as np
from executors.local import LocalExecutor
print("started")
with LocalExecutor() as executor:
    build = executor.compile({SQUARE.encode()}, {FLAGS}, None, 60)
    try:
        os.killpg(0, signal.SIGINT)
        time.sleep(60)
    except KeyboardInterrupt:
        run = executor.run(build.result().output, "main", [np.ones(4096, "f")], 60).result()
print(run.status)
"""


@pytest.fixture
def host():
    host = Host([])
    yield host
    host.close()


def test_a_timeout_takes_the_whole_process_group(host):
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(host.command, FAMILY, b"", RESOURCES, 1)
        family = until(lambda: len(found := descendants("sleep 3601")) > 1 and found)
    assert ended.result().code is None
    until(lambda: not any(map(is_alive, family)))


def test_cpu_time_includes_grandchildren(host):
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.2: pass'; true"
    assert host.command(["sh", "-c", burn], b"", RESOURCES, 60).cpu_seconds >= 0.2


def test_a_worker_is_confined(host):
    core = usable_cores()[-1]
    with host.worker(replace(RESOURCES, cores=(core,))) as worker:
        assert worker.call(os.sched_getaffinity, 0, timeout=60) == {core}
        assert worker.call(os.getenv, "OPENBLAS_NUM_THREADS", timeout=60) == "1"
        with pytest.raises(ChildError, match="out of memory"):
            worker.call(bytearray, 2 * RESOURCES.memory, timeout=60)


def test_the_compiler_has_a_memory_limit(host):
    huge = b"util.global @x = dense<[" + b"1, " * 2_000_000 + b"1]> : tensor<2000001xi64>"
    build = compile_source(host, replace(RESOURCES, memory=48 << 20), huge, FLAGS, None, 60)
    assert "out of memory" in build.reason


@pytest.mark.parametrize("name", ["tom's files", "été"])
def test_the_linker_works_whatever_the_temporary_folder_is_called(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    with closing(Host([])) as host:
        assert compile_source(host, RESOURCES, SQUARE.encode(), FLAGS, None, 120).output


def test_a_full_disk_is_not_the_childs_failure(host):
    with pytest.raises(OSError, match="No space left"):
        host.command(["env", "LC_ALL=C", "cp", __file__, "/dev/full"], b"", RESOURCES, 60)
    with host.worker(RESOURCES) as worker, pytest.raises(OSError, match="No space left"):
        worker.call(Path.write_text, Path("/dev/full"), "cases", timeout=60)


def test_timing_pauses_other_children_without_charging_them(host):
    with ThreadPoolExecutor(1) as pool, host.worker(RESOURCES) as timer:
        with host.supervisor.exclusive(timer.child, RESOURCES.cores):
            ended = pool.submit(host.command, ["sleep", "0.3001"], b"", RESOURCES, 1)
            (sleeper,) = until(lambda: descendants("sleep 0.3001"))
            until(lambda: sleeper.status() == psutil.STATUS_STOPPED)
            timer.call(time.sleep, 1.2, timeout=60)
        assert ended.result().code == 0


def test_a_fork_server_that_died_is_replaced(host):
    with host.worker(RESOURCES) as worker:
        server = psutil.Process(worker.call(os.getppid, timeout=60))
    server.kill()
    with host.worker(RESOURCES) as worker:
        assert worker.call(abs, -1, timeout=60) == 1


@pytest.mark.parametrize(
    ("threads", "groups"),
    [(1, ["a", "b", "c", "d", "e"]), (2, ["ab", "ab", "cd", "cd", "cd"]), (9, ["abcde"] * 5)],
)
def test_slots_share_timing_cores_in_groups(threads, groups):
    assert [timing_group("abcde", position, threads) for position in range(5)] == groups


def test_nothing_outlives_a_killed_driver(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", STUCK_DRIVER]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as driver:
        try:
            driver.stdout.readline()
            sleepers = until(lambda: (found := descendants("sleep 3601", driver.pid))[1:] and found)
            sleepers[-1].send_signal(signal.SIGSTOP)
            children = psutil.Process(driver.pid).children(recursive=True)
            assert list(tmp_path.iterdir())
        finally:
            driver.kill()
    until(lambda: not any(map(is_alive, children)) and not list(tmp_path.iterdir()))


def test_a_bare_script_in_a_cluttered_folder_keeps_ctrl_c_to_itself(tmp_path):
    script, folder, temporary = tmp_path / "script.py", tmp_path / "folder", tmp_path / "temporary"
    script.write_text(UNGUARDED_DRIVER)
    temporary.mkdir()
    for name in ("results", "tuner", "executors"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise ImportError")
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.stdout, done.stderr) == ("started\nok\n", "")
    assert not list(temporary.iterdir())
