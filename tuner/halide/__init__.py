"""Halide generators, as custom kernels. Only child processes import Halide itself."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from dispatch_ir.target import Target
from executors.toolchain import install_command
from tuner.errors import InputError

if TYPE_CHECKING:
    from tuner.kernel import CustomKernel
    from tuner.options.settings import ProgramOptions

_LEAST_SECONDS = 45.0
"""The first job on a machine also builds Halide's runtime, and that of the emulator."""


def is_generator(path: Path) -> bool:
    """Tells a generator by its suffix."""
    return path.suffix.lower() == ".py"


def read_generator(source: ProgramOptions, target: Target, timeout: float = 120.0) -> CustomKernel:
    """Runs a generator's file in a child, and describes its pipeline at the sizes of its inputs.

    Raises:
        InputError: If the extra is missing, or the file, the inputs or the target are at fault.
    """
    if command := install_command("halide", ("halide", "ziglang")):
        raise InputError(f"Halide generators need the extra 'halide': run {command}")
    from tuner.halide.kernel import kernel_of

    return kernel_of(source, target, max(timeout, _LEAST_SECONDS))
