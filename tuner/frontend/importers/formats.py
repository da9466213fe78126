"""The model formats, and the extra that each needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.sample import Array
from dispatch_ir.storage import element_of
from executors.toolchain import install_command
from tuner.errors import InputError
from tuner.frontend.inputs import Input, distributions_for

_SHARES = {"float64": 2.0**-45, "float32": 2.0**-18, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FEW_ELEMENTS = 16
"""So few may be sizes, scales or bounds, which have to stay as they are."""


@dataclass(frozen=True)
class Model:
    """A model's file, and how it is imported.

    Attributes:
        inputs: The ``--input`` values. With ``None``, sizes stay as the file has them.
        repairs: The ops that are replaced by their definition in terms of others.
        others: The inputs of further calls. A size that differs between calls stays dynamic.
        fixed_cache: Whether its cache is to be a buffer of one size, updated in place.
        archive: Where its large weights are written, if they are to stay outside the program.
    """

    path: Path
    inputs: tuple[str, ...] | None = None
    function: str | None = None
    repairs: tuple[str, ...] = ()
    others: tuple[tuple[str, ...], ...] = ()
    fixed_cache: bool = False
    archive: Path | None = None

    @property
    def calls(self) -> tuple[tuple[str, ...], ...]:
        return self.inputs or (), *self.others


@dataclass(frozen=True, eq=False)
class SingleOp:
    """One op of a model as a program of its own, with the data that it meets in that model.

    Attributes:
        program: A file of MLIR bytecode, or ``None`` if the op cannot be imported alone.
        results: The outputs by each runtime that defines the op. Any one of them is right.
        is_repairable: Whether it has a definition in terms of other ops.
    """

    name: str
    program: Path | None
    inputs: tuple[Array, ...]
    results: tuple[tuple[Array, ...], ...]
    is_repairable: bool = False


@dataclass(frozen=True)
class Format:
    """A kind of model file.

    Its module has three functions of a ``Model``. ``convert`` gives MLIR bytecode. ``outputs``
    takes inputs and some seeds, and gives what the format's own runtime computes: as it is for the
    seed 0, and with the last digits of its data disturbed for any other. ``single_ops`` takes
    inputs and a folder, and lists the model's distinct ops.

    Attributes:
        suffix: Also the name of the module here that reads such a file.
        packages: What the extra installs, by import name.
        runtime: What defines the meaning of such a model.
        integer_slack: By how much the runtime's own kernels differ in an integer result.
    """

    name: str
    suffix: str
    extra: str
    packages: tuple[str, ...]
    runtime: str
    integer_slack: int = 0

    def require_installed(self) -> None:
        """Raises an ``InputError`` with the install command if the extra is missing."""
        if command := install_command(self.extra, self.packages):
            raise InputError(f"{self.name} models need the extra '{self.extra}': run {command}")


_FORMATS = (
    Format("ONNX", "onnx", "onnx", ("onnx", "onnxruntime"), "onnxruntime"),
    Format(
        "TFLite", "tflite", "tflite", ("ai_edge_litert", "tosa_converter_for_tflite"), "LiteRT", 1
    ),
    Format("PyTorch", "pt2", "torch", ("torch",), "PyTorch"),
)


def format_of(path: Path) -> Format | None:
    """Tells a model by its suffix. Any other file is taken for MLIR."""
    return next((each for each in _FORMATS if path.suffix.lower() == f".{each.suffix}"), None)


def disturbed(array: Array, random: np.random.Generator) -> Array:
    """Gives other floats, and the same array if it holds anything else."""
    share = _SHARES.get(array.dtype.name)
    if share is None or array.size <= _FEW_ELEMENTS:
        return array
    factors = 1 + np.float32(share) * (2 * random.random(array.shape, np.float32) - 1)
    return np.asarray(array * factors, array.dtype)


def restored(given: Input, value: Array) -> Array:
    """Gives data for an input that IREE ignores, and that has therefore lost its type and data."""
    element = given.parameter.element
    if (value.shape, element_of(value.dtype)) == (given.shape, element):
        return value
    drawn = distributions_for(element)[-1].sample(given.shape, element, (0,))
    return (
        given.data
        if given.data is not None
        else drawn
        if is_float(element)
        else np.ones_like(drawn)
    )
