"""Runs a MetaSchedule search in a worker, since TVM and IREE each bring their own LLVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.processes import bare_host, peer_worker
from dispatch_ir.sample import Array
from executors.processes.machine import usable_cores

_SLACK_SECONDS = 600.0


@dataclass(frozen=True)
class Search:
    """What a search took, and the file with its best code."""

    seconds: float
    trials: int
    version: str
    library: str
    result_shape: tuple[int, ...]
    result_dtype: str


def search(name: str, inputs: Sequence[Array], budget: float, folder: Path) -> Search:
    """Tunes one of ``tvm_workloads`` for a single thread."""
    with bare_host() as host, peer_worker(host, usable_cores(), threads=1) as worker:
        return worker.call(_search, name, inputs, budget, folder, timeout=budget + _SLACK_SECONDS)


def _search(name: str, inputs: Sequence[Array], budget: float, folder: Path) -> Search:
    from benchmarks.peers.tvm_tuning import tune

    return tune(name, inputs, budget, folder)
