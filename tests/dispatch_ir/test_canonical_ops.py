"""Stand-ins for ops that are known only by shape, and configs that are carried over to them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.families.canonical import canonical_op
from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import LINALG_EXT, SIZE_NAMES, Family, Summary
from dispatch_ir.problem import Problem
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config
from search_spaces.transfer import adapt
from tests.support.records import TARGET
from tests.support.tasks import tasks_of
from tuner.frontend.plain_ops import plain_program

FAMILIES = [each for each in Family if each not in (Family.OTHER, Family.CUSTOM, *LINALG_EXT)]
WISHES = [
    Config("contraction", {"vectors": 4, "rows": 14, "depth_block": 512, "vector_loop": "d3"}),
    Config("loops", {"lanes": 64, "rows": 8, "reduce": "along"}),
    Config("attention", {"vectors": 6, "key_block": 512}),
    Config("pipeline", {"vector_columns": 64, "vector_rows": 8, "workgroup_rows": 6, "peel": True}),
]


def problem_of(family, sizes, *elements):
    return Problem(canonical_op(Summary(family, tuple(sizes), elements)), (), TARGET)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sketch_is_read_back_as_what_it_stands_for(family):
    sizes = (6, 35, 20, 24, 40, 3, 5)[: len(SIZE_NAMES[family])]
    problem = problem_of(family, sizes, "f32")
    summary = summarize(problem)
    assert (summary.family, summary.sizes, summary.element) == (family, sizes, "f32")
    assert len(spaces_for(problem)) > 1


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(FAMILIES),
    st.lists(st.sampled_from([1, 2, 3, 17, 64, 509, 4096, 10**9]), min_size=7, max_size=7),
    st.lists(
        st.sampled_from(["f32", "bf16", "f64", "i8", "i4", "i1", "i32"]), min_size=1, max_size=4
    ),
    st.sampled_from(WISHES),
)
def test_any_shape_gets_a_settled_config(family, sizes, elements, wish):
    spaces = spaces_for(problem_of(family, sizes[: len(SIZE_NAMES[family])], *elements))
    config = adapt(wish, spaces)
    assert adapt(config, spaces) == config
    assert (config == DEFAULT) == (not spaces)


@pytest.mark.parametrize(
    "op",
    [
        Summary(Family.MATMUL, (5, 70, 33), ("i8",)),
        Summary(Family.MATMUL, (40, 1, 33), ("f32",)),
        Summary(Family.BATCH_MATMUL, (3, 14, 40, 16), ("f32",)),
        Summary(Family.CONV, (1, 9, 14, 16, 40, 3, 3), ("f32",)),
        Summary(Family.DEPTHWISE, (2, 9, 14, 24, 3, 3), ("i8",)),
    ],
    ids=lambda op: op.description,
)
def test_a_sketch_settles_as_the_dispatch_that_iree_forms(op, tmp_path):
    (tmp_path / "op.mlir").write_text(plain_program(op))
    (task,) = tasks_of(tmp_path / "op.mlir")
    real, drawn = (
        spaces_for(task.problem),
        spaces_for(Problem(canonical_op(op), (), task.problem.target)),
    )
    assert [adapt(each, drawn) for each in WISHES] == [adapt(each, real) for each in WISHES]
