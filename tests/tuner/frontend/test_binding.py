"""Inputs by name."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.errors import InputError
from tuner.frontend.binding import bind_inputs
from tuner.frontend.inputs import Parameter

NAMES = ("input_ids", "a=b:0", "sr")
PARAMETERS = [
    Parameter((1, None), "i64", True, name=NAMES[0]),
    Parameter((None,), "f32", True, name=NAMES[1]),
    Parameter((), "i64", True, name=NAMES[2]),
]
VALUES = ("1x8xi64", "2xf32=1,2", "i64=16000")


def described(*spellings):
    return [
        (each.shape, None if each.data is None else each.data.tolist())
        for each in bind_inputs(PARAMETERS, spellings, "main")
    ]


@settings(derandomize=True, deadline=None)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.sampled_from(["=", " = "]))
def test_any_inputs_may_be_named_in_any_order(order, named, equals):
    rest = iter(VALUES[at] for at in range(3) if at not in named)
    spellings = [NAMES[at] + equals + VALUES[at] if at in named else next(rest) for at in order]
    assert described(*spellings) == described(*VALUES)


def test_an_archive_names_its_arrays_and_a_scalar_needs_no_type(tmp_path):
    np.savez_compressed(
        path := tmp_path / "my inputs.npz", input_ids=[[5, 6]], **{NAMES[1]: np.float32([1])}
    )
    assert described(f"@{path}", "sr=8000") == [((1, 2), [[5, 6]]), ((1,), [1.0]), ((), 8000)]
    assert described(f"@{path}")[2] == ((), None)


@pytest.mark.parametrize(
    ("spellings", "message"),
    [
        (["ids=1x8xi64"], r"takes \(input_ids=1x\?xi64, .*no input named 'ids'"),
        (["input_ids=1x8xi64"], "such as --input a=b:0=64xf32"),
        (["input_ids=1x8xi64", "input_ids=1x9xi64"], "input_ids is given twice"),
        (["input_ids=1x8xf32", "2xf32", "i64"], r"input input_ids \(1x8xf32\)"),
        (["@missing.npz"], "cannot read missing.npz"),
    ],
)
def test_a_message_uses_the_names(spellings, message):
    with pytest.raises(InputError, match=message):
        described(*spellings)


def test_a_damaged_archive_is_called_so(tmp_path):
    np.savez(path := tmp_path / "in.npz", input_ids=[[5, 6]])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"write it again with numpy\.savez"):
        described(f"@{path}")
