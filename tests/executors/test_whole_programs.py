"""Compiling whole programs, and calling them."""

import ml_dtypes
import numpy as np
import pytest

from executors.outcome import Status
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tests.support.children import descendants, until
from tests.support.faults import ENDLESS, FLAGS, SQUARE, ramp, square, task_of

MANY_TYPES = """
func.func @forward(%a: tensor<3xbf16>, %b: tensor<3xi1>, %c: tensor<2x4xi4>, %d: tensor<?x2xf32>,
                   %e: tensor<i8>, %n: i32, %s: f32)
    -> (tensor<3xbf16>, tensor<3xi1>, tensor<2x4xi8>, tensor<2x4xi4>, tensor<?x2xf32>, tensor<i8>,
        i32, f32) {
  %twice = arith.addf %a, %a : tensor<3xbf16>
  %true = arith.constant dense<true> : tensor<3xi1>
  %not = arith.xori %b, %true : tensor<3xi1>
  %wide = arith.extsi %c : tensor<2x4xi4> to tensor<2x4xi8>
  %m = arith.addi %n, %n : i32
  %t = arith.addf %s, %s : f32
  return %twice, %not, %wide, %c, %d, %e, %m, %t : tensor<3xbf16>, tensor<3xi1>, tensor<2x4xi8>,
      tensor<2x4xi4>, tensor<?x2xf32>, tensor<i8>, i32, f32
}"""


def built(executor, program, *flags, spec=None):
    return executor.compile(program.encode(), [*FLAGS, *flags], spec, 60).result()


def test_a_phase_comes_out_as_bytecode_that_compiles_on(local):
    phase = built(local, SQUARE, "--compile-to=flow")
    assert phase.output.startswith(b"ML\xefR")
    build = local.compile(phase.output, [*FLAGS, "--compile-from=flow"], None, 60).result()
    assert build.seconds > 0
    (result,) = local.run(build.output, "main", [ramp()], 60).result().outputs
    np.testing.assert_array_equal(result, ramp() ** 2)


@pytest.mark.parametrize(
    ("program", "flags", "words"),
    [("\nnot.an.op", [], "line 2: "), (SQUARE, ["--no-such-flag"], "--no-such-flag")],
)
def test_a_failed_build_has_a_reason_and_diagnostics(local, program, flags, words):
    build = built(local, program, *flags)
    assert build.status is Status.COMPILE_ERROR
    assert words in build.reason
    assert build.diagnostics


def test_every_kind_of_value_goes_in_and_comes_out(threaded):
    halves = np.array([1, -2.5, 3], ml_dtypes.bfloat16)
    bits = np.array([True, False, True])
    nibbles = np.array([[-8, 7, 0, -1], [1, 2, -3, 4]], np.int8)
    empty, lone = np.zeros((0, 2), np.float32), np.array(-5, np.int8)
    inputs = [halves, bits, nibbles, empty, lone, -21, 1.25]
    run = threaded.run(built(threaded, MANY_TYPES).output, "forward", inputs, 60).result()
    assert run.status is Status.OK, run.reason
    expected = [halves + halves, ~bits, nibbles, nibbles, empty, lone, -42, 2.5]
    for actual, wanted in zip(run.outputs, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_a_compiler_that_is_killed_from_outside_gets_another_try(local):
    build = local.compile(SQUARE.encode(), [*FLAGS, "--mlir-timing"], None, 60)
    until(lambda: descendants("--mlir-timing")).pop().kill()
    assert build.result().status is Status.OK


def test_a_call_that_cannot_be_made_says_why(local):
    module = built(local, SQUARE).output
    for arguments, words in [
        ((b"not a module at all, but long enough", "main", []), "does not load"),
        ((module, "other", []), "no function @other"),
        ((module, "main", [ramp()[:5]]), "shape"),
    ]:
        run = local.run(*arguments, 60).result()
        assert run.status is Status.RUN_ERROR
        assert words in run.reason


@pytest.mark.parametrize(
    ("config", "seconds", "status"),
    [(ENDLESS, 0.3, Status.RUN_TIMEOUT), (square(step=1 << 34), 60, Status.RUN_ERROR)],
)
def test_a_program_that_hangs_or_crashes_is_a_value(local, config, seconds, status):
    task = task_of()
    build = built(local, SQUARE, spec=build_spec([Assignment(task.site, task.problem, config)]))
    assert local.run(build.output, "main", [ramp()], seconds).result().status is status
