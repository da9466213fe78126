"""Which stored trial answers a question."""

import json
import subprocess
import sys
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.families.summary import Family
from executors.outcome import Outcome, Status
from results.query import best, neighbours, pareto_front, parse_request, query
from results.records import Race, Trial
from search_spaces.space import DEFAULT
from tests.support.records import TARGET, matmul, run_job, tiled, timed


def ask(store, shape, element="f32", op="matmul", target=TARGET, **options):
    return query(store, parse_request(op, shape, element), target, **options)


def add_all(store, *subjects):
    for subject in subjects:
        store.add_trial(subject, timed(tiled(1), 1.0))


def test_an_exact_answer_has_its_figures_and_origin(store):
    run_job(store)
    answer = json.loads(json.dumps(ask(store, "64x32x16").as_json()))
    assert answer["config"] == {"strategy": "pipeline", "knobs": tiled(8).knobs}
    assert (answer["match"], answer["measured"], answer["confirmed"]) == ("exact", True, False)
    assert (answer["cost"], answer["speedup"], answer["compile_seconds"]) == (0.001, 4.0, 0.5)
    assert answer["origin"]["program"] == "model.mlir"


def test_the_plainest_answers_and_lists_the_others(store):
    plain = matmul(8, 8, 8)
    others = [
        replace(plain, flags=("--flag",)),
        matmul(8, 8, 8, layout="MK,NK->MN"),
        matmul(8, 8, 8, fused=("elementwise",)),
    ]
    add_all(store, *reversed(others), plain, matmul(8, 8, 8, element="i8"))
    answer = ask(store, "8x8x8")
    assert (answer.subject, answer.others) == (plain, tuple(others))


def test_only_checked_trials_answer(store):
    wrong = Trial(tiled(1), Outcome(Status.WRONG_RESULT, cost=0.1))
    store.add_trial(matmul(8, 8, 8), wrong)
    assert ask(store, "8x8x8") is None


def test_a_race_outranks_the_searchs_luckiest_sample(store):
    subject = run_job(store)
    store.add_trial(subject, timed(tiled(4), 0.0005))
    store.add_race(subject, tiled(8), Race(True, 0.002, 0.004))
    answer = ask(store, "64x32x16")
    assert (answer.config, answer.confirmed, answer.speedup) == (tiled(8), True, 2.0)
    store.add_trial(subject, timed(tiled(2), 0.0001))
    assert (best(store, subject).config, best(store, subject).confirmed) == (tiled(2), False)


def test_a_config_that_lost_its_race_does_not_answer(store):
    subject = run_job(store)
    store.add_race(subject, tiled(8), Race(False, 0.004, 0.004))
    assert ask(store, "64x32x16").config == DEFAULT


def test_a_compile_budget_picks_from_the_front(store):
    for tile, cost, seconds in [(1, 9.0, 0.1), (2, 5.0, 1.0), (3, 6.0, 2.0), (4, 1.0, 8.0)]:
        store.add_trial(matmul(8, 8, 8), timed(tiled(tile), cost, seconds))
    picks = [ask(store, "8x8x8", compile_budget=each) for each in (0.01, 0.1, 3, 60)]
    assert [each and each.config for each in picks] == [None, tiled(1), tiled(2), tiled(4)]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6))))
def test_the_front_is_what_nothing_beats(points):
    front = pareto_front(timed(tiled(1), cost, seconds) for seconds, cost in points)
    unbeaten = {
        a for a in points if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in points)
    }
    assert [(each.outcome.compile_seconds, each.outcome.cost) for each in front] == sorted(unbeaten)


def test_nearness_weighs_size_divisibility_type_and_layout(store):
    even, odd, small = matmul(512, 512, 512), matmul(509, 509, 509), matmul(32, 32, 32)
    add_all(store, even, odd, small)
    add_all(
        store,
        matmul(384, 384, 384, element="i8"),
        matmul(384, 384, 384, layout="KM,KN->MN", fused=("transpose",)),
    )
    assert ask(store, "448x448x448").subject == even
    assert ask(store, "541x541x541").subject == odd
    assert ask(store, "2x16x32x48", op="batch_matmul").subject == small
    answer = ask(store, "384x384x384", "f16")
    assert (answer.match, answer.as_json()["measured"]) == ("nearest", False)
    assert ask(store, "384x384", op="softmax") is None


def test_no_answer_crosses_targets_or_loosens_numerics(store):
    run_job(store)
    assert ask(store, "64x32x16", target=replace(TARGET, threads=2)) is None
    assert ask(store, "64x32x16", strict_fp=True) is None


def test_another_iree_version_only_seeds(store):
    subject = matmul(8, 8, 8)
    add_all(store, replace(subject, iree_version="3.0.0"))
    answer = ask(store, "8x8x8")
    assert (answer.match, answer.subject.current) == ("nearest", False)
    assert best(store, subject) is None
    assert [each.config for each in neighbours(store, subject)] == [tiled(1)]


def test_neighbours_leave_out_the_subject_and_prefer_its_fusion(store):
    subject, fused = (matmul(size, 64, 64, fused=("elementwise",)) for size in (64, 128))
    add_all(store, subject, matmul(128, 64, 64), fused, matmul(1, 1, 1))
    found = [each.subject for each in neighbours(store, subject, 2)]
    assert found == [fused, matmul(128, 64, 64)]


def test_an_op_is_found_under_the_form_that_iree_gave_it(store):
    flat = matmul(1, 600, family=Family.ELEMENTWISE, layout="")
    add_all(store, matmul(1, 100, 50), matmul(196, 32, 16), flat)
    for op, shape in [
        ("matvec", "100x50"),
        ("batch_matmul", "1x196x32x16"),
        ("conv", "1x14x14x16x32x1x1"),
        ("elementwise", "2x3x100"),
    ]:
        assert ask(store, shape, op=op).match == "exact"


def test_a_query_loads_nothing_heavy(file_store):
    script = """
import sys
from results.query import parse_request, query
from results.store import Store
store = Store(sys.argv[1])
assert query(store, parse_request("matmul", "9x9x9", "f32"), store.targets()[0])
assert not {"alembic", "iree", "optuna", "pandas", "ray"} & set(sys.modules)
"""
    run_job(file_store)
    subprocess.run([sys.executable, "-c", script, str(file_store)], check=True)
