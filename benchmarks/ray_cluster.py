"""A Ray cluster of several nodes on loopback, in a process of its own that obeys lines on stdin."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from executors.cluster.head import private_environment, short_folder

_ROOT = Path(__file__).parents[1]
_QUICK_HEALTH_CHECKS = {"RAY_health_check_period_ms": "1000"}


@dataclass(frozen=True)
class LoopbackCluster:
    """A head without CPUs, and workers of one CPU each. Drivers need ``private_settings()``."""

    process: subprocess.Popen[str]
    address: str

    def add_node(self, **environment: str) -> str:
        """Starts a worker node with these further variables, and gives its id."""
        return self._order("add", environment)

    def kill_node(self, node: str) -> None:
        """Kills a node's processes without warning."""
        self._order("kill", node)

    def _order(self, *order: object) -> str:
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return _answer(self.process)


def _answer(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    if not (line := process.stdout.readline().strip()):
        raise RuntimeError("the Ray cluster has ended: see stderr")
    return line


@contextlib.contextmanager
def ray_cluster() -> Iterator[LoopbackCluster]:
    """Starts the head, and at the end stops every node."""
    home = short_folder()
    command = [sys.executable, "-P", __file__]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = private_environment(home) | _QUICK_HEALTH_CHECKS | {"PYTHONPATH": str(_ROOT)}
    try:
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
            assert process.stdin and process.stdout
            try:
                yield LoopbackCluster(process, _answer(process))
            finally:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
                process.stdout.read()
                os.killpg(process.pid, signal.SIGKILL)  # Agents outlive a node that is killed.
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _obey(answers: TextIO) -> None:
    from ray.cluster_utils import Cluster

    cluster: Any = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    nodes: dict[str, Any] = {}
    try:
        print(cluster.address, file=answers, flush=True)
        for order, argument in map(json.loads, sys.stdin):
            if order == "add":
                environment = dict(os.environ)
                os.environ.update(argument)
                node = cluster.add_node(num_cpus=1, include_dashboard=False)
                os.environ.clear()
                os.environ.update(environment)
                nodes[node.node_id] = node
            else:
                node = nodes.pop(argument)
                cluster.remove_node(node, allow_graceful=False)
            print(node.node_id, file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as stdout:
        os.dup2(2, 1)
        _obey(stdout)
