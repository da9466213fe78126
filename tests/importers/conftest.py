from pathlib import Path

import numpy as np
import pytest

from executors.local import LocalExecutor
from executors.outcome import Status
from importers.formats import Model
from importers.running import perform
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, target_flags


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(threads=1) as local:
        yield local


@pytest.fixture(scope="module")
def compile_bytecode(executor):
    """Builds an imported model with stock IREE, and gives a function that runs it in a child."""
    flags = target_flags(resolve_target("host", 1), ProgramOptions(Path("any.onnx")).flags)

    def compiled(bytecode):
        build = executor.compile(bytecode, flags, None, 300).result()
        assert build.status is Status.OK, build.diagnostics[:2000]

        def call(*inputs):
            run = executor.run(build.data, "main", list(map(np.asarray, inputs)), 60).result()
            if run.status is not Status.OK:
                raise RuntimeError(run.reason)
            return run.outputs

        call.module = build.output
        return call

    return compiled


@pytest.fixture(scope="module")
def run_bytecode(compile_bytecode):
    return lambda bytecode, inputs: compile_bytecode(bytecode)(*inputs)


@pytest.fixture(scope="module")
def build_model(compile_bytecode):
    """Takes a file and the input shapes of some calls. With none, sizes stay as they are."""

    def built(path, *calls, **options):
        return compile_bytecode(
            perform("convert", Model(path, (lambda _: calls) if calls else None, **options))
        )

    return built
