"""One right output of a call, for what consumes it."""

import numpy as np

from executors.reference.errors import NoReferenceError
from executors.reference.expected import Expected
from executors.reference.interpreter import expect
from executors.sample import Array, Sample
from search_spaces.dispatch import Dispatch


def typical_outputs(
    dispatch: Dispatch, sample: Sample, seed: tuple[int, int] | None = None
) -> list[Array] | NoReferenceError:
    """Gives an array for each binding that is not read-only, or the reason why it cannot.

    Args:
        seed: Takes an end of each element's range in place of its middle. If its first number is
            0 or 1, that is always the low or the high end.
    """
    try:
        expected = expect(dispatch, sample)
    except NoReferenceError as error:
        return error
    return [_extreme(each, seed) if seed else _typical(each) for each in expected]


def _extreme(expected: Expected, seed: tuple[int, int]) -> Array:
    shape = expected.low.shape
    is_high = np.random.default_rng(seed).integers(0, 2, shape, bool) if seed[0] > 1 else seed[0]
    return np.where(is_high, expected.high, expected.low)


def _typical(expected: Expected) -> Array:
    """Picks one right value for each element, or zero where any value is right."""
    if expected.low.dtype.kind != "f":
        limits = np.iinfo(expected.low.dtype)
        return np.where(
            (expected.low == limits.min) & (expected.high == limits.max), 0, expected.low
        )
    is_free = (expected.low == -np.inf) & (expected.high == np.inf)
    with np.errstate(all="ignore"):
        return np.where(is_free, 0, expected.low / 2 + expected.high / 2)
