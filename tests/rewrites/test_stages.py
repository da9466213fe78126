"""Layers that are joined in one dispatch, through the real compiler and against onnxruntime."""

from random import Random

import numpy as np
import pytest

from search_spaces.registry import spaces_for
from search_spaces.space import draw
from search_spaces.stages import nests_of
from tests.support.networks import Network

pytestmark = pytest.mark.slow


def inverted_residual(net):
    x = net.Transpose(net.input(1, 28, 28, 16), perm=[0, 3, 1, 2])
    wide = net.Relu(net.Conv(x, net.random(192, 16, 1, 1)))
    wide = net.Relu(net.Conv(wide, net.random(192, 1, 3, 3), pads=[1] * 4, group=192))
    y = net.Add(x, net.Conv(wide, net.random(16, 192, 1, 1) / 100))
    return net.Transpose(y, perm=[0, 2, 3, 1])


def perceptron(net):
    hidden = net.Relu(net.MatMul(net.input(96, 32), net.random(32, 192)))
    return net.MatMul(hidden, net.random(192, 32))


def winograd(net):
    return net.Relu(net.Conv(net.input(1, 32, 32, 32), net.random(32, 32, 3, 3), pads=[1] * 4))


def two_branches(net):
    x = net.input(512, 24)
    sides = [net.Relu(net.MatMul(x, net.random(24, 120))) for _ in range(2)]
    return net.MatMul(net.Concat(*sides, axis=1), net.random(240, 32))


def wide_winograd(net):
    """No row of its tiles fits an L2 cache of 1 MiB."""
    return net.Conv(net.input(1, 64, 32, 256), net.random(64, 64, 3, 3), pads=[1] * 4)


@pytest.mark.parametrize(
    "layers", [inverted_residual, perceptron, winograd, two_branches, wide_winograd]
)
def test_joined_layers_are_one_dispatch_and_right(layers, build, tmp_path):
    net, path = Network(), tmp_path / "net.onnx"
    expected, inputs = net.save(path, layers(net)), list(net.feed.values())
    built = build(path, inputs, wanted="joined")
    assert "stages" in built.strategies
    np.testing.assert_allclose(built(*inputs)[0], expected, atol=1e-4 * abs(expected).max())
    for task in (
        each.task for each, config in built.guesses.items() if config.strategy == "stages"
    ):
        space = spaces_for(task.problem)[0]
        assert (
            layers is not two_branches
            or [len(x.reductions) for x in nests_of(task.problem)] == [1] * 3
        )
        for config in (draw(space, Random(seed)) for seed in range(20)):
            assert space.settle(config.knobs) == config
