"""Tells which builds of a program compute the right result, without asking the tuner."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.agreement import strict_disagreement
from benchmarks.parts import Part
from dispatch_ir.reference import Expected, expect
from dispatch_ir.sample import Array

Outputs = Mapping[str, Sequence[Array]]
"""The results of each build, by its name."""


def unanimous(outputs: Outputs) -> bool:
    """Tells whether there are several builds, and all agree."""
    pairs = itertools.combinations(outputs.values(), 2)
    return len(outputs) > 1 and not any(itertools.starmap(strict_disagreement, pairs))


def refuted(outputs: Outputs, parts: Sequence[Part]) -> list[str]:
    """Names the builds with a result that no dispatch gives under the NumPy reference."""
    expected = [each for part in parts for each in expect(part.dispatch, part.sample)]
    chained = len(parts) > 1
    return [
        name
        for name, results in outputs.items()
        if not all(any(_fits(result, each, chained) for each in expected) for result in results)
    ]


def _fits(result: Array, expected: Expected, chained: bool) -> bool:
    """In a chain, rounding in earlier dispatches may take a result just outside the bounds."""
    if result.size != expected.low.size:
        return False
    result = result.reshape(expected.low.shape)
    if not expected.rejects(result).any():
        return True
    nearest = np.clip(result.astype(expected.low.dtype), expected.low, expected.high)
    return chained and not strict_disagreement(
        [nearest.astype(result.dtype)], [result], quantizes=True
    )
