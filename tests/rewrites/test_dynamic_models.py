"""Models with dynamic sizes, through the real compiler and against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

from tests.support.commands import normal
from tests.support.networks import Network

pytestmark = pytest.mark.slow


def _assert_agrees(built, path, *inputs):
    feed = {f"input{at}": each for at, each in enumerate(inputs)}
    expected = onnxruntime.InferenceSession(path).run(None, feed)
    for got, wanted in zip(built(*inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max())


def test_convolutions_of_a_dynamic_length_get_packed_weights_and_our_kernels(build, tmp_path):
    net = Network()
    x = net.input(1, 8, 21)
    y = net.Conv(x, net.random(80, 8, 5), net.random(80), strides=[2], pads=[2, 2])
    y = net.Add(y, net.Conv(net.Relu(y), net.random(80, 80, 3), dilations=[3], pads=[3, 3]))
    y = net.ConvTranspose(y, net.random(80, 16, 4), net.random(16), strides=[2], pads=[1, 1])
    net.save_dynamic(path := tmp_path / "net.onnx", [net.Relu(y)], {x: {2: "length"}})
    built = build(path, normal((1, 8, 21)), normal((1, 8, 40)))
    assert {"layouts", "pack_weights", "transposed_conv"} <= built.applied
    assert set(built.strategies) == {"contraction", "loops"}
    assert len(built.guesses) == len(built.tasks)
    for length in 1, 2, 7, 40, 133:
        _assert_agrees(built, path, *normal((1, 8, length)))


def test_attention_with_no_scale_over_a_fixed_cache(build, tmp_path):
    net = Network()
    query, key, value, *pasts = inputs = [net.input(1, 2, n, 16) for n in (3, 3, 3, 5, 5)]
    keys, values = (net.Concat(*pair, axis=2) for pair in zip(pasts, (key, value), strict=True))
    scores = net.MatMul(query, net.Transpose(keys, perm=[0, 1, 3, 2]))
    axes = {name: {2: "seen" if name in pasts else "new"} for name in inputs}
    results = [net.MatMul(net.Softmax(scores), values), keys, values]
    net.save_dynamic(path := tmp_path / "net.onnx", results, axes)

    def call(new, used):
        return [*normal(*[(1, 2, new, 16)] * 3, *[(1, 2, 64, 16)] * 2), np.zeros(used, np.int64)]

    built = build(path, call(8, 0), call(1, 30), fixed_cache=True)
    assert "attention" in built.applied
    given = call(5, 9)
    feed = dict(zip(inputs, [*given[:3], *(each[:, :, :9] for each in given[3:5])], strict=True))
    expected = onnxruntime.InferenceSession(path).run(None, feed)[0]
    np.testing.assert_allclose(built(*given)[0], expected, atol=1e-5)


def test_a_size_that_a_recurrent_layer_decides_is_traced_as_it_is(build, tmp_path):
    net = Network()
    states = net.LSTM(
        net.input(6, 5, 8), net.random(1, 64, 8), net.random(1, 64, 16), hidden_size=16
    )
    total = net.ReduceSum(net.Abs(states), keepdims=0)
    steps = net.Range(np.int64(0), net.Cast(total, to=7), np.int64(1))
    net.save_dynamic(path := tmp_path / "net.onnx", [net.Sin(net.Cast(steps, to=1))], {})
    built = build(path, list(net.feed.values()))
    [result] = built(*net.feed.values())
    assert len(result) in {n for x in built.tasks if x.task for n in x.task.problem.scalars}
