"""Any settled config of a kernel strategy gives the right output, on any shape."""

import os
import platform
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from search_spaces.registry import spaces_for
from tests.support import drawn_programs, linalg_ext
from tests.support.tasks import tasks_of

CASES = {
    "matmul": ("contraction", drawn_programs.matmuls()),
    "convolution": ("contraction", drawn_programs.convolutions()),
    "matmul as loops": ("loops", drawn_programs.matmuls()),
    "depthwise": ("loops", drawn_programs.convolutions(depthwise=True)),
    "reduction": ("loops", drawn_programs.reductions()),
    "softmax": ("loops", drawn_programs.softmaxes()),
    "layout": ("loops", drawn_programs.layouts()),
    "attention": ("attention", drawn_programs.attentions()),
    "attention in bf16": ("attention", drawn_programs.attentions(["bf16"])),
    "scan": ("scan", linalg_ext.scans(st.just(1))),
    "scan as loops": ("loops", linalg_ext.ordered_scans()),
    "scatter": ("scatter", linalg_ext.scatters()),
    "sort": ("sort", linalg_ext.sorts()),
    "top-k": ("topk", linalg_ext.top_ks()),
    "fft": ("loops", linalg_ext.ffts()),
    "complex": ("loops", linalg_ext.complex_products()),
}
OLDER_CPUS = ["x86-64-v3", "x86-64-v2"] if platform.machine() == "x86_64" else []
CPU_FLAGS = [[], *([f"--iree-llvmcpu-target-cpu={cpu}"] for cpu in OLDER_CPUS)]


def check_drawn_configs(strategy, drawn, cpu_flags, threads, random, folder, executor, count=3):
    path = folder / "drawn.mlir"
    path.write_text(drawn.text)
    covered = False
    for task in tasks_of(path, drawn.inputs, [*drawn.flags, *cpu_flags], threads):
        for space in (each for each in spaces_for(task.problem) if each.strategy == strategy):
            covered = True
            wishes = [{k: random.choice(v) for k, v in space.knobs.items()} for _ in range(count)]
            configs = [space.settle(wish) for wish in wishes]
            futures = [executor.try_config(task, each, Limits(60)) for each in configs]
            for config, future in zip(configs, futures, strict=True):
                outcome = future.result()
                assert outcome.status in (Status.OK, Status.DUPLICATE), (config.key, outcome)
                assert space.settle(config.knobs) == config
                assert all(value in space.knobs[name] for name, value in config.knobs.items())
    assert covered


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(1) as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@seed(7)
@settings(
    max_examples=int(os.environ.get("TUNER_TEST_EXAMPLES", 3)),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_drawn_configs_are_right(case, data, executor, tmp_path):
    strategy, programs = CASES[case]
    drawn, random = data.draw(programs), Random(data.draw(st.integers()))
    cpu_flags, threads = data.draw(st.sampled_from(CPU_FLAGS)), data.draw(st.integers(1, 2))
    check_drawn_configs(strategy, drawn, cpu_flags, threads, random, tmp_path, executor)


FALLBACK = f"""
func.func @main(%a: tensor<13x20xf32>, %b: tensor<20x35xf32>, %excess: tensor<13xf32>,
                %quick: tensor<13x35xf32>) -> tensor<13x35xf32> {{
  %zeros = arith.constant dense<0.0> : tensor<13x35xf32>
  %zero = arith.constant 0.0 : f32
  %direct = linalg.matmul ins(%a, %b : tensor<13x20xf32>, tensor<20x35xf32>)
                          outs(%zeros : tensor<13x35xf32>) -> tensor<13x35xf32>
  %empty = tensor.empty() : tensor<13x35xf32>
  %y = {drawn_programs.generic("ij", "", ["i", "i, j", "i, j", "i, j"])}
    ins(%excess, %direct, %quick : tensor<13xf32>, tensor<13x35xf32>, tensor<13x35xf32>)
    outs(%empty : tensor<13x35xf32>) {{
    ^bb0(%over: f32, %exact: f32, %usual: f32, %unused: f32):
      %is_odd = arith.cmpf ugt, %over, %zero : f32
      %r = arith.select %is_odd, %exact, %usual : f32
      linalg.yield %r : f32
  }} -> tensor<13x35xf32>
  return %y : tensor<13x35xf32>
}}"""


def test_a_sum_that_the_data_never_takes_is_checked_too(executor, tmp_path):
    inputs = ["13x20xf32", "20x35xf32", "13xf32=-1", "13x35xf32"]
    drawn = SimpleNamespace(text=FALLBACK, inputs=inputs, flags=[])
    check_drawn_configs("loops", drawn, [], 1, Random(0), tmp_path, executor, count=8)
    [task] = tasks_of(tmp_path / "drawn.mlir", inputs)
    [excess] = (each for each in task.samples[-1].arrays if np.shape(each) == (13,))
    assert 0 < (excess > 0).sum() < 13 and not task.samples[-1].share


@pytest.mark.parametrize(("element", "test"), [("f16", "lt"), ("i8", "gt"), ("i64", "lt")])
def test_a_threshold_copes_with_rows_of_few_distinct_values(executor, tmp_path, element, test):
    (path := tmp_path / "top.mlir").write_text(
        (drawn := linalg_ext.top_k(3, 1501, 40, element, test)).text
    )
    [task] = tasks_of(path, drawn.inputs, drawn.flags)
    config = spaces_for(task.problem)[0].seeds()[0]
    assert config.knobs["threshold"]
    assert executor.try_config(task, config, Limits(60)).result().status is Status.OK
