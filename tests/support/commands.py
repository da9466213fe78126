"""Runs the ``tuner`` command, and uses its exports as a user would."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dispatch_ir.sample import Array
from executors.toolchain import compiler_path
from results.errors import ResultsError
from results.store import Store
from tests.support.lowering import run

TUNER = (sys.executable, "-m", "tuner")
NO_DATA_TILING = "--iree-opt-data-tiling=false"
TUNE_PLAIN = ("tune", "plain.mlir", "--threads", "1", f"--compile-flag={NO_DATA_TILING}")

PLAIN_MATMUL = """
func.func @main(%a: tensor<96x160xf32>, %b: tensor<160x96xf32>) -> tensor<96x96xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<96x96xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<96x96xf32>) -> tensor<96x96xf32>
  %product = linalg.matmul ins(%a, %b : tensor<96x160xf32>, tensor<160x96xf32>)
                           outs(%init : tensor<96x96xf32>) -> tensor<96x96xf32>
  return %product : tensor<96x96xf32>
}
"""


def run_tuner(folder: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [*TUNER, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def tuner_json(folder: Path, *arguments: object) -> Any:
    """Runs a command that must succeed, and reads what it prints."""
    ended = run_tuner(folder, *arguments, "--json")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def stored_configs(folder: Path) -> list[str]:
    """Lists the configs in a folder's store, which may be empty or not there yet."""
    try:
        with Store(folder / "tuning.db") as store:
            subjects = {
                subject.signature: subject
                for job in store.jobs()
                for subject in store.subjects(job)
            }
            return [trial.config.key for each in subjects.values() for trial in store.trials(each)]
    except ResultsError:
        return []


@contextlib.contextmanager
def job_under_way(
    folder: Path, *arguments: str, stored: int = 2, **options: Any
) -> Iterator[subprocess.Popen[str]]:
    """Gives a job on the plain matmul once it has stored some trials, and kills it at the end."""
    (folder / "plain.mlir").write_text(PLAIN_MATMUL)
    command = [*TUNER, *TUNE_PLAIN, "--budget=20m", "--trials=10000", "--json", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options) as job:
        try:
            while len(stored_configs(folder)) < stored:
                assert job.poll() is None
                time.sleep(0.2)
            yield job
        finally:
            job.kill()


def run_exported(program: Path, export: Path, inputs: Sequence[Array]) -> Array:
    """Compiles with stock ``iree-compile`` and one target's folder, and gives the first output."""
    spec = f"--iree-codegen-tuning-spec-path={export / 'spec.mlir'}"
    command = [compiler_path(), program, f"@{export / 'flags.txt'}", spec]
    binary = subprocess.run(command, capture_output=True, check=True).stdout
    return run(binary, *inputs, driver="local-task")[0]


def normal(*shapes: tuple[int, ...]) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, dtype=np.float32) for shape in shapes]
