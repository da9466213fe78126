"""The made-up store that queries are timed on."""

from itertools import islice

from benchmarks.filling import drawn_ops, fill
from results.query import parse_request, query
from results.store import Store
from tests.support.records import TARGET


def test_the_stored_ops_and_no_others_match_exactly(tmp_path):
    ops = list(islice(drawn_ops(0), 40))
    fill(tmp_path / "tuning.db", TARGET, ops[:30], 5)
    requests = (parse_request(op.family, "x".join(map(str, op.sizes)), op.element) for op in ops)
    with Store(tmp_path / "tuning.db") as store:
        answers = [query(store, each, TARGET) for each in requests]
        assert [each.match for each in answers] == ["exact"] * 30 + ["nearest"] * 10
        assert len(store.trials(answers[0].subject)) == 5
