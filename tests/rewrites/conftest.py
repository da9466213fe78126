from functools import partial

import pytest

from executors.local import LocalExecutor
from tests.support.rewritten import build_rewritten


@pytest.fixture(scope="module")
def build():
    with LocalExecutor(threads=1) as executor:
        yield partial(build_rewritten, executor)


@pytest.fixture(scope="module")
def run_rewritten(build):
    """Gives one result of a rewritten program, and the rules applied."""

    def run(path, inputs, result=0, **options):
        built = build(path, list(inputs), **options)
        return built(*inputs)[result], built.applied

    return run
