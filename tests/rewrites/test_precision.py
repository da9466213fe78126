"""Narrower products, on the evaluator: their errors, their noise estimates and their saturation."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.rules import Report, rewrite
from dispatch_ir.sample import ChannelRanges
from rewrites.choosing import choose_option
from rewrites.ir.graph import Graph
from rewrites.options import Options
from rewrites.recipes import APPROXIMATING, rules_of
from tests.support import layers
from tests.support.layers import constant, given_as, matmul, values_of
from tests.support.lowering import AVX2
from tuner.job.precision import Effect, plan_within

ZEN = replace(layers.AVX512, features=(*layers.AVX512.features, "avx512bf16"))
RANDOM = np.random.default_rng(0)
SEEN = RANDOM.standard_normal((512, 64)).astype(np.float32)
WEIGHTS = RANDOM.standard_normal((64, 40)).astype(np.float32)


def narrowed(node, seen, option, target):
    """Gives a node's values in one precision, and the error that the rule expects."""
    low, high = seen.min(0), seen.max(0)
    ranges = ChannelRanges(low, high, low, high, seen.mean(0), seen.var(0), len(seen))

    def run(picks, known):
        report, graph = Report(), Graph((node,)).with_origins(itertools.count())
        options, choose = Options(target, ranges=known), partial(choose_option, picks, report)
        graph = rewrite(graph, rules_of(APPROXIMATING), options, report, choose=choose)
        return graph.results[0], next(x for x in report.choices.values() if x.rule == "precision")

    site = run({}, {})[1]
    new, site = run({site.key: option}, {site.site: ranges})
    assert site.option == option
    return values_of(new), site.facts["noise"][site.options.index(option)] ** 0.5


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("option", "target", "most"),
    [
        ("bf16", ZEN, 0.004),
        ("int16", AVX2, 0.002),
        ("int8", ZEN, 0.02),
        ("int8", layers.NEON, 0.02),
        ("int8 weights", AVX2, 0.008),
        ("int4 weights", AVX2, 0.1),
    ],
)
def test_a_precision_errs_about_as_much_as_is_foreseen(option, target, most):
    x = SEEN[:12]
    got, foreseen = narrowed(matmul(given_as(x), constant(WEIGHTS)), SEEN, option, target)
    assert foreseen / 2 < error(got, x @ WEIGHTS) < min(most, 2 * foreseen)


def test_a_padded_convolution_keeps_its_zeros():
    image, filters = 1 + SEEN[:36].T.reshape(1, 64, 6, 6), RANDOM.standard_normal((16, 64, 3, 3))
    y = layers.convolved(given_as(image), constant(filters.astype(np.float32)), pads=(1,) * 4)
    assert error(narrowed(y, 1 + SEEN, "int8", ZEN)[0], values_of(y)) < 0.02


def test_a_channel_that_the_samples_left_silent_is_not_clipped():
    seen, x = np.maximum(SEEN, 0), np.maximum(SEEN[:12], 0)
    seen[:, 8:] /= 50
    got, _ = narrowed(matmul(given_as(x), constant(WEIGHTS)), seen, "int8", ZEN)
    assert error(got, x @ WEIGHTS) < 0.02


def test_the_scale_of_an_outlying_channel_moves_into_the_weights():
    seen, weights = SEEN.copy(), WEIGHTS.copy()
    seen[:, 5], weights[5] = seen[:, 5] * 60, weights[5] / 60
    got, _ = narrowed(matmul(given_as(seen[:12]), constant(weights)), seen, "int8", ZEN)
    assert error(got, seen[:12] @ weights) < 0.03


@pytest.mark.parametrize(
    ("option", "target"), [("int8", ZEN), ("int8", layers.NEON), ("int16", AVX2)]
)
def test_inputs_beyond_the_calibrated_range_saturate(option, target):
    sizes = np.array([1e2, 1e4, 1e12, np.inf], np.float32)
    x = np.concatenate([sizes, -sizes])[:, None].repeat(64, 1)
    got, _ = narrowed(matmul(given_as(x), constant(abs(WEIGHTS))), SEEN, option, target)
    assert (got[:4] == got[0]).all() and (got[4:] == got[4]).all()
    assert (got[4] < (SEEN @ abs(WEIGHTS)).min(0)).all() and (
        got[0] > (SEEN @ abs(WEIGHTS)).max(0)
    ).all()


EFFECTS = st.builds(Effect, st.floats(0.1, 9), st.floats(0.001, 1))
OPTIONS = st.dictionaries(st.sampled_from(["bf16", "int8"]), EFFECTS)


@settings(derandomize=True, max_examples=200)
@given(st.dictionaries(st.sampled_from("abcdef"), OPTIONS), st.floats(0, 2))
def test_a_plan_fits_its_allowance_and_leaves_out_no_layer_that_would(effects, allowance):
    plan = plan_within(effects, allowance)
    left = allowance**2 - sum(effects[site][option].harm for site, option in plan.items())
    assert left > -1e-9
    others = (x for site, own in effects.items() if site not in plan for x in own.values())
    assert all(each.harm > left - 1e-9 for each in others)
