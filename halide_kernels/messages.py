"""What goes to the child that reads a generator, and what comes back."""

from dataclasses import dataclass, field
from pathlib import Path

from dispatch_ir.sample import Array
from halide_kernels.calling import Port
from halide_kernels.pipeline import FuncGraph
from halide_kernels.rounding import Rounding


@dataclass(frozen=True)
class GeneratorFile:
    """Its text comes along, but not the files that it imports or opens.

    Attributes:
        path: As the user gave it.
        folder: The user's current one.
        name: Of the generator, if the user has chosen one.
        parameters: Values for its ``GeneratorParam``s, as ``NAME=VALUE``.
    """

    path: Path
    folder: Path
    name: str | None
    text: bytes = field(repr=False)
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Samples:
    """Each has an array for each argument. The first is the one that the user has asked for.

    Attributes:
        outputs: How many of the arguments are. A Tuple has one for each of its values.
    """

    arguments: tuple[Port, ...]
    outputs: int
    arrays: tuple[tuple[Array, ...], ...]
    rounding: Rounding


@dataclass(frozen=True)
class GeneratorFacts:
    """All that the driver learns of a generator.

    Attributes:
        reference: The script under which the pipeline is the reference.
        algorithm: A digest of the unscheduled pipeline.
        own_schedule: A digest of the pipeline as the generator schedules it.
    """

    pipeline: FuncGraph
    samples: Samples
    reference: str
    algorithm: str
    own_schedule: str
