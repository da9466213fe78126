from dataclasses import replace

import numpy as np
import pytest
from iree.compiler.dialects import transform

from search_spaces.space import Config
from strategies.registry import register_strategy
from strategies.spec.writer import build_spec
from tests.support.lowering import assignments, build, kernel, mapped, marks, run, scale

register_strategy("mark", lambda script, problem, knobs: None)
register_strategy(
    "fail", lambda script, problem, knobs: transform.MatchOperationEmptyOp(script.function)
)


def marking(program, *flags):
    return assignments(program, *flags, strategy="mark")


def signatures(program, *flags):
    return [each.problem.dispatch.signature for each in marking(program, *flags)]


def combine(first, second):
    """Uses two scalars that arrive at run time."""
    body = f"%s = arith.mulf %in, {first} : f32\n %r = arith.subf %s, {second} : f32"
    return mapped(f"%c = arith.constant 2.0 : f32\n {body}", arguments=", %a: f32, %b: f32")


def lookup(table):
    return mapped(f"""%table = arith.constant dense<{table}> : tensor<2xf32>
      %bit = arith.fptoui %in : f32 to i1
      %i = arith.index_castui %bit : i1 to index
      %r = tensor.extract %table[%i] : tensor<2xf32>""")


def extremes(returned):
    """Finds a vector's least and greatest element in one op."""
    types = ", ".join("tensor<f32>" for _ in returned)
    return f"""func.func @main(%x: tensor<64xf32>) -> ({types}) {{
      %zero = arith.constant dense<0.0> : tensor<f32>
      %y:2 = linalg.generic {{
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>],
          iterator_types = ["reduction"]}}
          ins(%x : tensor<64xf32>) outs(%zero, %zero : tensor<f32>, tensor<f32>) {{
        ^bb0(%in: f32, %low: f32, %high: f32):
          %mean = arith.addf %low, %high : f32
          %shifted = arith.subf %in, %mean : f32
          %lower = arith.minimumf %shifted, %low : f32
          %higher = arith.maximumf %shifted, %high : f32
          linalg.yield %lower, %higher : f32, f32
      }} -> (tensor<f32>, tensor<f32>)
      return {", ".join(f"%y#{each}" for each in returned)} : {types}
    }}"""


def together(*programs):
    return "\n".join(each.replace("@main", f"@main{i}") for i, each in enumerate(programs))


@pytest.mark.parametrize(
    "twins",
    [
        [scale(2.0), scale(3.0), scale(2.0, "?"), scale(2.0, "65")],
        [combine("%a", "%b"), combine("%a", "%a"), combine("%a", "%c"), combine("%c", "%b")],
        [lookup([1.0, 2.0]), lookup([1.0, 3.0])],
        [extremes([0]), extremes([1]), extremes([0, 1])],
    ],
    ids=["constants_and_shapes", "scalars", "tables", "results"],
)
def test_a_spec_hits_its_dispatch_in_another_program_and_no_near_twin(twins):
    program = together(*twins)
    everyone = signatures(program)
    assert len(set(everyone)) == len(twins)
    for twin, signature in zip(twins, everyone, strict=True):
        expected = [each if each == signature else None for each in everyone]
        assert marks(program, marking(twin)) == expected


def test_a_plain_matmul_leaves_fused_ones_alone():
    program = kernel("same_shape_different_epilogues")
    plain = marking(program)[0]
    assert marks(program, [plain]) == [plain.problem.dispatch.signature, None, None]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("attention_f16", ()),
        ("softmax_rows", ()),
        ("embedding_gather_f16", ()),
        ("matmul_transposed_dynamic_f32_f16", ("--iree-opt-data-tiling",)),
        ("unpack_slice_add", ()),
    ],
)
def test_each_dispatch_of_a_kernel_is_hit(name, flags):
    program = kernel(name)
    assert marks(program, marking(program, *flags), *flags) == signatures(program, *flags)


def test_a_copy_is_hit_at_any_buffer_offset():
    """Results share one allocation, so the second starts at an offset, as does its source."""
    pad = """%padded = tensor.pad {} low[1, 1] high[1, 1] {{
      ^bb0(%i: index, %j: index):
        tensor.yield %zero : f32
    }} : tensor<4x8xf32> to tensor<6x10xf32>"""
    alone = f"""func.func @main(%x: tensor<4x8xf32>) -> tensor<6x10xf32> {{
      %zero = arith.constant 0.0 : f32
      {pad.format("%x")}
      return %padded : tensor<6x10xf32>
    }}"""
    shifted = f"""func.func @main(%x: tensor<4x8xf32>, %y: tensor<99xf32>)
        -> (tensor<99xf32>, tensor<4x8xf32>, tensor<6x10xf32>) {{
      %zero = arith.constant 0.0 : f32
      %first = arith.mulf %y, %y : tensor<99xf32>
      %second = arith.addf %x, %x : tensor<4x8xf32>
      {pad.format("%second")}
      return %first, %second, %padded : tensor<99xf32>, tensor<4x8xf32>, tensor<6x10xf32>
    }}"""
    (copy,) = marking(alone)
    assert marking(shifted)[-1].site.function != copy.site.function
    assert b"offset: ?" in build(shifted, "--compile-to=executable-configurations")
    assert marks(shifted, [copy]) == [None, None, copy.problem.dispatch.signature]
    assert marks(alone, marking(shifted)) == [copy.problem.dispatch.signature]


def test_a_near_miss_compiles_to_the_same_code():
    program = combine("%a", "%b")
    twin = program.replace("arith.mulf", "arith.divf")
    assert build(program, spec=build_spec(marking(twin))) == build(program)
    assert build(program, spec=build_spec([])) == build(program)


def test_a_match_leaves_captured_scalars_in_place():
    program = combine("%a", "%b").replace("%a: f32, %b: f32", "%t: tensor<f32>, %u: tensor<f32>")
    program = program.replace(
        "%c0 =",
        "%a = tensor.extract %t[] : tensor<f32>\n %b = tensor.extract %u[] : tensor<f32>\n %c0 =",
    )
    x, a, b = np.arange(64, dtype=np.float32), np.array(3, np.float32), np.array(5, np.float32)
    assert marks(program, marking(program)) == signatures(program)
    (y,) = run(build(program, spec=build_spec(marking(program))), x, a, b)
    np.testing.assert_array_equal(y, x * a - b)


def test_a_failed_script_leaves_no_marker():
    assert marks(scale(2.0), assignments(scale(2.0), strategy="fail")) == [None]


def test_default_configs_add_nothing():
    assert build_spec(assignments(scale(2.0))) == build_spec([])


def test_names_and_notes_stay_comments():
    (plain,) = marking(scale(2.0))
    name = 'a"\r}\nmodule {'
    odd = replace(plain, site=replace(plain.site, name=name), config=Config("mark", {"x": 1}))
    odd = replace(odd, note="twice as fast\n} as before")
    assert "// mark x=1\n  // twice as fast\n  // } as before\n" in build_spec([odd])
    assert marks(scale(2.0), [odd]) == signatures(scale(2.0))
