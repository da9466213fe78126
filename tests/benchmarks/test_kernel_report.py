"""Which figures enter the ratios and the mean, and how they are laid out."""

import pytest

from benchmarks.figures import table
from benchmarks.kernel_report import TUNED, Entrant, KernelResult, report
from benchmarks.stock import DATA_TILED, DEFAULT
from benchmarks.tuning import Tuning
from tuner.job.roofline import Peaks, Roof

FAILS = Entrant(None, 1.0, "does not compile")


def right(milliseconds: float) -> Entrant:
    return Entrant(milliseconds / 1000, 1.0)


def wrong(milliseconds: float) -> Entrant:
    return Entrant(milliseconds / 1000, 1.0, "wrong")


def result(default: Entrant, data_tiled: Entrant, tuned: Entrant) -> KernelResult:
    builds = {DEFAULT: default, DATA_TILED: data_tiled, TUNED: tuned}
    tuning = Tuning(60.0, 4.4, {"ok": 6, "duplicate": 2, "compile_error": 2}, False, "")
    return KernelResult("", builds, "agreement", tuning, Roof(5e-4, 1e-4, Peaks(1e9, 4e9), 1e9))


def test_mean_leaves_out_short_kernels_and_those_without_a_right_stock_build():
    results = {
        "twice": result(right(4), right(2), right(1)),
        "eightfold": result(right(8), wrong(0.1), right(1)),
        "short": result(right(1), right(0.04), right(0.001)),
        "unmatched": result(wrong(9), FAILS, right(1)),
    }
    summary = "geometric mean 4.00x of 2, minimum 2.00x (twice). Left out: short, unmatched."
    assert summary in report(results, budget=60)


def test_reported_speedup_is_compared_with_the_fresh_one_over_the_default():
    assert result(right(4), right(2), right(1)).deviation == pytest.approx(0.1)
    assert result(wrong(4), right(2), right(1)).deviation is None


def test_report_needs_no_results():
    assert "no case counts" in report({}, budget=60)


def test_table_lines_up():
    assert table({"N": str}, {"one": 1, "thousand": 1000}).splitlines() == [
        "| Case     |    N |",
        "| -------- | ---: |",
        "| one      |    1 |",
        "| thousand | 1000 |",
    ]
