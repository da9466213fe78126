"""Integers that derive from floats may take the values that rounding allows, and no others."""

import numpy as np
import pytest

from dispatch_ir.graph import LoopIndex, Number
from tests.support.graphs import accepts, elementwise, expect_of, fill, generic, op

# In f32, ABOVE_ONE * BELOW_ONE rounds up to 1.
ABOVE_ONE, BELOW_ONE = np.float32(1 + 2**-13), np.float32(1 - 2**-13)


def test_quantizing_passes_with_and_without_fma_but_not_off_by_one():
    x = np.random.default_rng(0).uniform(0, 2, 1_000_000).astype("f4")
    scale = np.float32(100.1)

    def body(value):
        scaled = op("mulf", value, Number("f32", float(scale)))
        return op("fptosi", op("addf", scaled, Number("f32", -100.5)), to="i8")

    expected = expect_of(lambda load: elementwise(body, load), x)
    plain = (x * scale - np.float32(100.5)).astype("i1")
    fused = (x.astype(float) * float(scale) - 100.5).astype("f4").astype("i1")
    assert (plain != fused).any()
    assert accepts(expected, plain) and accepts(expected, fused)
    assert expected[0].rejects(plain + 1).mean() > 0.9999


def test_an_open_comparison_allows_both_arms_and_nothing_between():
    def body(a, b):
        below = op("cmpf", op("mulf", a, b), Number("f32", 1), predicate="olt")
        return op(
            "xori", op("select", below, Number("i32", 10), Number("i32", 20)), Number("i32", 1)
        )

    a, b = np.array([ABOVE_ONE, 0.5], "f4"), np.array([BELOW_ONE, 1], "f4")
    expected = expect_of(lambda *loads: elementwise(body, *loads), a, b)
    assert [n for n in range(30) if accepts(expected, [n, 11])] == [11, 21]
    assert not accepts(expected, [11, 21])


def argmax(a, b, predicate):
    def body(x, y, best, best_at):
        key = op("mulf", x, y)
        wins = op("cmpf", key, best, predicate=predicate)
        at = op("index_cast", LoopIndex(0), to="i64")
        return op("maximumf", key, best), op("select", wins, at, best_at)

    def build(*loads):
        starts = [fill((), "f32", -np.inf), fill((), "i64")]
        return generic("k, k, , ", {"k": len(a)}, list(loads), starts, body)[1:]

    expected = expect_of(build, np.array(a, "f4"), np.array(b, "f4"))
    return [index for index in range(len(a)) if accepts(expected, index)]


@pytest.mark.parametrize(("predicate", "winner"), [("ogt", 1), ("oge", 3)])
def test_argmax_of_exact_keys_breaks_ties_as_written(predicate, winner):
    assert argmax([1, 5, 2, 5, 0], [1] * 5, predicate) == [winner]


@pytest.mark.parametrize("predicate", ["ogt", "oge"])
def test_argmax_of_rounded_keys_allows_only_the_leaders(predicate):
    a, b = [ABOVE_ONE, 0, ABOVE_ONE, 0.5, ABOVE_ONE, 0], [BELOW_ONE] * 6
    assert argmax(a, b, predicate) == [0, 2, 4]


def test_a_nan_key_wins_only_an_unordered_comparison():
    assert argmax([1, 3, np.nan, 2], [1] * 4, "ogt") == [1]
    assert argmax([1, 3, np.nan], [1] * 3, "ugt") == [2]


def test_an_open_integer_is_carried_through_a_sum():
    def build(a, b):
        def body(x, y, total):
            level = op("fptosi", op("mulf", x, y), to="i32")
            return op("addi", total, level)

        return generic("k, k, ", {"k": 3}, [a, b], [fill((), "i32")], body)

    a, b = np.array([ABOVE_ONE, ABOVE_ONE, 5], "f4"), np.array([BELOW_ONE, BELOW_ONE, 1], "f4")
    expected = expect_of(build, a, b)
    assert [n for n in range(10) if accepts(expected, n)] == [5, 6, 7]


@pytest.mark.parametrize("name", ["divsi", "remui", "shli"])
def test_only_what_mlir_leaves_undefined_is_free(name):
    a, b = np.array([8, 8], "i1"), np.array([9 if name == "shli" else 0, 1], "i1")
    (expected,) = expect_of(lambda *loads: elementwise(lambda x, y: op(name, x, y), *loads), a, b)
    assert (expected.low < expected.high).tolist() == [True, False]
