"""Any settled config of a kernel strategy gives the right output, on any shape."""

import os
import platform
from random import Random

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
