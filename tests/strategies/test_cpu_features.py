"""Dot instructions are used wherever a CPU has them, at no width that it lacks."""

from dataclasses import replace

import numpy as np
import pytest

from search_spaces.registry import spaces_for
from strategies.spec.writer import build_spec
from tests.support.emulated import matmul
from tests.support.lowering import assignments, build, run
from tuner.targets import resolve_target
from tuner.targets.flags import probe

PRODUCT = matmul("i8", "i32", 6, 32, 16)


@pytest.mark.parametrize(
    ("triple", "features", "implied"),
    [
        ("x86_64", "+avx2,+fma", "sse2"),
        ("x86_64", "+avx512f", "avx2"),
        ("aarch64", "+v8.4a", "dotprod"),
    ],
)
def test_a_feature_brings_those_that_it_implies(triple, features, implied):
    prefix = "--iree-llvmcpu-target"
    target = probe(f"{prefix}-triple={triple}", f"{prefix}-cpu-features={features}")
    [chosen] = assignments(PRODUCT)
    assert target.has(implied) and not target.has("avx512bw")
    assert spaces_for(replace(chosen.problem, target=target))[0].seeds()[0].knobs["dot"] != "none"


def test_a_cpu_with_wide_floats_and_narrow_integers_gets_a_right_kernel():
    flag = "--iree-llvmcpu-target-cpu=sandybridge"
    [chosen] = assignments(PRODUCT, flag)
    problem = replace(chosen.problem, target=resolve_target("host", 1, [flag]))
    config = spaces_for(problem)[0].settle({"dot": "pmaddwd", "lanes": 8})
    spec = build_spec([replace(chosen, problem=problem, config=config)])
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((6, 16), (16, 32)))
    [found] = run(build(PRODUCT, flag, spec=spec), a, b, np.zeros((6, 32), np.int32))
    assert "sse2.pmadd.wd" in spec
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)
