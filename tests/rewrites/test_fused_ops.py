"""onnxruntime's own ops and the QLinear ones, against onnxruntime."""

import numpy as np
import pytest

from tests.support.networks import Network

MS = {"domain": "com.microsoft"}


def _encoder(net):
    ids = net.input(data=np.arange(24, dtype=np.int32).reshape(2, 12))
    mask = net.input(data=(np.arange(12) < [[12], [7]]).astype(np.int32))
    tables = net.random(30, 32), net.random(16, 32), "", net.random(32), net.random(32)
    x, lengths = net.EmbedLayerNormalization(ids, "", *tables, mask, results=2, **MS)
    y = net.Attention(x, net.random(32, 96) / 6, net.random(96), lengths, num_heads=2, **MS)
    y = net.SkipLayerNormalization(y, x, *(net.random(32) for _ in range(3)), **MS)
    return net.BiasGelu(
        net.FusedMatMul(y, net.random(32, 16), alpha=0.2, **MS), net.random(16), **MS
    )


def _decoder(net):
    parts = (net.input(1, 9, 32) for _ in range(3))
    y = net.MultiHeadAttention(*parts, net.random(96), num_heads=4, unidirectional=1, **MS)
    return net.QuickGelu(net.FastGelu(y, net.random(32), **MS), **MS)


def _grouped_queries(net):
    angles, cache = net.random(16, 8), [net.input(1, 2, 3, 16) for _ in range(2)]
    x = net.SkipSimplifiedLayerNormalization(
        net.input(1, 1, 128), net.input(1, 1, 128), net.random(128), **MS
    )
    lengths, tables = (np.array([3], np.int32), np.int32(4)), (np.cos(angles), np.sin(angles))
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "results": 3}
    return net.GroupQueryAttention(x, "", "", *cache, *lengths, *tables, **options, **MS)[0]


def _classifier(net):
    clip = {"activation": "Clip", "activation_params": [0.0, 6.0]}
    x, filters = net.input(1, 4, 6, 6), net.random(8, 4, 3, 3)
    y = net.Flatten(net.FusedConv(x, filters, net.random(8), pads=[1] * 4, **clip, **MS))
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.1}
    return net.FusedGemm(y, net.random(10, 288), net.random(10), transB=1, **leaky, **MS)


def _dynamically_quantized(net):
    weights = net.random(40, 24, dtype=np.uint8)
    return net.DynamicQuantizeMatMul(net.input(7, 40), weights, 0.01, np.uint8(128), **MS)


def _qlinear(net):
    x, grid = net.input(1, 8, 7, 7, dtype=np.uint8), (0.1, np.uint8(128))
    filters = net.random(16, 8, 3, 3, dtype=np.uint8), 0.001, np.uint8(120)
    bias = np.arange(16, dtype=np.int32) * 100
    y = net.QLinearConv(x, *grid, *filters, *grid, bias, pads=[1] * 4)
    y = net.QLinearAdd(y, *grid, y, *grid, 0.2, np.uint8(128), **MS)
    return net.QLinearGlobalAveragePool(y, *grid, *grid, **MS)


@pytest.mark.parametrize(
    "layers", [_encoder, _decoder, _grouped_queries, _classifier, _dynamically_quantized, _qlinear]
)
def test_it_means_what_onnxruntime_computes(run_rewritten, tmp_path, layers):
    net = Network()
    expected = net.save(tmp_path / "net.onnx", layers(net))
    got, _ = run_rewritten(tmp_path / "net.onnx", net.feed.values())
    error = 1 if expected.dtype == np.uint8 else 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(got.astype(expected.dtype).astype(float), expected, 0, error)
