"""The messages about a dispatch's outputs."""

import numpy as np

from dispatch_ir.reference import Expected
from dispatch_ir.reference.comparison import mismatch


def test_a_mismatch_gives_the_count_the_place_the_values_and_the_bound():
    expected = Expected(np.full((2, 2), 0.75, "f4"), np.full((2, 2), 1.25, "f4"))
    right, wrong = np.ones((2, 2), "f2"), np.array([[1, 1], [3, np.nan]], "f2")
    assert mismatch([expected, expected], [right, wrong]) == (
        "output 1: 2 of 4 elements differ, first at [1, 0]: got 3.0, expected 1 within 0.25"
    )


def test_missing_and_misshapen_outputs_are_reported():
    ones = np.ones(2, "f4")
    assert mismatch([Expected(ones, ones)], []) == "got 0 outputs, expected 1"
    assert "shape (1,)" in mismatch([Expected(ones, ones)], [ones[:1]])
