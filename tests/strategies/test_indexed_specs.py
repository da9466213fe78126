"""A spec hides its scripts from IREE until one is needed."""

import subprocess

import numpy as np
import pytest

from executors.toolchain import compiler_path
from search_spaces.registry import spaces_for
from strategies.registry import register_strategy
from strategies.spec.indexing import scripts_of
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec, needs_one_thread, open_spec
from tests.support.lowering import assignments, build, kernel, marks, run, scale
from tuner.targets import resolve_target, target_flags

register_strategy("indexed", lambda script, problem, knobs: None)

PAD = """func.func @main(%x: tensor<4x8xf32>) -> tensor<6x10xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[1, 1] high[1, 1] {
    ^bb0(%i: index, %j: index):
      tensor.yield %zero : f32
  } : tensor<4x8xf32> to tensor<6x10xf32>
  return %padded : tensor<6x10xf32>
}"""


def marking(*programs):
    return [each for program in programs for each in assignments(program, strategy="indexed")]


def signatures(chosen):
    return [each.problem.dispatch.signature for each in chosen]


SCALES = [scale(2.0), scale(3.0), scale(2.0, "?"), scale(2.0, "65"), scale(5.0, "7")]


def test_each_script_reaches_its_own_dispatch_among_twins_of_the_same_types():
    indexed = [*SCALES, PAD, kernel("unpack_slice_add")]
    strangers = [scale(4.0), scale(2.0, "66")]
    programs = (text.replace("@main", f"@main{n}") for n, text in enumerate([*indexed, *strangers]))
    chosen = marking(*indexed)
    assert build_spec(chosen).count("transform.named_sequence @") == 1
    assert marks("\n".join(programs), chosen) == [*signatures(chosen), None, None]


def test_a_indexed_script_of_each_strategy_computes_the_right_result():
    (plain,) = assignments(scale(3.0))
    others = marking(*SCALES[2:], PAD)
    for space in spaces_for(plain.problem):
        own = Assignment(plain.site, plain.problem, space.seeds()[0])
        binary = build(scale(3.0), spec=build_spec([own, *others]))
        assert marks(scale(3.0), [own, *others]) == signatures([own])
        x = np.arange(64, dtype=np.float32)
        np.testing.assert_array_equal(run(binary, x)[0], 3 * x)


def test_a_indexed_spec_names_its_configs_and_can_be_read():
    chosen = marking(*SCALES)
    spec = build_spec(chosen)
    assert spec.count("// indexed\n") == len(chosen)
    assert all(f'"{each}"' in scripts_of(spec) for each in signatures(chosen))
    assert scripts_of(spec[: len(spec) // 2]) == spec[: len(spec) // 2]


@pytest.mark.parametrize("count", [1, len(SCALES)])
def test_the_compiler_has_no_warning_about_a_spec(count, tmp_path):
    (tmp_path / "spec.mlir").write_text(build_spec(marking(*SCALES[:count])))
    flags = [*target_flags(resolve_target("host", 1)), "--iree-codegen-tuning-spec-path=spec.mlir"]
    command = [compiler_path(), "-", *flags, "-o=out.vmfb"]
    done = subprocess.run(command, input=SCALES[0], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("count", [0, 1, len(SCALES)])
def test_a_spec_is_one_sequence_so_that_the_compiler_may_use_threads(count):
    chosen = marking(*SCALES[:count])
    assert not needs_one_thread(build_spec(chosen))
    assert needs_one_thread(open_spec(chosen)) == bool(count)
