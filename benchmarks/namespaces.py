"""A Ray cluster as users start it, in network namespaces that reach only each other. Needs root."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from executors.cluster.head import private_environment, short_folder

_HEAD = "10.77.0.1"
_PORT = 6379
_START_SECONDS = 120
_QUICK_HEALTH_CHECKS = {"RAY_health_check_period_ms": "1000"}


def _ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class NamespacedCluster:
    """A head without CPUs, and workers of one CPU each. A node goes by its namespace's name.

    Attributes:
        environment: What a driver needs.
    """

    address = f"{_HEAD}:{_PORT}"

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._home, self._count = stack, short_folder(), 0
        stack.callback(shutil.rmtree, self._home, ignore_errors=True)
        self.environment = private_environment(self._home) | _QUICK_HEALTH_CHECKS
        self.environment["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(
            Path.home() / ".cache"
        )
        del self.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It forbids several nodes.
        self._head = self._namespace()
        _ip("-n", self._head, "link", "add", "name", "lan", "type", "bridge")
        options = ("--head", f"--port={_PORT}", "--include-dashboard=False", "--num-cpus=0")
        self._start(self._head, _HEAD, *options)

    def on_head(self, *command: str) -> list[str]:
        """Gives the command that runs another in the head's namespace."""
        return ["ip", "netns", "exec", self._head, *command]

    def add_worker(self) -> str:
        node, port = self._namespace(), f"port{self._count}"
        pair = ("type", "veth", "peer", "name", "lan", "netns", node)
        _ip("-n", self._head, "link", "add", "name", port, *pair)
        _ip("-n", self._head, "link", "set", "dev", port, "master", "lan", "up")
        self._start(node, f"10.77.0.{self._count}", f"--address={self.address}", "--num-cpus=1")
        return node

    def kill(self, node: str) -> None:
        """Kills every process in a node's namespace, without warning."""
        while processes := _ip("netns", "pids", node).split():
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)

    def _namespace(self) -> str:
        name = f"tuner-{uuid.uuid4().hex[:8]}"
        self._count += 1
        _ip("netns", "add", name)
        self._stack.callback(_ip, "netns", "delete", name)
        self._stack.callback(self.kill, name)
        _ip("-n", name, "link", "set", "dev", "lo", "up")
        return name

    def _start(self, node: str, address: str, *options: str) -> None:
        _ip("-n", node, "address", "add", f"{address}/24", "dev", "lan")
        _ip("-n", node, "link", "set", "dev", "lan", "up")
        ray = [str(Path(sys.executable).with_name("ray")), "start", f"--node-ip-address={address}"]
        log = self._home / f"{node}.log"
        with log.open("w") as output:  # The node would keep a pipe open.
            ended = subprocess.run(
                ["ip", "netns", "exec", node, *ray, *options],
                env=self.environment,
                stdout=output,
                stderr=output,
                timeout=_START_SECONDS,
                start_new_session=True,
            )
        if ended.returncode:
            raise RuntimeError(f"ray start failed:\n{log.read_text()}")


@contextlib.contextmanager
def namespaced_cluster() -> Iterator[NamespacedCluster]:
    """Starts the head, and at the end removes every namespace with its processes."""
    with contextlib.ExitStack() as stack:
        yield NamespacedCluster(stack)
