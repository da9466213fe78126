from pathlib import Path

import pytest

from executors.local import LocalExecutor
from tests.support.tasks import inputs_of
from tuner.frontend.listing import list_dispatches
from tuner.frontend.program import load_program
from tuner.options.calls import CallOptions
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, target_flags


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(threads=1) as local:
        yield local


@pytest.fixture(scope="module")
def target():
    return resolve_target("host", 1)


@pytest.fixture
def load(executor, target, tmp_path):
    """Loads a file, or the text or bytes of one."""

    def load(source, inputs=(), function=None, seed=0):
        path = source
        if not isinstance(source, Path):
            path = tmp_path / "mödel 1.mlir"
            path.write_bytes(source.encode() if isinstance(source, str) else source)
        inputs = inputs or inputs_of(path)
        source, calls = (
            ProgramOptions(path, seed=seed),
            [CallOptions(function, inputs and tuple(inputs))],
        )
        return load_program(source, target_flags(target), executor, calls=calls)

    return load


@pytest.fixture
def listing_of(load, executor, target):
    def listing_of(source, inputs=(), flags=(), **options):
        program = load(source, inputs, **options)
        return list_dispatches(program, target_flags(target, flags), executor)

    return listing_of
