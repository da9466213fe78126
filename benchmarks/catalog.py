"""The programs that are measured, and the data that they are called with."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dispatch_ir.sample import Array
from tuner.errors import InputError
from tuner.frontend.inputs import Distribution, distributions_for

FUNCTION = "main"

_EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "kernels"
_SEED = 7919
"""Not the tuner's own, so that an export is checked on data that its search never saw."""


@dataclass(frozen=True)
class Kernel:
    """A program, and the shapes that it runs on.

    Attributes:
        inputs: Spelled as for ``--input``.
        i32_below: A bound of its ``i32`` and ``i64`` inputs, which then are not negative.
    """

    path: Path
    inputs: tuple[str, ...]
    i32_below: int | None = None

    @cached_property
    def values(self) -> tuple[Array, ...]:
        """Seeded random inputs."""
        values = []
        for position, spelling in enumerate(self.inputs):
            *sizes, element = spelling.split("x")
            distribution = distributions_for(element)[0]
            if element in ("i32", "i64") and self.i32_below:
                distribution = Distribution(self.i32_below, signed=False)
            values.append(distribution.sample(tuple(map(int, sizes)), element, (_SEED, position)))
        return tuple(values)

    def input_options(self, folder: Path) -> list[str]:
        """Gives the tuner shapes alone, except for bounded inputs, which go into files."""
        spellings = list(self.inputs)
        for position, value in enumerate(self.values):
            if self.i32_below and value.dtype in (np.int32, np.int64):
                np.save(path := folder / f"input{position}.npy", value)
                spellings[position] = f"@{path}"
        return [f"--input={each}" for each in spellings]


def examples(names: Sequence[str] = ()) -> dict[str, Kernel]:
    """Gives the bundled kernels of these names, or all of them."""
    listed = tomllib.loads((_EXAMPLES / "inputs.toml").read_text())
    if unknown := [name for name in names if name not in listed]:
        raise InputError(f"there is no kernel named {unknown[0]}: see {_EXAMPLES}")
    return {
        name: Kernel(
            _EXAMPLES / f"{name}.mlir", tuple(listed[name]["inputs"]), listed[name].get("i32_below")
        )
        for name in names or listed
    }
