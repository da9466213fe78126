import subprocess
from dataclasses import replace

import numpy as np
import pytest

from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.racing import Comparison, compare
from executors.toolchain import compiler_path
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tests.support.emulated import (
    EMULATED,
    QUANTIZED_DEPTHWISE,
    TRUNCATION,
    matmul,
    needs_emulator,
)
from tests.support.tasks import tasks_of
from tuner.targets import resolve_target, target_flags

pytestmark = [pytest.mark.slow, needs_emulator]

WIDEST_GATHER = """
func.func @main(%x: tensor<4xf32>, %i: tensor<i64>) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %y = linalg.map ins(%i : tensor<i64>) outs(%empty : tensor<f32>) (%at: i64, %unused: f32) {
    %index = arith.index_cast %at : i64 to index
    %found = tensor.extract %x[%index] : tensor<4xf32>
    linalg.yield %found : f32
  }
  return %y : tensor<f32>
}
"""


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(target=resolve_target("rv64v")) as made:
        yield made


def last_task(folder, text, target_name):
    (folder / "program.mlir").write_text(text)
    return tasks_of(folder / "program.mlir", target_name=target_name)[-1]


def build(executor, text, *flags):
    flags = target_flags(resolve_target("rv64v"), flags)
    built = executor.compile(text.encode(), flags, None, 120).result()
    assert built.status is Status.OK, built.reason
    return built.output


@pytest.mark.parametrize("name", EMULATED)
def test_a_generated_kernel_is_right_and_counted(name, executor, tmp_path):
    task = last_task(tmp_path, QUANTIZED_DEPTHWISE, name)
    outcome = executor.try_config(task, spaces_for(task.problem)[0].seeds()[0], Limits(60)).result()
    assert outcome.status is Status.OK, outcome.reason
    assert outcome.cost == int(outcome.cost) > 100 and outcome.noise == 0


def test_int8_reaches_sdot_and_a_race_repeats_the_count(executor, tmp_path):
    task = last_task(tmp_path, matmul("i8", "i32"), "aarch64-dotprod")
    config = spaces_for(task.problem)[0].seeds()[0]
    outcome = executor.try_config(task, config, Limits(60)).result()
    first, second = executor.race_configs(task, [config, config], 0.0, Limits(60))
    assert first.cost == second.cost == outcome.cost
    assert compare(first, second) is Comparison.TIE
    assert compare(first, replace(second, cost=second.cost + 1)) is Comparison.FASTER

    (tmp_path / "spec.mlir").write_text(build_spec([Assignment(task.site, task.problem, config)]))
    spec = "--iree-codegen-tuning-spec-path=spec.mlir"
    dump = "--iree-hal-dump-executable-intermediates-to=."
    command = [compiler_path(), "program.mlir", *task.flags, spec, dump, "-o=out.vmfb"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "sdot" in next(tmp_path.glob("*.s")).read_text()


def test_code_that_computes_something_else_is_wrong(executor, tmp_path):
    task = last_task(tmp_path, TRUNCATION, "rv64")
    other = last_task(
        tmp_path,
        TRUNCATION.replace("fptosi", "bitcast").replace(
            "return %y", "%z = arith.muli %y, %y : tensor<64xi32>\n return %z"
        ),
        "rv64",
    )
    substituted = replace(task, module=other.module)
    assert (
        executor.try_config(substituted, DEFAULT, Limits(60)).result().status is Status.WRONG_RESULT
    )


@pytest.mark.parametrize("flags", [[], ["--iree-opt-data-tiling"]])
def test_a_whole_program_runs_at_any_size(flags, executor):
    module = build(executor, matmul("i32", "i32", "?", 8, 4), *flags)
    counts = []
    for rows in (3, 150):
        random = np.random.default_rng(rows)
        a, b, c = (
            random.integers(-9, 9, each, np.int32) for each in ((rows, 4), (4, 8), (rows, 8))
        )
        run = executor.run(module, "main", [a, b, c], 60).result()
        assert run.status is Status.OK, run.reason
        np.testing.assert_array_equal(run.outputs[0], a @ b + c)
        counts += [each.cost for each in executor.race([module], "main", [a, b, c], 0.0)]
    assert counts[0] < counts[1]


def test_a_vector_conversion_that_rounds_towards_zero_runs(executor):
    values = np.linspace(-9.9, 9.9, 64, dtype=np.float32)
    run = executor.run(build(executor, TRUNCATION), "main", [values], 60).result()
    assert run.status is Status.OK, run.reason
    np.testing.assert_array_equal(run.outputs[0], values.astype(np.int32))


def test_a_crash_in_the_emulator_is_a_run_error(executor):
    inputs = [np.zeros(4, np.float32), np.array(1 << 28, np.int64)]
    run = executor.run(build(executor, WIDEST_GATHER), "main", inputs, 60).result()
    assert run.status is Status.RUN_ERROR
    assert "the emulator crashed" in run.reason
