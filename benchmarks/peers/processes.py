"""Workers that have imported nothing, so that libraries load under the environment they need."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import psutil

from executors.processes.host import Host, Worker
from executors.processes.machine import Cores
from executors.processes.supervisor import ResourceLimits

_OPENBLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TVM_NUM_THREADS")


@contextmanager
def bare_host() -> Iterator[Host]:
    """Gives a host for ``peer_worker``."""
    with closing(Host(preload=[])) as host:
        yield host


@contextmanager
def peer_worker(host: Host, cores: Cores, threads: int) -> Iterator[Worker]:
    """Gives a worker whose libraries detect the CPU themselves, and run on that many threads."""
    with host.worker(ResourceLimits(cores, psutil.virtual_memory().total, lambda: False)) as worker:
        worker.call(_set_environment, dict.fromkeys(_THREAD_COUNTS, str(threads)), timeout=60)
        yield worker


def _set_environment(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
    for name in _OPENBLAS_OVERRIDES:
        os.environ.pop(name, None)
