import pytest

from executors.local import LocalExecutor


@pytest.fixture(scope="session")
def local():
    with LocalExecutor(threads=1) as executor:
        yield executor


@pytest.fixture(scope="session")
def threaded():
    with LocalExecutor(threads=2) as executor:
        yield executor
