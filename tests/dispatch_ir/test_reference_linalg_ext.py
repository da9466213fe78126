"""The reference takes NumPy's result of a scan, a scatter or a sort, and no other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.families.classify import summarize
from dispatch_ir.reference import OutOfRangeError, expect
from dispatch_ir.sample import Sample
from tests.support import linalg_ext
from tests.support.lowering import assignments

seeded = settings(derandomize=True, max_examples=20, deadline=None)
RANDOMS = st.integers(0, 999).map(np.random.default_rng)


def problem_of(drawn):
    return next(a.problem for a in assignments(drawn.text) if a.problem.dispatch.linalg_ext())


def expected(drawn, *arrays):
    dispatch, given = problem_of(drawn).dispatch, iter(arrays)
    inputs = [None if each.access == "writeonly" else next(given) for each in dispatch.bindings]
    return expect(dispatch, Sample((), tuple(inputs)))


def assert_only(bounds, right):
    assert not bounds.rejects(right).any()
    assert bounds.rejects(right + 1).all()


@seeded
@given(RANDOMS)
def test_a_running_sum_may_be_grouped_in_any_way(random):
    terms = random.normal(size=(3, 200)).astype(np.float32)
    bounds = expected(linalg_ext.scan(terms.shape, 1, "f32", "addf", True), terms, terms[:, 0])[0]
    assert_only(bounds, np.cumsum(terms, axis=1))
    assert_only(bounds, np.cumsum(terms, axis=1, dtype=np.float64))


@seeded
@given(RANDOMS)
def test_a_scatter_applies_repeats_in_order(random):
    updates, rows = random.integers(-99, 99, (30, 4), np.int32), random.integers(0, 5, 30, np.int32)
    original = random.integers(-99, 99, (5, 4), np.int32)
    [bounds] = expected(linalg_ext.scatter(30, 5, (4,), "i32", "subi"), updates, rows, original)
    right = original.copy()
    for update, row in zip(updates, rows, strict=True):
        right[row] = update - right[row]
    assert_only(bounds, right)


def test_a_scatter_outside_its_tensor_is_named():
    drawn, zeros = linalg_ext.scatter(30, 5, (4,), "i32", "subi"), np.zeros((30, 4), np.int32)
    with pytest.raises(OutOfRangeError, match="index 5 of 5"):
        expected(drawn, zeros, np.full(30, 5, np.int32), zeros[:5])


@seeded
@given(RANDOMS)
def test_only_ties_of_a_sort_may_come_in_any_order(random):
    keys = random.integers(0, 60, (2, 37), np.int32)
    places = np.indices(keys.shape, np.int32)[1]
    bounds = expected(linalg_ext.sort(keys.shape, 1, "i32", "lt"), keys, places)[-1]
    for order in np.argsort(keys, kind="stable"), 36 - np.argsort(keys[:, ::-1], kind="stable"):
        assert not bounds.rejects(order).any()
    assert bounds.rejects(np.argsort(-keys)).mean() > 0.8


@seeded
@given(RANDOMS)
def test_a_top_k_breaks_ties_by_index(random):
    keys = random.integers(0, 9, (2, 70), np.int8)
    bounds = expected(linalg_ext.top_k(2, 70, 5, "i8", "gt"), keys)[-1]
    assert_only(bounds, np.argsort(-keys, kind="stable")[:, :5])


@pytest.mark.parametrize(
    ("drawn", "description"),
    [
        (linalg_ext.scan((3, 200), 1, "f32", "addf", True), "scan 3x200 f32"),
        (linalg_ext.scatter(30, 5, (4,), "i32", "subi"), "scatter 30x4 i32"),
        (linalg_ext.sort((2, 37), 1, "i32", "lt"), "sort 2x37 i32"),
        (linalg_ext.top_k(2, 70, 5, "i8", "gt"), "topk 2x70x5 i8"),
        (linalg_ext.rfft((3,), 8), "fft 3x8 f32"),
    ],
)
def test_each_is_a_family(drawn, description):
    assert summarize(problem_of(drawn)).description == description
