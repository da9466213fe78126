"""Checks code for another CPU under QEMU, and counts its instructions."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatch_ir.target import Target
from executors.base import Timing
from executors.bundle import Entrant
from executors.emulation.tools import EmulatorError, tools_for
from executors.processes.host import Remote
from executors.processes.supervisor import ChildError
from executors.runners.base import CallRequest, Slot, Yardstick
from executors.runners.native import NativeRunner
from executors.runtime.harness import TrialHarness, count_program


@dataclass(frozen=True)
class QemuRunner(NativeRunner):
    """Host code runs here, and hands dispatches to the emulator. One count is exact."""

    target: Target

    def unsupported(self) -> str:
        try:
            tools_for(self.target)
        except EmulatorError as error:
            return str(error)
        return ""

    def race(
        self, slot: Slot, modules: Sequence[Entrant], call: CallRequest, seconds: float
    ) -> list[Timing]:
        return [self._count(slot, module, call) for module in modules]

    def _measure(
        self,
        slot: Slot,
        harness: Remote[TrialHarness],
        first: float,
        yardstick: Yardstick,
        timeout: float,
    ) -> Timing:
        return harness.call(TrialHarness.count, timeout=timeout)

    def _count(self, slot: Slot, module: Entrant, call: CallRequest) -> Timing:
        arguments = module, call.function, call.inputs, self.target
        try:
            with slot.timer() as worker:
                return worker.call(count_program, *arguments, timeout=slot.run_timeout)
        except ChildError as error:
            return Timing(None, reason=str(error))


RUNNER = QemuRunner
