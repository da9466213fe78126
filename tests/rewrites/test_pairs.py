"""Sums in pairs, through the real compiler. The graph is rewritten as for a Zen 4, on any CPU."""

from random import Random

import numpy as np
import pytest

from executors.base import Limits
from executors.outcome import Status
from search_spaces.registry import spaces_for
from search_spaces.space import draw
from tests.support.layers import AVX512
from tests.support.networks import Network

pytestmark = pytest.mark.slow

ROWS, DEPTH, COLUMNS = 45, 100, 144


@pytest.fixture(scope="module")
def product(build, tmp_path_factory):
    """Gives weights whose rows and columns differ in size, and their product for any rows."""
    net, path = Network(), tmp_path_factory.mktemp("pairs") / "net.onnx"
    weights = net.random(DEPTH, COLUMNS) * np.exp(3 * net.random(DEPTH, 1) + net.random(COLUMNS))
    weights[7], weights[:, 9] = 0, 0
    x = net.input(ROWS, DEPTH)
    net.save_dynamic(path, [net.MatMul(x, weights)], {x: {0: "rows"}})
    calls = [[net.feed[x]], [net.random(64, DEPTH)]]
    built = build(path, *calls, rewritten_for=AVX512, is_outline=False)
    assert [each.knobs.get("pairs") for each in built.guesses.values()] == [True]
    return weights, built


def spoiled(kind):
    x = np.random.default_rng(1).standard_normal((ROWS, DEPTH), np.float32)
    match kind:
        case "ones":
            x[:] = 1
        case "sparse":
            x[x < 1.7] = 0
        case "sizes":
            x *= np.logspace(-32, 30, ROWS, dtype=np.float32)[:, None]
        case "zeros":
            x[[0, 20]] = 0
        case float(outlier):
            x[3, 11] = x[20, 30] = x[20, 31] = x[-1, 7] = outlier
    return x


@pytest.mark.parametrize(
    "kind", ["plain", "ones", "sparse", "sizes", "zeros", 1e6, -1e30, np.inf, np.nan]
)
def test_each_output_errs_as_little_as_that_of_a_plain_sum(product, kind):
    (weights, built), x = product, spoiled(kind)
    [got] = built(x)
    with np.errstate(invalid="ignore"):
        terms = x[:, :, None].astype(float) * weights
        exact, mass = terms.sum(axis=1), np.abs(terms).sum(axis=1)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(got[~is_finite], exact[~is_finite])
    assert (np.abs(got[is_finite] - exact[is_finite]) <= 2.0**-19 * mass[is_finite]).all()


@pytest.mark.parametrize("rows", [1, 3, 9, 130])
def test_any_number_of_rows_is_right(product, rows):
    (weights, built), x = product, np.random.default_rng(rows).random((rows, DEPTH), np.float32)
    error = np.abs(built(x)[0] - x.astype(float) @ weights)
    assert (error <= 2.0**-19 * (x @ np.abs(weights))).all()


def test_drawn_tiles_and_blocks_of_a_convolution_are_right(build, tmp_path):
    net, path = Network(), tmp_path / "net.onnx"
    image = net.Transpose(net.input(1, 19, 21, 40), perm=[0, 3, 1, 2])
    y = net.Conv(image, net.random(112, 40, 2, 2), net.random(112), strides=[2, 1])
    net.save(path, net.Transpose(net.Relu(y), perm=[0, 2, 3, 1]))
    built = build(path, list(net.feed.values()), rewritten_for=AVX512, is_outline=False)
    [task] = (each.task for each, config in built.guesses.items() if config.knobs.get("pairs"))
    space = spaces_for(task.problem)[0]
    fixed = {"pairs": True, "vector_loop": space.seeds()[0].knobs["vector_loop"], "unroll": 1}
    for config in (draw(space, Random(seed), fixed) for seed in range(8)):
        assert space.settle(config.knobs) == config
        outcome = built.executor.try_config(task, config, Limits(60)).result()
        assert outcome.status in (Status.OK, Status.DUPLICATE), (config, outcome.reason)
