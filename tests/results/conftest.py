"""Stores for these tests: SQLite files, and PostgreSQL databases."""

import pytest

from results.store import Store


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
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
