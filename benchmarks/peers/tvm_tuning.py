"""Runs TVM's MetaSchedule against the clock.

It has no time limit of its own, so it is stopped between two batches of trials. It builds on all
cores, and every process has done its imports before the clock starts.
"""

import importlib.util
import os
import platform
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.builder.local_builder import default_export
from tvm.support.popen_pool import PopenPoolExecutor, StatusKind

from benchmarks.peers.tvm_search import Search
from benchmarks.peers.tvm_workloads import tensors_of
from dispatch_ir.sample import Array

_BATCH = 32
"""Trials between two updates of the cost model. The default of 64 leaves few in a minute."""
_POPULATION = 128
"""With the default of 512, breeding candidates takes longer than measuring them."""
_MEASURE_MS = 30
_TRIAL_TIMEOUT = 30.0


@derived_object
class _WarmBuilder(ms.builder.PyBuilder):  # type: ignore[misc]
    """Keeps its processes, where TVM's own builder starts new ones for each batch."""

    def __init__(self, cores: int) -> None:
        super().__init__()
        self._pool = PopenPoolExecutor(cores, _TRIAL_TIMEOUT)
        list(self._pool.map_with_error_catching(_warm_up, range(cores)))

    def build(self, inputs: Sequence[Any]) -> list[Any]:
        jobs = [(each.mod, each.target) for each in inputs]
        return [
            ms.builder.BuilderResult(built.value, None)
            if built.status == StatusKind.COMPLETE
            else ms.builder.BuilderResult(None, str(built.value))
            for built in self._pool.map_with_error_catching(_build, jobs)
        ]


@derived_object
class _Deadline(ms.measure_callback.PyMeasureCallback):  # type: ignore[misc]
    """Lets the batch in which the time runs out finish and count."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline

    def apply(self, *_: object) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError


def tune(name: str, inputs: Sequence[Array], budget: float, folder: Path) -> Search:
    """Tunes a workload for one thread. The folder gets the logs and the best code."""
    cores, cpu = len(os.sched_getaffinity(0)), tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    *operands, result = tensors_of(name, inputs)
    function, database = tvm.te.create_prim_func([*operands, result]), ms.database.MemoryDatabase()
    _import_ahead()
    evaluator = ms.runner.EvaluatorConfig(number=1, min_repeat_ms=_MEASURE_MS)
    builder, runner = _WarmBuilder(cores), ms.runner.LocalRunner(_TRIAL_TIMEOUT, evaluator)
    start = time.monotonic()
    try:
        ms.tune_tir(
            function,
            target,
            str(folder),
            max_trials_global=1 << 20,
            num_trials_per_iter=_BATCH,
            builder=builder,
            runner=runner,
            database=database,
            cost_model=ms.cost_model.XGBModel(num_warmup_samples=_BATCH, num_tuning_cores=cores),
            measure_callbacks=[*ms.MeasureCallback.create("default"), _Deadline(start + budget)],
            strategy=ms.search_strategy.EvolutionarySearch(population_size=_POPULATION),
            num_tuning_cores=cores,
            seed=1,
        )
    except (RuntimeError, TimeoutError):  # The deadline's exception may lose its type in C++.
        if time.monotonic() < start + budget:
            raise
    seconds = time.monotonic() - start
    best = ms.tir_integration.compile_tir(database, function, target)
    if best is None:
        raise ValueError(f"no trial of MetaSchedule ran: see {folder / 'logs'}")
    library = shutil.move(_build((best.mod, target)), folder)
    shape, version = tuple(map(int, result.shape)), f"TVM {tvm.__version__}, -mcpu={cpu}"
    return Search(seconds, len(database), version, str(library), shape, str(result.dtype))


def _import_ahead() -> None:
    """Imports what a search would, with only this CPU's intrinsics: the others are slow."""
    package = importlib.util.find_spec("tvm.s_tir.tensor_intrin")
    assert package
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    backend = "x86" if platform.machine() == "x86_64" else "arm_cpu"
    importlib.import_module(f"{package.name}.{backend}")
    importlib.import_module("xgboost")


def _warm_up(_: int) -> None:
    """Has a process import this module, and keeps it busy so that the next one gets a turn."""
    time.sleep(0.5)


def _build(job: tuple[Any, Any]) -> str:
    """Builds as TVM's default does, but without importing the intrinsics of every backend."""
    module, target = job
    module = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    return str(default_export(tvm.build(module, target=target)))
