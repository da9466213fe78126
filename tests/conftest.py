"""A PostgreSQL server that the tests start and stop, and how they share processes."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from executors.cluster.head import private_settings
from tests.support.tools import missing_tool


@pytest.fixture(scope="session")
def postgres_socket():
    """Starts a server that listens only in a temporary folder, and gives that folder."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        missing_tool("PostgreSQL")
    tools = Path(found[-1]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool, *arguments):
            command = [tools / tool, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--username=tuner", "--auth=trust", "--encoding=UTF8", "--no-locale", "-N")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -k {folder} -c listen_addresses=''")
        yield folder
        run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres_url(postgres_socket):
    name = f"test_{uuid.uuid4().hex}"
    settings = {"host": postgres_socket, "user": "tuner", "dbname": "postgres"}
    with psycopg.connect(**settings, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://tuner:hunter2@/{name}?host={postgres_socket}"


@pytest.fixture(scope="module")
def tuned_builds_win():
    """For tests of what a tuned build holds: whether it beats stock IREE is a matter of speed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tuner.selection.race.wins", lambda new, *_: new.cost is not None)
        patch.setattr("tuner.job.variant_budget.VariantBudget.in_order", lambda *_: [])
        yield


@pytest.fixture(scope="module", autouse=True)
def own_spaces():
    """A space that one file registers would be the first guess of all that follow it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search_spaces.registry._REGISTERED", [])
        yield


def pytest_configure():
    """Ray reads its token when it is imported, which any test may be the first to cause."""
    os.environ.update(private_settings())
    os.environ["TUNER_CACHE_GIB"] = "0"  # No test may find what another has rewritten.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps each file in one process, and all Ray tests too: Ray reads its token only once."""
    for item in items:
        group = "cluster" if item.path.parent.name == "cluster" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
        if "postgres_socket" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
