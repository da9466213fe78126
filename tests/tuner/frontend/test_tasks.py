from unittest.mock import Mock

import numpy as np
import pytest

from executors.base import Limits
from executors.outcome import Status
from executors.runtime.harness import inputs_of
from search_spaces.space import DEFAULT
from tests.support.tasks import KERNELS
from tuner.errors import InputError, TunerError
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks
from tuner.tracing.trace import trace

EXPERTS = KERNELS / "expert_gather_matmul_dynamic.mlir"
POWERS = """
func.func @main(%x: tensor<8x8xf32>, %bias: f32, %stop: tensor<i1>) -> tensor<8x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %empty = tensor.empty() : tensor<8x8xf32>
  %init = linalg.fill ins(%bias : f32) outs(%empty : tensor<8x8xf32>) -> tensor<8x8xf32>
  %power = scf.for %i = %c0 to %c5 step %c1 iter_args(%y = %x) -> tensor<8x8xf32> {
    %z = linalg.matmul ins(%y, %x : tensor<8x8xf32>, tensor<8x8xf32>)
        outs(%init : tensor<8x8xf32>) -> tensor<8x8xf32>
    scf.yield %z : tensor<8x8xf32>
  }
  %stops = tensor.extract %stop[] : tensor<i1>
  %result = scf.if %stops -> tensor<8x8xf32> {
    scf.yield %power : tensor<8x8xf32>
  } else {
    %square = arith.mulf %power, %power : tensor<8x8xf32>
    scf.yield %square : tensor<8x8xf32>
  }
  return %result : tensor<8x8xf32>
}
"""
WEIGHTS = np.arange(256, dtype=np.float32).reshape(16, 16) / 64
LAYERS = f"""
func.func @main(%x: tensor<4x16xf32>) -> tensor<4x16xf32> {{
  %weights = arith.constant dense<{WEIGHTS.tolist()}> : tensor<16x16xf32>
  %zero = arith.constant dense<0.0> : tensor<4x16xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<4x16xf32>, tensor<16x16xf32>)
      outs(%zero : tensor<4x16xf32>) -> tensor<4x16xf32>
  %z = linalg.matmul ins(%y, %weights : tensor<4x16xf32>, tensor<16x16xf32>)
      outs(%x : tensor<4x16xf32>) -> tensor<4x16xf32>
  return %z : tensor<4x16xf32>
}}
"""
INSERT = """
func.func @main(%part: tensor<?x8xf32>, %whole: tensor<?x16xf32>, %at: index) -> tensor<?x16xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %part, %c0 : tensor<?x8xf32>
  %result = tensor.insert_slice %part into %whole[%at, 3][%rows, 8][1, 1]
      : tensor<?x8xf32> into tensor<?x16xf32>
  return %result : tensor<?x16xf32>
}
"""
NORMALIZE = """
func.func @main(%x: tensor<256xf32>, %variance: tensor<256xf32>) -> tensor<256xf32> {
  %scale = math.rsqrt %variance : tensor<256xf32>
  %y = arith.mulf %x, %scale : tensor<256xf32>
  return %y : tensor<256xf32>
}
"""
WIDEN = """
func.func @main(%x: tensor<4x16xi4>) -> tensor<4x16xi32> {
  %y = arith.extsi %x : tensor<4x16xi4> to tensor<4x16xi32>
  return %y : tensor<4x16xi32>
}
"""
SCATTER = """
func.func @main(%rows: tensor<4x8xf32>, %at: tensor<4x1xi32>, %table: tensor<16x8xf32>)
    -> tensor<16x8xf32> {
  %result = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%rows, %at : tensor<4x8xf32>, tensor<4x1xi32>) outs(%table : tensor<16x8xf32>) {
  ^bb0(%new: f32, %old: f32):
    iree_linalg_ext.yield %new : f32
  } -> tensor<16x8xf32>
  return %result : tensor<16x8xf32>
}
"""


@pytest.fixture
def workloads_of(listing_of, target, executor):
    def workloads_of(*arguments):
        listing = listing_of(*arguments)
        return prepare_tasks(listing, choose_arguments(listing), target, executor)

    return workloads_of


@pytest.mark.parametrize(
    ("source", "inputs", "flags"),
    [
        (KERNELS / "softmax_with_argmax_dynamic.mlir", ["2x9x40xf32"], []),
        (LAYERS, [], ["--iree-opt-data-tiling"]),
        (WIDEN, [], []),
        (INSERT, ["5x8xf32", "9x16xf32", "2"], []),
        (POWERS, ["8x8xf32", "0.5", "i1=0"], []),
        (LAYERS, [], []),
    ],
    ids=["dynamic", "encoded", "packed", "copy", "scalar", "in place"],
)
def test_isolated_dispatches_compute_what_they_did(workloads_of, executor, source, inputs, flags):
    workloads = workloads_of(source, inputs, flags)
    assert workloads
    for workload in workloads:
        assert workload.task.problem.dispatch.signature == workload.entry.dispatch.signature
        outcome = executor.try_config(workload.task, DEFAULT, Limits(60)).result()
        assert outcome.status is Status.OK, outcome.reason


