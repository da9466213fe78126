import pytest

from benchmarks.noise import tune_once

pytestmark = pytest.mark.slow


def test_the_candidates_are_right_and_distinct_binaries(tmp_path):
    assert tune_once(300, tmp_path, trials=3).binaries == 3
