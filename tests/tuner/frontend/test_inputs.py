import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.storage import from_bytes, storage_bytes, to_bytes
from tuner.errors import InputError
from tuner.frontend.binding import bind_inputs
from tuner.frontend.inputs import Parameter, distributions_for

MATRIX = Parameter((None, 2), "f32", is_tensor=True)
BYTES = Parameter((2,), "i8", is_tensor=True)
COUNT = Parameter((), "index", is_tensor=False)


def bind(parameter, spelling):
    return bind_inputs([parameter], [spelling], "main")[0]


@pytest.mark.parametrize(
    ("parameter", "spelling", "data"),
    [
        (MATRIX, "2x2xf32=1.5", [[1.5, 1.5], [1.5, 1.5]]),
        (MATRIX, "2x2xf32=[1 2][3 -4e0]", [[1, 2], [3, -4]]),
        (MATRIX, "1X2XF32=3", [[3, 3]]),
        (BYTES, "2xui8=255,1", [-1, 1]),
        (COUNT, "7", 7),
        (COUNT, "index=7", 7),
    ],
)
def test_numbers_are_read(parameter, spelling, data):
    assert bind(parameter, spelling).data.tolist() == data


def test_a_shape_alone_leaves_the_data_open():
    bound = bind(MATRIX, "5x2xf32")
    assert (bound.shape, bound.data) == ((5, 2), None)


def test_files_are_read(tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(tmp_path / "a b.npy", np.asfortranarray(array))
    array.tofile(tmp_path / "a.bin")
    for spelling in (f"@{tmp_path}/a b.npy", f"3x2xf32=@{tmp_path}/a.bin"):
        np.testing.assert_array_equal(bind(MATRIX, spelling).data, array)
    with pytest.raises(InputError, match="has 24 bytes, and that shape needs 32"):
        bind(MATRIX, f"4x2xf32=@{tmp_path}/a.bin")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 80), st.integers(0, 3), st.text("(){}'-,:9.\n\0 bO<", max_size=3))
def test_a_damaged_npy_file_is_read_or_refused(tmp_path_factory, start, length, new):
    np.save(path := tmp_path_factory.getbasetemp() / "damaged.npy", np.ones((3, 2), np.float32))
    sound = path.read_bytes()
    path.write_bytes(sound[:start] + new.encode() + sound[start + length :])
    with contextlib.suppress(InputError):
        bind(MATRIX, f"@{path}")


def test_the_inputs_have_a_limit_together():
    with pytest.raises(InputError, match="together larger than the limit of 8 GiB"):
        bind_inputs([MATRIX] * 5, [f"{1 << 28}x2xf32"] * 5, "main")


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]]), allow_pickle=True)
    with pytest.raises(InputError, match="not of numbers"):
        bind(MATRIX, f"@{tmp_path}/a.npy")


@pytest.mark.parametrize(
    ("parameter", "spellings", "message"),
    [
        (MATRIX, [], "such as --input 64x2xf32"),
        (MATRIX, ["1x2xf32"] * 2, "give 1 --input, not 2"),
        (MATRIX, ["1x3xf32"], r"takes \?x2xf32 there, not 1x3xf32"),
        (MATRIX, ["1x2xf16"], "not 1x2xf16"),
        (MATRIX, ["1x2"], "write it as 64x2xf32"),
        (MATRIX, ["2x2xf32=1 2 3"], "one number or 4"),
        (MATRIX, ["999999999999x2xf32"], "limit of 2 GiB"),
        (Parameter((1,) * 65, "f32", is_tensor=True), [], "more axes than the limit of 64"),
        (MATRIX, ["@missing.NPY"], "No such file"),
        (MATRIX, ["@all.npz"], "give each .npy"),
        (BYTES, ["2xi8=256"], "256 is not an i8"),
    ],
)
def test_bad_inputs_are_refused(parameter, spellings, message):
    with pytest.raises(InputError, match=message):
        bind_inputs([parameter], spellings, "main")


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from([MATRIX, BYTES, COUNT]),
    st.lists(st.sampled_from([*"0x2=@-.[ \0é", "2x", "f32", "i8", "9" * 30, "nan", ".npy"])),
)
def test_any_text_is_read_or_refused(parameter, pieces):
    with contextlib.suppress(InputError):
        bind(parameter, "".join(pieces))


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["i1", "i2", "i4", "i8", "index", "bf16", "f32", "f4E2M1FN"]),
    st.lists(st.integers(0, 5), max_size=3).map(tuple),
)
def test_tensors_survive_storage(element, shape):
    array = distributions_for(element)[0].sample(shape, element, (0,))
    data = to_bytes(array, element)
    assert data.size == storage_bytes(shape, element)
    np.testing.assert_array_equal(from_bytes(data, shape, element), array)


def test_a_truncated_npy_file_is_called_so(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones((30, 2), np.float32))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="cut short"):
        bind(MATRIX, f"@{path}")