def test_a_dispatch_is_given_the_real_weights_and_activations(listing_of, target, executor):
    listing = listing_of(LAYERS)
    arguments = choose_arguments(listing)
    _, second = prepare_tasks(listing, arguments, target, executor)
    activations, weights, accumulator = second.task.samples[0].arrays
    np.testing.assert_array_equal(weights, WEIGHTS)
    np.testing.assert_array_equal(accumulator, arguments[0].values[0])
    np.testing.assert_allclose(activations, arguments[0].values[0] @ WEIGHTS, atol=1e-4)


def test_calls_follow_loops_and_branches(workloads_of):
    matmul, square = workloads_of(POWERS, ["8x8xf32", "0.5", "i1=1"])
    assert (matmul.calls, matmul.task.problem.scalars) == (5, (0.5,))
    assert square.calls == 0 and square.task  # Other data takes its branch.


def test_a_dynamic_dispatch_has_samples_at_other_sizes(workloads_of):
    gather, _ = workloads_of(EXPERTS, ["32x16xf32", "8x32x32xf32", "2x16xi32"])
    shapes = [sample.arrays[0].shape for sample in gather.task.samples]
    assert shapes[:2] == [(8, 32, 32), (1, 1, 1)]
    assert all(size % 2 for shape in shapes[1:] for size in shape)
    assert shapes[-1][1] > 32
    for sample in gather.task.samples:
        experts, choices, _ = sample.arrays
        assert 0 <= choices.min() <= choices.max() < len(experts)


def test_indices_span_their_range_and_no_more(listing_of):
    choices = choose_arguments(listing_of(EXPERTS, ["4x64xf32", "8x4x4xf32", "2x64xi32"]))[
        0
    ].values[2]
    assert set(choices.flat) == set(range(8))


@pytest.mark.parametrize(
    "inputs", [["32x4xf32", "8x32x32xf32", "2x4xi32=8"], ["32x4xf32", "8x32x20xf32", "2x4xi32"]]
)
def test_inputs_that_reach_outside_a_tensor_are_refused(listing_of, inputs):
    with pytest.raises(InputError, match="sizes and indices in --input"):
        choose_arguments(listing_of(EXPERTS, inputs))


def test_the_traces_do_not_grow_with_the_inputs(listing_of, monkeypatch):
    kind, count = "tensor<64xf32>", 100
    parameters = ", ".join(f"%x{n}: {kind}" for n in range(count))
    body = f"%y = math.log %x0 : {kind}\n return %y : {kind}"
    listing = listing_of(f"func.func @main({parameters}) -> {kind} {{ {body} }}")
    monkeypatch.setattr("tuner.tracing.arguments.trace", counted := Mock(wraps=trace))
    first, *_, last = choose_arguments(listing)[0].values
    assert first.min() > 0 > last.min() and counted.call_count < count / 4


def test_only_the_input_that_spoils_the_output_is_changed(listing_of):
    x, variance = choose_arguments(listing_of(NORMALIZE))[0].values
    assert x.min() < 0 < variance.min()


def test_a_bias_does_not_saturate_the_output(listing_of):
    image, _, bias = choose_arguments(listing_of(KERNELS / "depthwise_i8_requantize.mlir"))[
        0
    ].values
    assert (image.min(), image.max()) == (-128, 127)
    assert 100 < abs(bias).max() < 1 << 16


def test_data_depends_on_the_seed_alone(listing_of):
    a, b, c = (
        choose_arguments(listing_of(NORMALIZE, seed=seed))[0].values[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_a_scatter_gets_safe_indices(listing_of, target, executor):
    listing = listing_of(SCATTER)
    arguments = choose_arguments(listing)
    assert 0 <= arguments[0].values[1].min() <= arguments[0].values[1].max() < 16
    (scatter,) = prepare_tasks(listing, arguments, target, executor)
    assert scatter.task.problem.dispatch.linalg_ext()[0].kind == "scatter"


def test_tracing_ends_at_its_timeout(listing_of):
    endless = POWERS.replace("constant 5 :", "constant 5000000000 :")
    with pytest.raises(TunerError, match="took too long"):
        choose_arguments(listing_of(endless), timeout=0.3)


def test_constants_are_known_as_weights_and_timed_on_copies(listing_of, target, executor):
    listing = listing_of(LAYERS)
    workloads = prepare_tasks(listing, choose_arguments(listing), target, executor)
    for task in (each.task for each in workloads):
        sample = task.samples[0]
        (position,) = sample.weights.positions
        np.testing.assert_array_equal(inputs_of(sample)[position], WEIGHTS)
        assert sample.weights.model_bytes == 2 * WEIGHTS.nbytes
        assert executor.race_configs(task, [DEFAULT], 0.05, Limits())[0].cost


def test_a_task_that_is_known_is_not_made_again(listing_of, target, executor):
    listing = listing_of(LAYERS)
    arguments = choose_arguments(listing)
    first, _ = prepare_tasks(listing, arguments, target, executor)
    known = {first.entry.dispatch.signature: first.task}
    again, other = prepare_tasks(listing, arguments, target, executor, known=known)
    assert again.task is first.task and other.task
