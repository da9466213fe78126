"""Stores for these tests: SQLite files, and databases on a PostgreSQL server of their own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from results.store import Store


@pytest.fixture(scope="session")
def postgres_socket():
    """Starts a server that listens only in a temporary folder, and gives that folder."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("PostgreSQL is not installed")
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


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """Where a new store may be created."""
    if request.param == "sqlite":
        return str(tmp_path / "a folder é" / "100% ?#.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def store(db):
    """An empty store of each kind."""
    with Store(db, create=True) as opened:
        yield opened


@pytest.fixture
def file_store(tmp_path):
    """An empty store, for tests to which the kind makes no difference."""
    with Store(tmp_path / "tuning.db", create=True) as opened:
        yield opened
