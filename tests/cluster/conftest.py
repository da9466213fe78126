import pytest

from benchmarks.ray_cluster import ray_cluster
from executors.cluster.head import private_settings
from executors.processes.machine import usable_cores
from tests.support.commands import PLAIN_MATMUL


@pytest.fixture(scope="package")
def cluster():
    """A head without CPUs, which this process and its children may join."""
    if len(usable_cores()) < 2:
        pytest.skip("two workers need two cores")
    with pytest.MonkeyPatch.context() as patch, ray_cluster() as started:
        for name, value in private_settings().items():
            patch.setenv(name, value)
        yield started


@pytest.fixture(scope="package")
def workers(cluster):
    """The ids of two worker nodes. A test that kills one puts another in its place."""
    return [cluster.add_node(), cluster.add_node()]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    return tmp_path
