"""The model formats, and the extra that each needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from executors.toolchain import install_command
from importers.errors import ModelError

if TYPE_CHECKING:  # A query reads this table, and must not wait for NumPy.
    from dispatch_ir.sample import Array


@dataclass(frozen=True)
class Port:
    """An input or an output. A size that is not fixed is its name, or ``None``.

    Attributes:
        dtype: As NumPy names it.
        cache: For a fixed cache, the position of the same buffer on the other side.
        is_ranked: Whether the model says how many axes it has.
        example: The shape that the model was saved with, if it has one.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]
    cache: int | None = None
    is_ranked: bool = True
    example: tuple[int, ...] | None = None


Shapes = Callable[[Sequence[Port]], Sequence[Sequence[tuple[int, ...]]]]
"""From a model's inputs, gives their shapes in each call. It must survive pickling."""


@dataclass(frozen=True)
class Model:
    """A model's file, and how it is imported.

    Attributes:
        shapes: A size that differs between calls stays dynamic. With ``None``, all are kept.
        fixed_cache: Whether its cache is to be a buffer of one size, updated in place.
        archive: Where its large weights are written, if they are to stay outside the program.
    """

    path: Path
    shapes: Shapes | None = None
    function: str | None = None
    fixed_cache: bool = False
    archive: Path | None = None

    def sizes(self, inputs: Sequence[Port]) -> list[list[tuple[int, ...]]] | None:
        """Gives, for each axis of each input, its size in each call."""
        if self.shapes is None:
            return None
        calls = self.shapes(inputs)
        return [list(zip(*shapes, strict=True)) for shapes in zip(*calls, strict=True)]


@dataclass(frozen=True, eq=False)
class SingleOp:
    """One op of a model's file as a program of its own, with the data that the runtime gave it.

    Attributes:
        program: A file of MLIR bytecode, or ``None`` if the op cannot be imported alone.
        results: The outputs by each runtime that defines the op. Any one of them is right.
        rounds: Whether it rounds floats to integers, so that a result may be one level off.
    """

    name: str
    program: Path | None
    inputs: tuple[Array, ...]
    results: tuple[tuple[Array, ...], ...]
    rounds: bool = False


Calls = Sequence[tuple[Sequence["Array"], int]]
"""Inputs, each with a seed. Any but 0 disturbs the last digits of all data, and comes after 0."""


@dataclass(frozen=True)
class Runs:
    """What a model's own runtime computes.

    Attributes:
        outputs: Those of each run.
        levels: For each output that is a dequantized integer, what one level of that is worth.
    """

    outputs: Sequence[Sequence[Array]]
    levels: Sequence[float] = ()


@dataclass(frozen=True)
class Format:
    """A kind of model file. Its module has four functions, which take a ``Model`` first.

    - ``convert`` gives MLIR bytecode.
    - ``outputs`` takes ``Calls``, and gives the ``Runs`` of the format's own runtime.
    - ``single_ops`` takes inputs and a folder, and lists the model's distinct ops.
    - ``peer`` takes inputs and a number of threads, and gives a call of the runtime at its best.

    Attributes:
        module: The one here that reads such a file.
        packages: What the extra installs, by import name.
        runtime: What defines the meaning of such a model.
        integer_slack: By how much the runtime's own kernels differ in an integer result.
    """

    name: str
    suffix: str
    module: str
    extra: str
    packages: tuple[str, ...]
    runtime: str
    integer_slack: int = 0

    def require_installed(self) -> None:
        """Raises a ``ModelError`` with the install command if the extra is missing."""
        if command := install_command(self.extra, self.packages):
            raise ModelError(f"{self.name} models need the extra '{self.extra}': run {command}")


_FORMATS = (
    Format("ONNX", ".onnx", "onnx", "onnx", ("onnx", "onnx_ir", "onnxruntime"), "onnxruntime"),
    Format(
        "TFLite",
        ".tflite",
        "tflite",
        "tflite",
        ("ai_edge_litert", "tosa_converter_for_tflite"),
        "LiteRT",
        1,
    ),
    Format(
        "PyTorch", ".pt2", "pytorch", "torch", ("torch", "onnxscript", "onnxruntime"), "PyTorch"
    ),
)


def format_of(path: Path) -> Format | None:
    """Tells a model by its suffix. Any other file is taken for MLIR."""
    return next((each for each in _FORMATS if path.suffix.lower() == each.suffix), None)


def not_run(path: Path, runtime: str, complaint: object) -> ModelError:
    return ModelError(
        f"{path} cannot be checked, as {runtime} does not run it: if it needs particular values, "
        f"give them as --input NAME=@FILE.npy ({' '.join(str(complaint).split())})"
    )
