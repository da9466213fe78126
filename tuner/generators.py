"""Finds the package that turns another compiler's source file into a ``CustomKernel``.

Such a package builds on the tuner, so it is known here by its name alone.
"""

import importlib

from dispatch_ir.target import Target
from executors.toolchain import install_command
from tuner.errors import InputError
from tuner.kernel import CustomKernel
from tuner.options.settings import ProgramOptions


def read_generator(source: ProgramOptions, target: Target, timeout: float = 120.0) -> CustomKernel:
    """Runs a generator's file in a child, and describes its pipeline at the sizes of its inputs.

    Raises:
        InputError: If the extra is missing, or the file, the inputs or the target are at fault.
    """
    if command := install_command("halide", ("halide", "ziglang")):
        raise InputError(f"Halide generators need the extra 'halide': run {command}")
    kernel: CustomKernel = importlib.import_module("halide_kernels.kernel").kernel_of(
        source, target, timeout
    )
    return kernel
