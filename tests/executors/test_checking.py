"""The messages about a dispatch's outputs, and the comparison of whole programs."""

import ml_dtypes
import numpy as np
import pytest

from executors.checking import disagreement, mismatch
from executors.reference import Expected


def test_a_mismatch_gives_the_count_the_place_the_values_and_the_bound():
    expected = Expected(np.full((2, 2), 0.75, "f4"), np.full((2, 2), 1.25, "f4"))
    right, wrong = np.ones((2, 2), "f2"), np.array([[1, 1], [3, np.nan]], "f2")
    assert mismatch([expected, expected], [right, wrong]) == (
        "output 1: 2 of 4 elements differ, first at [1, 0]: got 3.0, expected 1 within 0.25"
    )


def test_missing_and_misshapen_outputs_are_reported():
    ones = np.ones(2, "f4")
    assert mismatch([Expected(ones, ones)], []) == "got 0 outputs, expected 1"
    assert "shape (1,)" in disagreement([ones], [ones[:1]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_programs_agree_up_to_rounding(dtype):
    baseline = np.random.default_rng(0).standard_normal(100)
    noisy = baseline * (1 + 4 * float(ml_dtypes.finfo(dtype).eps))
    cut = np.where(np.arange(100) < 92, baseline, 0)
    assert disagreement([baseline.astype(dtype)], [noisy.astype(dtype)]) is None
    assert "in norm" in disagreement([baseline.astype(dtype)], [cut.astype(dtype)])


def test_programs_must_agree_on_nan_and_infinity():
    baseline = np.array([np.nan, np.inf, 1])
    assert disagreement([baseline], [baseline.copy()]) is None
    for other in ([0, np.inf, 1], [np.nan, -np.inf, 1], [np.nan, np.inf, np.nan]):
        assert "1 of 3" in disagreement([baseline], [np.array(other)])


def test_integers_are_exact_unless_the_program_quantizes():
    baseline, one = np.full(200, 127, "i1"), (np.arange(200) == 7).astype("i1")
    assert "first at [7]" in disagreement([baseline], [baseline - one])
    assert disagreement([baseline], [baseline - one], quantizes=True) is None
    for wrong in (baseline - 1, baseline - 2 * one, baseline + one):
        assert disagreement([baseline], [wrong], quantizes=True)
