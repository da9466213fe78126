"""Times an export and a peer in turns, on the same cores and by the same clock."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from benchmarks.agreement import strict_disagreement
from benchmarks.catalog import FUNCTION
from benchmarks.peers.processes import bare_host, peer_worker
from benchmarks.peers.side import Loader, Side
from benchmarks.peers.sides import iree_side
from dispatch_ir.sample import Array
from executors.processes.machine import usable_cores
from tuner.errors import TunerError

_ROUNDS = 12
_TURN_SECONDS = 0.06
_TIMEOUT = 120.0
_SLOW_SECONDS, _FAR_BEHIND = 0.25, 2
"""A side that is both gets only two turns."""


@dataclass(frozen=True)
class Duel:
    """The seconds of one call on each side."""

    seconds: float
    peer_seconds: float
    peer_version: str

    @property
    def speedup(self) -> float:
        """Above one if the export is the faster."""
        return self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Lap:
    """What one side computed, and the seconds of one call."""

    result: Array
    version: str
    seconds: float


def duel(module: bytes, peer: Loader, inputs: Sequence[Array], threads: int) -> Duel:
    """Times both sides, and checks that they give the same result."""
    ours, theirs = race([partial(iree_side, module, FUNCTION, threads), peer], inputs, threads)
    if difference := strict_disagreement([theirs.result], [ours.result]):
        raise TunerError(f"the export disagrees with {theirs.version}: {difference}")
    return Duel(ours.seconds, theirs.seconds, theirs.version)


def race(loaders: Sequence[Loader], inputs: Sequence[Array], threads: int) -> list[Lap]:
    """Times any number of sides in turns.

    A side whose turn it is not is stopped, since idle OpenBLAS threads spin for a while.
    """
    cores, order = usable_cores()[-threads:], range(len(loaders))
    with bare_host() as host, ExitStack() as stack:
        workers = [stack.enter_context(peer_worker(host, cores, threads)) for _ in loaders]
        sides = [
            worker.keep(load, inputs, timeout=_TIMEOUT)
            for worker, load in zip(workers, loaders, strict=True)
        ]
        times: list[list[float]] = [[] for _ in sides]
        for at in (*order, *reversed(order)) * (_ROUNDS // 2):
            if times[at][1:] and min(times[at]) > max(
                _SLOW_SECONDS, _FAR_BEHIND * min(map(min, times))
            ):
                continue
            with host.supervisor.exclusive(workers[at].child, cores):
                times[at].append(sides[at].call(Side.turn, _TURN_SECONDS, timeout=_TIMEOUT))
        return [
            Lap(*side.call(Side.introduce, timeout=_TIMEOUT), statistics.median(each))
            for side, each in zip(sides, times, strict=True)
        ]
