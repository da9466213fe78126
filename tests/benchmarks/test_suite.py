"""A run survives a failing case, and resumes from its file."""

from dataclasses import replace

import pytest

from benchmarks.journal import Journal
from benchmarks.suite import Suite
from dispatch_ir.target import Target
from tuner.errors import InputError


@pytest.fixture
def suite(tmp_path):
    target = Target("host", "x86_64", "generic", (), threads=1, vector_bytes=16)
    return Suite(target, 60.0, tmp_path / "results.json", redo=False, work=tmp_path)


def test_second_run_measures_only_the_case_that_failed(suite, capsys):
    measured = []

    def measure(name, _folder):
        measured.append(name)
        if measured == ["a", "b"]:
            raise RuntimeError("broken")
        return len(measured)

    assert suite.run(Journal[int], "abc", measure, str) == 1
    assert "**b failed:** broken" in capsys.readouterr().out
    assert suite.run(Journal[int], "abc", measure, str) == 0
    assert "{'a': 1, 'b': 4, 'c': 3}" in capsys.readouterr().out


def test_results_of_another_budget_are_refused(suite):
    suite.run(Journal[int], "a", lambda *_: 1, str)
    with pytest.raises(InputError, match="--budget 60s"):
        replace(suite, budget=5.0).run(Journal[int], "a", lambda *_: 1, str)
