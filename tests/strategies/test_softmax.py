"""The short forms of softmax's maximum and exponential keep its special values."""

from dataclasses import replace

import numpy as np

from search_spaces.registry import spaces_for
from strategies.spec.writer import build_spec
from tests.support.lowering import assignments, build, run

SOFTMAX = """func.func @main(%x: tensor<6x40xf32>) -> tensor<6x40xf32> {
  %empty = tensor.empty() : tensor<6x40xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<6x40xf32>) outs(%empty : tensor<6x40xf32>)
      -> tensor<6x40xf32>
  return %y : tensor<6x40xf32>
}"""


def test_nans_infinities_and_tiny_weights_come_out_as_in_numpy():
    x = 30 * np.random.default_rng(0).standard_normal((6, 40), dtype=np.float32)
    x[0], x[1], x[2, 7], x[3, 9], x[4, ::2] = np.nan, -np.inf, np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
    (plain,) = assignments(SOFTMAX)
    for config in spaces_for(plain.problem)[0].seeds()[:2]:
        (y,) = run(build(SOFTMAX, spec=build_spec([replace(plain, config=config)])), x)
        np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), 1e-5, 1e-37)
