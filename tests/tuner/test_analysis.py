"""The commands that work on a whole store."""

import json

import optuna
import pytest
from typer.testing import CliRunner

import tuner
from results.export import write_export
from results.store import Store
from tests.support.records import WORKLOAD, run_job, verdict
from tuner.cli.commands import app


@pytest.fixture
def subject(tmp_path, monkeypatch):
    """Stores a job as ``tuning.db`` in a new current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_DB", raising=False)
    with Store(create=True) as store:
        return run_job(store)


def run(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_merged_trials_can_be_written_out(subject, tmp_path):
    merges = [run("merge", "tuning.db", "--db", "all.db") for _ in range(2)]
    assert merges == [{"new_trials": 3}, {"new_trials": 0}]
    assert run("trials", "all.csv", "--db", "all.db") == {"trials": 3}
    assert subject.summary.description in (tmp_path / "all.csv").read_text()


def test_a_bad_source_merges_nothing(subject, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database")
    with pytest.raises(tuner.InputError, match="not a lowering-tuner store"):
        tuner.merge(["tuning.db", "notes.txt"], db="all.db")
    assert not (tmp_path / "all.db").exists()


def test_the_report_takes_scripts_from_the_export(subject, tmp_path):
    write_export(tmp_path / "tuned", WORKLOAD, verdict(subject), f'a_script "{subject.signature}"')
    assert "a_script" in (tmp_path / run("report")["report"]).read_text()


def test_the_store_is_never_overwritten_by_what_is_made_of_it(subject):
    with pytest.raises(tuner.InputError, match="is the store"):
        tuner.report("./tuning.db")
    assert tuner.merge("tuning.db", db="all.csv") == 3
    with pytest.raises(tuner.InputError, match="is the store"):
        tuner.trials("all.csv", db="all.csv")
    assert len(tuner.trials()) == len(tuner.trials(db="all.csv")) == 3


def test_a_dispatchs_trials_are_an_optuna_study(subject, tmp_path):
    frame, storage = tuner.trials(), f"sqlite:///{tmp_path}/optuna.db"
    tuner.study(subject.signature, storage=storage)
    study = tuner.study("matmul", storage=storage)
    assert [each.params["strategy"] for each in study.trials] == list(frame.strategy)
    assert min(each.values[0] for each in study.best_trials) == frame.cost.min()
    assert optuna.visualization.plot_pareto_front(study).data
    with pytest.raises(tuner.InputError, match=r"fits no dispatch.*\n.*matmul"):
        tuner.study("softmax")
