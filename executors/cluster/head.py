"""A private Ray cluster of one node, which lives no longer than the process that asked for it."""

import contextlib
import functools
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from executors.cluster.requirements import ClusterError
from executors.processes.machine import usable_cores


@functools.cache
def private_settings() -> dict[str, str]:
    """Gives the environment of a private cluster and its drivers. Ray reads one token a process."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This keeps Ray on loopback, on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Ray's default lets every other process interrupt a timing.
    }


def private_environment(home: Path) -> dict[str, str]:
    """Furnishes a home folder, and gives the environment in which a node contacts no other host.

    Even with its usage statistics off, Ray asks cloud metadata addresses where it is running,
    unless a file in its home folder says so.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    folders = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONUSERBASE": site.getuserbase()}
    return {**os.environ, **private_settings(), **folders}


def short_folder() -> Path:
    """Makes a temporary folder whose path leaves room for the names of Ray's sockets."""
    return Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))


@contextlib.contextmanager
def private_head() -> Iterator[str]:
    """Starts the cluster in a session of its own, out of Ctrl-C's way, and gives its address."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=private_environment(short_folder()),
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout
        if not (address := process.stdout.readline().strip()):
            log.seek(0)
            last_line = log.read().strip().rpartition("\n")[2]
            raise ClusterError(f"Ray does not start on this machine: {last_line}")
        yield address


def _serve_until_stdin_closes() -> None:
    import ray

    try:
        with contextlib.redirect_stdout(sys.stderr):
            ray.init("local", num_cpus=len(usable_cores()), num_gpus=0, include_dashboard=False)
        print(ray.get_runtime_context().gcs_address, flush=True)
        sys.stdin.read()
    finally:
        ray.shutdown()
        shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)  # Ray forgets its agents after a failed start.


if __name__ == "__main__":
    _serve_until_stdin_closes()
