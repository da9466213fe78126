"""The share of a machine that one piece of work gets."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from executors.processes.cores import Cores
from executors.processes.host import Host
from executors.processes.supervisor import Allowance
from executors.processes.worker import Worker


@dataclass(frozen=True)
class Slot:
    """Where a trial, a build or a race runs, and within what.

    Attributes:
        allowance: For building and compiling.
        timing_cores: For running compiled code on ``threads`` threads.
        run_timeout: Seconds for a step that has no tighter limit.
    """

    host: Host
    allowance: Allowance
    timing_cores: Cores
    all_cores: Cores
    threads: int
    run_timeout: float

    def builder(self) -> AbstractContextManager[Worker]:
        """Gives a fresh worker on the slot's own core."""
        return self.host.worker(self.allowance)

    def runner(self) -> AbstractContextManager[Worker]:
        """Gives a fresh worker on the cores that code is timed on."""
        return self.host.worker(replace(self.allowance, cores=self.timing_cores))
