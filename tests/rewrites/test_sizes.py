"""Sizes as polynomials, against Python's own integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.loop_nest.expression import arith, compare
from dispatch_ir.loop_nest.index import index
from rewrites.ir.size_algebra import as_size, exact_quotient, folded
from rewrites.ir.sizes import Dimension, floor_div, typical
from tuner.tracing.relations import relations

drawn = settings(derandomize=True, deadline=None, max_examples=200)
OPS = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min, "maxsi": max}
DIVISIONS = {
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "divsi": lambda a, b: int(a / b),
}


def _dimension(name, value):
    return index(Dimension("index", name, (0, 1 << 40), value))


@st.composite
def _sizes(draw, depth=3):
    """Gives a size, and its value where each dimension has its typical one."""
    kind = draw(st.sampled_from(["leaf", *([*OPS, *DIVISIONS, "select"] if depth else [])]))
    if kind == "leaf":
        value = draw(st.integers(0, 12))
        return draw(st.sampled_from([index(value), _dimension(f"n{value}", value)])), value
    (left, a), (right, b) = draw(_sizes(depth - 1)), draw(_sizes(depth - 1))
    if kind == "select":
        test = draw(st.sampled_from(["eq", "ne", "slt", "sle", "sgt", "sge"]))
        expr = arith("select", folded(compare(test, left, right)), left + 1, right)
        return as_size(folded(expr)), a + 1 if getattr(operator, test[-2:])(a, b) else b
    if kind in DIVISIONS:
        right = index(b := draw(st.integers(1, 5)))
    return as_size(folded(arith(kind, left, right))), (OPS | DIVISIONS)[kind](a, b)


@drawn
@given(_sizes())
def test_folding_keeps_a_size_and_its_span_holds_it(drawn):
    size, value = drawn
    assert typical(size) == value and size.span[0] <= value <= size.span[1]


@drawn
@given(_sizes(2), _sizes(2))
def test_a_product_divides_by_its_factor(first, second):
    assert not second[0].terms or exact_quotient(first[0] * second[0], second[0]) is first[0]


def test_equal_lengths_of_strided_convolutions_are_one_symbol():
    length = _dimension("n", 9)
    assert floor_div(length - 1, 2) + 1 is floor_div(length + 1, 2)
    assert floor_div(length * 4 + 3, 2) is length * 2 + 1
    assert exact_quotient(length + 1, length) is None


def test_axes_follow_those_that_they_equal_or_add_up():
    found = relations({"mask": (128, 161), "ids": (128, 1), "keys": (0, 160), "values": (0, 160)})
    assert found == {
        "ids": ("ids",),
        "keys": ("keys",),
        "values": ("keys",),
        "mask": ("ids", "keys"),
    }
    assert relations({"a": (2,), "b": (3,), "c": (5,)})["c"] == ("c",)
