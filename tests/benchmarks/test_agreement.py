"""Two builds of a program agree up to rounding, and no further."""

import ml_dtypes
import numpy as np
import pytest

from benchmarks.agreement import strict_disagreement


def test_a_misshapen_output_is_reported():
    assert "shape (1,)" in strict_disagreement([np.ones(2)], [np.ones(1)])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_programs_agree_up_to_rounding(dtype):
    baseline = np.random.default_rng(0).standard_normal(100)
    noisy = baseline * (1 + 4 * float(ml_dtypes.finfo(dtype).eps))
    cut = np.where(np.arange(100) < 92, baseline, 0)
    assert strict_disagreement([baseline.astype(dtype)], [noisy.astype(dtype)]) is None
    assert "in norm" in strict_disagreement([baseline.astype(dtype)], [cut.astype(dtype)])


def test_programs_must_agree_on_nan_and_infinity():
    baseline = np.array([np.nan, np.inf, 1])
    assert strict_disagreement([baseline], [baseline.copy()]) is None
    for other in ([0, np.inf, 1], [np.nan, -np.inf, 1], [np.nan, np.inf, np.nan]):
        assert "1 of 3" in strict_disagreement([baseline], [np.array(other)])


def test_integers_are_exact_unless_the_program_quantizes():
    baseline, one = np.full(200, 127, "i1"), (np.arange(200) == 7).astype("i1")
    assert "first at [7]" in strict_disagreement([baseline], [baseline - one])
    assert strict_disagreement([baseline], [baseline - one], quantizes=True) is None
    for wrong in (baseline - 1, baseline - 2 * one, baseline + one):
        assert strict_disagreement([baseline], [wrong], quantizes=True)
