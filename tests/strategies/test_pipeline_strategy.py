"""Each of IREE's pipelines, compiled under a spec, run, and checked against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dispatch_ir.problem import RefusedError
from search_spaces.pipeline import cheap_configs, pipeline_space
from search_spaces.space import Config
from strategies.spec.writer import build_spec
from tests.support.lowering import assignments, build, kernel, run

MATMUL = """func.func @main(%a: tensor<50x70xf32>, %b: tensor<70x45xf32>) -> tensor<50x45xf32> {
  %zero = arith.constant dense<0.0> : tensor<50x45xf32>
  %c = linalg.matmul ins(%a, %b : tensor<50x70xf32>, tensor<70x45xf32>)
      outs(%zero : tensor<50x45xf32>) -> tensor<50x45xf32>
  return %c : tensor<50x45xf32>
}"""
PADDED_CONVOLUTION = """
func.func @main(%x: tensor<1x12x12x8xf32>, %w: tensor<3x3x8x16xf32>) -> tensor<1x12x12x16xf32> {
  %nothing = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
    ^bb0(%n: index, %h: index, %v: index, %c: index):
      tensor.yield %nothing : f32
  } : tensor<1x12x12x8xf32> to tensor<1x14x14x8xf32>
  %zero = arith.constant dense<0.0> : tensor<1x12x12x16xf32>
  %y = linalg.conv_2d_nhwc_hwcf ins(%padded, %w : tensor<1x14x14x8xf32>, tensor<3x3x8x16xf32>)
      outs(%zero : tensor<1x12x12x16xf32>) -> tensor<1x12x12x16xf32>
  return %y : tensor<1x12x12x16xf32>
}"""
DATA_TILING = "--iree-opt-data-tiling"
SIX_BY_SIXTEEN = {"vector_rows": 6, "vector_columns": 16, "vector_depth": 2}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def lowered(program, choose, *flags):
    """Gives the binary, and the configured IR, of a program with a config for each dispatch."""
    chosen = [replace(each, config=choose(each.problem)) for each in assignments(program, *flags)]
    spec = build_spec(chosen)
    configured = build(program, *flags, "--compile-to=executable-configurations", spec=spec)
    assert configured.count(b"tuner.signature") == len(chosen)
    return build(program, *flags, spec=spec), configured.decode()


def wishing(**wish):
    return lambda problem: pipeline_space(problem).settle(wish)


@pytest.mark.parametrize(
    ("wish", "flags", "expected"),
    [
        ({"pipeline": "Default"}, (), ["<Default>"]),
        (SIX_BY_SIXTEEN, (), ["<DoubleTilingExpert>", "vector_common_parallel = [6, 16, 0]"]),
        (
            {**SIX_BY_SIXTEEN, "peel": True, "cache_rows": 2, "cache_columns": 2, "cache_depth": 7},
            (),
            ["enable_loop_peeling", "cache_parallel = [12, 32, 0]", "cache_reduction = [0, 0, 14]"],
        ),
        ({}, (DATA_TILING,), ["<Mmt4dTilingExpert>", "<DataTiling>"]),
        (
            {"pipeline": "DoubleTilingExpert", "decompose": True},
            (DATA_TILING,),
            ["<DoubleTilingExpert>", "enable_decomposition"],
        ),
    ],
    ids=["scalar", "masked", "peeled_and_blocked", "microkernel", "mmt4d_without_microkernel"],
)
def test_matmul(wish, flags, expected):
    binary, configured = lowered(MATMUL, wishing(**wish), *flags)
    assert [each for each in expected if each not in configured] == []
    a, b = random(50, 70), random(70, 45)
    np.testing.assert_allclose(run(binary, a, b)[0], a @ b, atol=1e-4)


def test_convolution_and_copy():
    binary, configured = lowered(PADDED_CONVOLUTION, wishing(vector_rows=6, vector_depth=4))
    assert "<ConvTileAndDecomposeExpert>" in configured
    assert "<BufferOpsTileAndVectorize>" in configured
    assert "vector_common_parallel = [1, 1, 6, 8, 0, 0, 0]" in configured
    x, w = random(1, 12, 12, 8), random(3, 3, 8, 16)
    windows = sliding_window_view(np.pad(x, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2))
    expected = np.einsum("nhwcij,ijcf->nhwf", windows, w)
    np.testing.assert_allclose(run(binary, x, w)[0], expected, atol=1e-4)


def test_fused_ops_get_their_own_tiles():
    binary, configured = lowered(kernel("softmax_rows"), wishing(vector_columns=2, vector_depth=16))
    assert "vector_inner_parallel = [0, 0, 8]" in configured
    x = random(4, 384, 384)
    np.testing.assert_allclose(run(binary, x)[0], softmax(x), rtol=1e-4)


def test_attention_with_a_wide_head_is_right():
    program = kernel("attention_wide_head")
    binary, configured = lowered(program, lambda problem: cheap_configs(problem)[0])
    assert "<LinalgExtTileAndVectorize>" in configured
    query, key, value = random(3, 2, 96, 256)
    scale = assignments(program)[0].problem.dispatch.root.scale.value
    expected = softmax(scale * query @ key.swapaxes(1, 2)) @ value
    np.testing.assert_allclose(run(binary, query, key, value)[0], expected, atol=1e-4)


def test_a_pipeline_for_another_kind_of_op_is_refused():
    (matmul,) = assignments(MATMUL)
    with pytest.raises(RefusedError, match="cannot lower"):
        build_spec([replace(matmul, config=Config("pipeline", {"pipeline": "DataTiling"}))])
