from dataclasses import replace
from functools import cache
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.graph import Attention
from search_spaces.pipeline import cheap_configs, pipeline_space
from search_spaces.pipeline.plan import plan_of
from search_spaces.registry import spaces_for
from tests.support.lowering import AVX2, assignments, kernel

PROGRAMS = [
    ("matmul_f32_127x251x509",),
    ("attention_wide_head",),
    ("conv_nchw_bias",),
    ("softmax_rows",),
    ("expert_gather_matmul_dynamic_f16",),
    ("unpack_slice_add",),
    ("bert_matmul_requantize_i8", "--iree-opt-data-tiling"),
]
TARGETS = [
    AVX2,
    replace(AVX2, features=("avx2", "avx512f"), vector_bytes=64),
    replace(AVX2, triple="aarch64", features=("neon",), vector_bytes=16),
    replace(AVX2, triple="riscv64", features=(), vector_bytes=0),
]
quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@cache
def known_problems():
    return [each.problem for name, *flags in PROGRAMS for each in assignments(kernel(name), *flags)]


@st.composite
def cases(draw):
    """Draws a problem, its space, and a wish that may leave knobs out or make no sense."""
    problems = known_problems()
    problem = problems[draw(st.integers(0, len(problems) - 1))]
    problem = replace(
        problem,
        target=draw(st.sampled_from(TARGETS)),
        strict_fp=draw(st.booleans()),
        scalars=tuple(draw(st.integers(1, 300)) for _ in problem.scalars),
    )
    space = pipeline_space(problem)
    nonsense = st.integers(-1, 1000) | st.just("unheard of")
    knobs = {name: st.sampled_from(values) | nonsense for name, values in space.knobs.items()}
    return problem, space, draw(st.fixed_dictionaries({}, optional=knobs))


@quick
@given(cases())
def test_settling_is_idempotent_and_stays_within_the_knobs(case):
    problem, space, wish = case
    for config in (space.settle(wish), *space.seeds(), *cheap_configs(problem)):
        assert space.settle(config.knobs) == config
        assert all(value in space.knobs[name] for name, value in config.knobs.items())


@quick
@given(cases())
def test_levels_nest(case):
    problem, space, wish = case
    levels = plan_of(problem.dispatch, space.settle(wish).knobs).root
    for sizes in zip(*levels.values(), strict=True):
        cuts = [size for size in sizes if size]
        assert all(outer % inner == 0 for outer, inner in pairwise(cuts))


@quick
@given(cases())
def test_the_head_of_attention_is_whole_and_strict_sums_go_one_by_one(case):
    problem, space, wish = case
    config = space.settle(wish)
    if isinstance(root := problem.dispatch.root, Attention):
        head = root.query.subscripts[-1].weights.index(1)
        assert all(
            sizes[head] == 0 for sizes in plan_of(problem.dispatch, config.knobs).root.values()
        )
    if problem.strict_fp and problem.dispatch.bindings[-1].element.startswith("f"):
        assert config.knobs.get("vector_depth", 1) == 1


def test_a_tile_need_not_divide_or_be_a_power_of_two():
    config = pipeline_space(known_problems()[0]).settle({"vector_rows": 6, "vector_columns": 16})
    assert (config.knobs["vector_rows"], config.knobs["vector_columns"]) == (6, 16)


def test_the_space_is_registered():
    assert "pipeline" in [space.strategy for space in spaces_for(known_problems()[0])]
