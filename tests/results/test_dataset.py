"""The store as a DataFrame, as CSV and as Parquet."""

import csv
import json
from dataclasses import replace

import pandas as pd
import pytest

from results.dataset import COLUMNS, trials_frame, write_frame
from results.errors import ResultsError
from results.records import Race
from tests.support.records import WORKLOAD, run_job, tiled


def test_a_row_for_each_trial(store):
    empty = trials_frame(store)
    store.add_race(run_job(store), tiled(8), Race(True, 0.002, 0.004))
    run_job(store, replace(WORKLOAD, iree_version="3.0.0"))
    frame = trials_frame(store)
    assert list(frame) == list(COLUMNS)
    assert frame.dtypes.equals(empty.dtypes)
    assert frame["status"].tolist() == ["ok", "ok", "compile_error"] * 2
    assert frame["current"].tolist() == [True] * 3 + [False] * 3
    winner = frame[frame["race_confirmed"]].squeeze()
    assert (winner["program"], winner["race_cost"]) == ("model.mlir", 0.002)
    assert json.loads(winner["knobs"]) == tiled(8).knobs
    assert json.loads(winner["sizes"]) == {"M": 64, "N": 32, "K": 16}


def test_names_stay_text_in_csv_and_exact_in_parquet(file_store, tmp_path):
    run_job(file_store, replace(WORKLOAD, name='=SUM(1,"2")'), dispatch="@a\rb")
    for name in ("t.csv", "t.parquet"):
        write_frame(trials_frame(file_store), tmp_path / name)
    with (tmp_path / "t.csv").open(newline="") as file:
        *_, failure = csv.DictReader(file)
    assert failure["program"] == '\'=SUM(1,"2")'
    assert failure["reason"].startswith("'@a\rb")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), trials_frame(file_store))


def test_an_unknown_format_is_refused(file_store, tmp_path):
    with pytest.raises(ResultsError, match=r"\.csv or \.parquet"):
        write_frame(trials_frame(file_store), tmp_path / "trials.xlsx")
