"""Ops, shapes and types as people type them."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.families.summary import SIZE_NAMES, Family
from results.errors import ResultsError
from results.query import parse_request
from results.query.request import parse_types
from tests.support.records import matmul

quick = settings(max_examples=150, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    "shape",
    ["384x128x512", "384,128,512", "384X128X512", "M=384,N=128,K=512", "k = 512 m=384, n=128"],
)
def test_spellings_of_a_shape(shape):
    assert parse_request("MatMul", shape, "i8").forms == ((Family.MATMUL, (384, 128, 512)),)


@quick
@given(
    st.sampled_from([each for each in Family if each is not Family.CUSTOM]),
    st.sampled_from(["x", "X", ",", ", ", " ", "*"]),
    st.data(),
)
def test_every_family_reads_its_sizes_in_order_or_by_name(family, separator, data):
    sizes = {name: data.draw(st.integers(0, 10**9)) for name in SIZE_NAMES[family]}
    named = (f"{name}={size}" for name, size in data.draw(st.permutations(list(sizes.items()))))
    for shape in (separator.join(map(str, sizes.values())), separator.join(named)):
        assert parse_request(family, shape, "f32").forms[0] == (family, tuple(sizes.values()))


@pytest.mark.parametrize(
    ("text", "types"),
    [
        ("int8", "i8"),
        ("uint8", "i8"),
        ("Float32", "f32"),
        ("fp16", "f16"),
        ("bfloat16", "bf16"),
        ("f8E4M3FN", "f8E4M3FN"),
        ("i8xi8xi32", "i8 i8 i32"),
        ("f32, f16 -> f32", "f32 f16 f32"),
    ],
)
def test_spellings_of_types(text, types):
    assert parse_types(text) == tuple(types.split())


def test_types_may_name_the_inputs_and_the_result():
    summary = matmul(8, 8, 8, elements=("i8", "i8", "i32")).summary
    texts = ["i8", "i8,i8", "i8->i32", "i8,i8,i32", "i32", "i8,i8,i8"]
    fits = [parse_request("matmul", "8x8x8", each).has_types_of(summary) for each in texts]
    assert fits == [True, True, True, True, False, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("matmull", "1x2x3", "f32"), "did you mean matmul"),
        (("matmul", "1x2", "f32"), "give MxNxK"),
        (("matmul", "1x-2x3", "f32"), "cannot read the shape"),
        (("matmul", "M=1,M=2,K=3", "f32"), "each size once"),
        (("matmul", "1x2x3", "f33"), "cannot read the type"),
    ],
)
def test_a_refusal_names_the_fix(words, message):
    with pytest.raises(ResultsError, match=message):
        parse_request(*words)


@quick
@given(
    st.sampled_from(["matmul", "matvec", "copy"]) | st.text(),
    st.text("0123x,=MNK -") | st.text(),
    st.text("if8132,x->") | st.text(),
)
def test_any_text_is_read_or_refused(op, shape, element):
    with suppress(ResultsError):
        request = parse_request(op, shape, element)
        assert all(len(sizes) == len(SIZE_NAMES[family]) for family, sizes in request.forms)
