"""Files that version 1 wrote. Every later release must read them, so they never change."""

import shutil
from dataclasses import replace
from pathlib import Path

from results.export import read_exports
from results.query import best
from results.store import Store
from tests.support.records import WORKLOAD, matmul, tiled, verdict

FIXTURES = Path(__file__).parent / "fixtures"
OLD_WORKLOAD = replace(WORKLOAD, iree_version="3.14.0")
OLD_SUBJECT = replace(matmul(64, 32, 16), iree_version="3.14.0")


def test_a_store_of_version_1(tmp_path):
    with Store(shutil.copy(FIXTURES / "store_v1.sqlite", tmp_path)) as store:
        assert store.verdict(OLD_WORKLOAD) == verdict(OLD_SUBJECT, "dispatch_0")
        assert [each.flags for each in store.builds(OLD_WORKLOAD)] == [("--flag",)]
        answer = best(store, OLD_SUBJECT)
        assert (answer.config, answer.confirmed, answer.speedup) == (tiled(8), True, 4.0)
        assert not store.add_trial(OLD_SUBJECT, answer.trial)


def test_an_export_of_version_1():
    (export,) = read_exports(FIXTURES / "export_v1")
    assert export.workload == OLD_WORKLOAD
    assert export.verdict == verdict(OLD_SUBJECT, "dispatch_0", "--iree-opt-data-tiling")
