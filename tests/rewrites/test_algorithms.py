"""Sorts, scatters and FFTs keep their meaning, as NumPy has it, with rewrites and without."""

import numpy as np
import pytest

from tests.support import linalg_ext

pytestmark = pytest.mark.slow


@pytest.fixture
def run(run_rewritten, tmp_path):
    def run(text, *inputs, **options):
        (tmp_path / "program.mlir").write_text(text)
        return run_rewritten(tmp_path / "program.mlir", inputs, **options)

    return run


def vtensor(shape, element):
    return f"!torch.vtensor<[{','.join(map(str, shape))}],{element}>"


def torch_topk(shape, axis, count, largest):
    kept = [count if at == axis else size for at, size in enumerate(shape)]
    whole, best, places = vtensor(shape, "f32"), vtensor(kept, "f32"), vtensor(kept, "si64")
    return f"""func.func @main(%x: {whole}) -> ({best}, {places}) {{
      %k = torch.constant.int {count}
      %axis = torch.constant.int {axis}
      %largest = torch.constant.bool {str(largest).lower()}
      %yes = torch.constant.bool true
      %best, %places = torch.aten.topk %x, %k, %axis, %largest, %yes
        : {whole}, !torch.int, !torch.int, !torch.bool, !torch.bool -> {best}, {places}
      return %best, %places : {best}, {places}
    }}"""


@pytest.mark.parametrize(
    ("length", "axis", "count", "largest"),
    [(64, 1, 9, True), (64, 1, 40, False), (2000, 1, 300, True), (700, 0, 150, False)],
)
@pytest.mark.parametrize("is_tuned", [True, False])
def test_ties_go_to_the_lower_index_and_nan_is_the_greatest(
    run, length, axis, count, largest, is_tuned
):
    count = count if is_tuned else min(count, length // 4)  # IREE's own sort gives NaN no place.
    rows = np.random.default_rng(0).choice([-2, -0.0, 0.0, 1, 5], (3, length)).astype(np.float32)
    rows[0, [3, 20]], rows[0, 9], rows[1, 4:], rows[2, 7] = np.nan, np.inf, -np.nan, -np.inf
    rows = np.concatenate([rows, np.full((1, length), -np.inf, np.float32), -np.abs(rows[2:]) - 1])
    ranks = np.nan_to_num(rows.astype(float), nan=1e300, posinf=1e200, neginf=-1e200)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :count]
    data = np.ascontiguousarray(np.moveaxis(rows, 1, axis))
    places, applied = run(
        torch_topk(data.shape, axis, count, largest), data, result=1, is_tuned=is_tuned
    )
    assert ("top_k" in applied) == (4 * count <= length)
    np.testing.assert_array_equal(np.moveaxis(places, axis, 1), expected)


def test_a_sort_is_stable(run):
    keys = np.random.default_rng(0).integers(0, 4, (2, 77), np.int32)
    places = np.indices(keys.shape, np.int32)[1]
    found, _ = run(linalg_ext.sort(keys.shape, 1, "i32", "le").text, keys, places)
    np.testing.assert_array_equal(found, np.argsort(keys, kind="stable"))


def torch_scatter_add(whole, axis, given, box, source):
    index, types = vtensor(box, "si64"), [vtensor(whole, "f32"), vtensor(given, "si64")]
    sizes = "\n".join(f"%s{at} = torch.constant.int {size}" for at, size in enumerate(box))
    return f"""func.func @main(%x: {types[0]}, %i: {types[1]}, %u: {vtensor(source, "f32")})
        -> {types[0]} {{
      {sizes}
      %axis = torch.constant.int {axis}
      %no = torch.constant.bool false
      %box = torch.prim.ListConstruct {", ".join(f"%s{at}" for at in range(len(box)))}
        : ({", ".join(["!torch.int"] * len(box))}) -> !torch.list<int>
      %index = torch.aten.expand %i, %box, %no
        : {types[1]}, !torch.list<int>, !torch.bool -> {index}
      %y = torch.aten.scatter_add %x, %axis, %index, %u
        : {types[0]}, !torch.int, {index}, {vtensor(source, "f32")} -> {types[0]}
      return %y : {types[0]}
    }}"""


@pytest.mark.parametrize(
    ("axis", "given", "box"),
    [
        (0, (9, 1, 1), (9, 5, 19)),
        (1, (1, 8, 1), (3, 8, 19)),
        (0, (9, 1, 1), (9, 4, 17)),
        (2, (4, 5, 7), (4, 5, 7)),
    ],
)
def test_repeated_indices_of_a_scatter_add_up_in_order(run, axis, given, box):
    random = np.random.default_rng(0)
    original, updates = (random.normal(size=s).astype(np.float32) for s in ((4, 5, 19), (9, 8, 19)))
    index, expected = random.integers(0, 4, given), original.copy()
    places = list(np.indices(box))
    places[axis] = np.broadcast_to(index, box)
    np.add.at(expected, tuple(places), updates[tuple(map(slice, box))])
    text = torch_scatter_add(original.shape, axis, given, box, updates.shape)
    found, applied = run(text, original, index, updates)
    assert "scatter_slices" in applied
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("batch", "bits"), [([3], 11), ([2, 5], 3)])
def test_a_real_fft_goes_in_few_passes(run, batch, bits):
    frames = np.random.default_rng(0).normal(size=(*batch, 1 << bits)).astype(np.float32)
    spectrum, applied = run(linalg_ext.rfft(batch, 1 << bits).text, frames)
    assert "fft" in applied
    np.testing.assert_allclose(spectrum, np.fft.rfft(frames), rtol=0, atol=2e-6 * 2 ** (bits / 2))


def test_strict_fp_keeps_the_stages_of_an_fft(run):
    frames = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    spectrum, applied = run(linalg_ext.rfft([3], 32).text, frames, strict_fp=True)
    assert "fft" not in applied
    np.testing.assert_allclose(spectrum, np.fft.rfft(frames), rtol=0, atol=1e-5)
