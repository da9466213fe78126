"""Seeded random data."""

from dataclasses import dataclass

import numpy as np

from executors.sample import Array
from search_spaces.elements import bits, is_float
from tuner.programs.storage import dtype_of


@dataclass(frozen=True)
class Draw:
    """A distribution of elements.

    Attributes:
        size: Integers lie below it in magnitude, and floats range over a few octaves around it.
    """

    size: float
    signed: bool = True

    def sample(self, shape: tuple[int, ...], element: str, seed: tuple[int, ...]) -> Array:
        """Draws a tensor. Floats stay clear of zero, where they would be poor divisors."""
        random = np.random.default_rng(seed)
        dtype = dtype_of(element)
        if not is_float(element):
            high = int(self.size)
            return np.asarray(random.integers(-high if self.signed else 0, high, shape, dtype))
        octaves = random.random(shape, np.float32) * 4 - 3
        signs = random.integers(0, 2, shape, np.int8) * 2 - 1 if self.signed else 1
        return np.asarray(np.exp2(octaves) * self.size * signs).astype(dtype)


def temperaments(element: str, is_tensor: bool = True) -> tuple[Draw, ...]:
    """Gives ever tamer distributions, equally many for every type.

    The steps first narrow wide integers, which are biases more often than not, then everything,
    and then give up negative numbers.
    """
    if is_float(element):
        return Draw(1), Draw(1), Draw(1 / 8), Draw(1, signed=False), Draw(1 / 8, signed=False)
    if element == "i1" or not is_tensor:
        # A bare integer tends to be a size or a trip count.
        return (Draw(2 if element == "i1" else 8, signed=False),) * 5
    whole = 1 << bits(element) - 1
    narrow = min(whole, 16)
    return Draw(whole), Draw(min(whole, 1000)), Draw(narrow), Draw(narrow, False), Draw(2, False)
