"""Windows, packs and gathers, and the operands that the reference refuses."""

import numpy as np
import pytest

from dispatch_ir import graph
from dispatch_ir.reference import NoReferenceError, OutOfRangeError, expect
from dispatch_ir.sample import Sample
from tests.support.graphs import accepts, elementwise, expect_matmul, expect_of, fill, op

MATRIX = np.arange(15, dtype="f4").reshape(3, 5)
TILING = graph.Tiling(axes=(1, 0), tiles=(4, 2), outer_order=(1, 0))


def store_a_row(access, offset):
    window = graph.Window((graph.Symbol(0), 0), (1, 3), (1, 2), dropped=(0,))
    store = graph.TensorStore(fill((3,), "f32", -1), 0, window)
    dispatch = graph.Dispatch(
        "", (graph.Binding((3, 5), "f32", access),), ("index",), (store,), None
    )
    return expect(dispatch, Sample((offset,), (MATRIX if access == "readwrite" else None,)))


@pytest.mark.parametrize("access", ["readwrite", "writeonly"])
def test_only_a_read_write_binding_must_keep_what_is_outside_the_window(access):
    expected, output = store_a_row(access, 1), MATRIX.copy()
    assert not accepts(expected, output)
    output[1, ::2] = -1
    assert accepts(expected, output)
    output[1, 1] = np.nan
    assert accepts(expected, output) == (access == "writeonly")


def test_a_window_outside_its_binding_is_refused():
    with pytest.raises(OutOfRangeError, match="3 to 3 of 3"):
        store_a_row("readwrite", 3)


@pytest.mark.parametrize("padding", [graph.Number("f32", 9), None])
def test_the_tail_of_a_pack_is_compared_only_if_it_is_padded(padding):
    def packed(filler):
        full = np.pad(MATRIX, ((0, 1), (0, 3)), constant_values=filler)
        return full.reshape(2, 2, 2, 4).transpose(2, 0, 3, 1)

    expected = expect_of(lambda x: [graph.Pack((2, 2, 4, 2), "f32", x, TILING, padding)], MATRIX)
    assert accepts(expected, packed(9)) and not accepts(expected, packed(9) + 1)
    assert accepts(expected, packed(np.nan)) == (padding is None)
    unpacked = expect_of(lambda x: [graph.Unpack((3, 5), "f32", x, TILING)], packed(9))
    assert accepts(unpacked, MATRIX)


def test_slices_pads_reshapes_and_constants():
    def build(x):
        column = graph.Slice((2,), "f32", x, graph.Window((0, 4), (2, 1), (2, 1), dropped=(1,)))
        padded = graph.Pad((4,), "f32", column, (1,), graph.Number("f32", -1))
        return [graph.Reshape((2, 2), "f32", padded), graph.Constant((2,), "i1", (1, 0))]

    assert accepts(expect_of(build, MATRIX), [[-1, 4], [14, -1]], [True, False])


def gather(*indices):
    def build(table, positions):
        return elementwise(lambda at: graph.Extract("f32", table, (at,)), positions)

    return expect_of(build, MATRIX[1], np.array(indices))


def test_a_gather_reads_its_table():
    assert accepts(gather(4, 0), [9, 5])


@pytest.mark.parametrize("index", [-1, 5])
def test_a_gather_out_of_range_is_refused(index):
    with pytest.raises(OutOfRangeError, match=f"index {index} of 5"):
        gather(0, index)


def test_shapes_that_disagree_are_refused():
    with pytest.raises(OutOfRangeError, match="shape 6x2"):
        expect_matmul(MATRIX, np.ones((6, 2), "f4"))


def test_an_empty_reduction_keeps_its_start():
    assert accepts(expect_matmul(np.ones((1, 0), "f4"), np.ones((0, 2), "f4")), [[0, 0]])


def test_what_the_reference_cannot_compute_is_named():
    with pytest.raises(NoReferenceError, match=r"math\.novel"):
        expect_of(lambda x: elementwise(lambda v: op("math.novel", v), x), MATRIX[0])
    with pytest.raises(NoReferenceError, match="it sorts"):
        expect(graph.Dispatch("", (), (), (), None, "it sorts"), Sample((), ()))
