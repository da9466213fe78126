"""Compiles and runs small programs under a spec, with the real compiler and runtime."""

import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from iree import _runtime_libs
from iree.compiler import compile_str, ir

from dispatch_ir.mlir.function import read_function, site_of
from dispatch_ir.mlir.view import dispatch_functions, spec_view
from dispatch_ir.problem import Problem
from dispatch_ir.target import Target
from search_spaces.space import Config
from strategies.spec.linking import Assignment
from strategies.spec.writer import applied_signature, build_spec

KERNELS = Path(__file__).parents[2] / "examples" / "kernels"
AVX2 = Target("avx2", "x86_64-unknown-linux", "haswell", ("avx2", "fma"), 1, 32)
_RUNNER = Path(_runtime_libs.__file__).with_name("iree-run-module")
_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--mlir-disable-threading",
)


def kernel(name: str) -> str:
    """Gives the text of a bundled kernel."""
    return (KERNELS / f"{name}.mlir").read_text()


def build(program: str, *flags: str, spec: str | None = None) -> bytes:
    """Runs ``iree-compile`` for this machine."""
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(spec or "")
        file.flush()
        spec_flags = [f"--iree-codegen-tuning-spec-path={file.name}"] if spec else []
        return compile_str(program, extra_args=[*_FLAGS, *flags, *spec_flags])


@cache
def assignments(
    program: str, *flags: str, strategy: str = "default", size: int = 40
) -> tuple[Assignment, ...]:
    """Gives each dispatch of a program a config without knobs. All its scalars are ``size``."""
    module = ir.Module.parse(
        build(program, *flags, "--compile-to=executable-sources"), context=ir.Context()
    )
    found = []
    for function in spec_view(module):
        dispatch = read_function(function).dispatch
        problem = Problem(dispatch, (size,) * len(dispatch.scalars), AVX2)
        found.append(Assignment(site_of(function), problem, Config(strategy, {})))
    return tuple(found)


def marks(program: str, chosen: Sequence[Assignment], *flags: str) -> list[str | None]:
    """Tells, for each dispatch of a program, which signature a spec applied to it."""
    stop = "--compile-to=executable-configurations"
    module = ir.Module.parse(
        build(program, *flags, stop, spec=build_spec(chosen)), context=ir.Context()
    )
    return [applied_signature(function) for function in dispatch_functions(module)]


def run(
    binary: bytes,
    *inputs: np.ndarray,
    results: int = 1,
    driver: str = "local-sync",
    flags: Sequence[str] = (),
) -> list[np.ndarray]:
    """Calls ``@main`` in a child process."""
    with tempfile.TemporaryDirectory() as folder:
        command = [_RUNNER, "--module=-", "--function=main", f"--device={driver}", *flags]
        for position, array in enumerate(inputs):
            np.save(f"{folder}/in{position}.npy", array)
            command.append(f"--input=@{folder}/in{position}.npy")
        outputs = [f"{folder}/out{position}.npy" for position in range(results)]
        command += [f"--output=@{output}" for output in outputs]
        done = subprocess.run(command, input=binary, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return [np.load(output) for output in outputs]


def mapped(body: str, size: str = "64", arguments: str = "") -> str:
    """Gives a program that maps each ``%in`` of an f32 vector to the ``%r`` of some ops."""
    vector = f"tensor<{size}xf32>"
    return f"""func.func @main(%x: {vector}{arguments}) -> {vector} {{
      %c0 = arith.constant 0 : index
      %size = tensor.dim %x, %c0 : {vector}
      %empty = tensor.empty({"%size" if size == "?" else ""}) : {vector}
      %y = linalg.generic {{
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%x : {vector}) outs(%empty : {vector}) {{
        ^bb0(%in: f32, %out: f32):
          {body}
          linalg.yield %r : f32
      }} -> {vector}
      return %y : {vector}
    }}"""


def scale(factor, size="64"):
    return mapped(f"%c = arith.constant {factor} : f32\n %r = arith.mulf %in, %c : f32", size)
