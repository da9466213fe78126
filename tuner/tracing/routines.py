"""Runs an importer's routine, such as a recurrent layer's loop, which has no reference.

A trace needs its true results where they decide a size or a branch.
"""

import time
from contextlib import closing
from functools import lru_cache

import numpy as np

from dispatch_ir.mlir.use_def import nested_ops
from dispatch_ir.sample import Array, Sample
from executors.builder import compile_source
from executors.outcome import Status
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ResourceLimits
from executors.runtime.harness import ENTRY, inputs_of, run_program
from tuner.frontend.isolation import isolate
from tuner.frontend.listing import Listing
from tuner.frontend.phases import TIMEOUT


class Routines:
    """Compiles each alone, as it is, and runs it in a child."""

    def __init__(self) -> None:
        self._host: Host | None = None

    def close(self) -> None:
        if self._host:
            self._host.close()

    def outputs(
        self, listing: Listing, name: str, sample: Sample, groups: int, deadline: float
    ) -> list[Array] | None:
        """Gives ``None`` for any other dispatch, or if this machine cannot run its code."""
        function, reading = listing.functions[name]
        is_routine = any(op.name == "hal.interface.workgroup.id" for op in nested_ops(function))
        if not (is_routine and reading.dispatch.bindings):
            return None
        module = _compiled(isolate(listing.view, function, reading.dispatch, groups), listing.flags)
        self._host = self._host or Host(preload=["executors.runtime.harness"])
        call = module, ENTRY, inputs_of(sample), 1, None
        try:
            with self._host.worker(ResourceLimits.of_machine()) as worker:
                left = deadline - time.monotonic()
                return [*map(np.asarray, worker.call(run_program, *call, timeout=left))]
        except ChildError:
            return None


@lru_cache(maxsize=16)
def _compiled(source: bytes, flags: tuple[str, ...]) -> bytes:
    with closing(Host(preload=[])) as host:
        rest = [*flags, "--compile-from=flow"]
        build = compile_source(host, ResourceLimits.of_machine(), source, rest, None, TIMEOUT)
        return build.output if build.status is Status.OK else b""
