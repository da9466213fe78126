"""Checks a custom kernel's code for Hexagon under QEMU, and counts its packets."""

from dataclasses import dataclass

from executors.emulation.tools import EmulatorError, emulator_for
from executors.runners.instructions import QemuRunner


@dataclass(frozen=True)
class HexagonRunner(QemuRunner):
    """The kernel's own function starts the emulator, and returns the count."""

    def unsupported(self) -> str:
        try:
            emulator_for(self.target.architecture)
        except EmulatorError as error:
            return str(error)
        return ""


RUNNER = HexagonRunner
