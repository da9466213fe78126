"""A database that this release cannot use is refused, and left as it was."""

import os
import resource
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from results.errors import NoStoreError, ResultsError
from results.query import best
from results.store import Store, schema
from results.store.location import Location
from results.store.store import reopen
from tests.support.records import matmul, run_job, tiled, timed


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@contextmanager
def files_up_to(size):
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)


def make_foreign(path):
    path.unlink()
    run_sql(path, "CREATE TABLE trials (x); CREATE TABLE alembic_version (version_num)")


def overwrite_last_pages(path):
    path.write_bytes(path.read_bytes()[:-16384] + b"\xff" * 16384)


def cut_off(count, path):
    path.write_bytes(path.read_bytes()[:-count])


SPOILERS = {
    "text": (lambda path: path.write_text("not a database\n" * 20), "not a lowering-tuner store"),
    "one byte": (lambda path: path.write_text("\n"), "not a lowering-tuner store"),
    "foreign": (make_foreign, "not a lowering-tuner store"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:20000]), "damaged"),
    **{
        f"{count} bytes short": (partial(cut_off, count), "damaged")
        for count in (1, 100, 512, 4096)
    },
    "overwritten": (overwrite_last_pages, "damaged"),
    "incomplete": (lambda path: run_sql(path, "DROP TABLE races"), "damaged"),
    "newer": (lambda path: run_sql(path, "UPDATE tuner_version SET version_num = 99"), "newer"),
}


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize("kind", SPOILERS)
def test_a_bad_file_is_refused_and_untouched(tmp_path, kind, create):
    path = tmp_path / "tuning.db"
    with Store(path, create=True) as store:
        subject = run_job(store)
    spoil, message = SPOILERS[kind]
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ResultsError, match=message), Store(path, create=create) as store:
        store.trials(subject)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("value", ["'{'", "'[[]]'", "'7'", "x'ff'", "'{\"a\": 1}'"])
def test_a_damaged_value_is_read_or_refused(tmp_path, value):
    with Store(tmp_path / "sound.db", create=True) as store:
        subject = run_job(store)
    for table in (schema.trials, schema.jobs, schema.targets, schema.dispatches, schema.choices):
        for column in (each for each in table.columns if not each.primary_key):
            path = shutil.copy(tmp_path / "sound.db", tmp_path / "damaged.db")
            run_sql(path, f'UPDATE {table.name} SET "{column.name}" = {value}')
            with suppress(ResultsError), Store(path) as store:
                store.trials(subject)
                list(map(store.subjects, store.jobs()))


def test_a_full_disk_leaves_every_stored_trial(tmp_path):
    subject, stored = matmul(8, 8, 8), 0
    with Store(tmp_path / "tuning.db", create=True) as store:
        with pytest.raises(ResultsError, match="cannot use the store"), files_up_to(1 << 20):
            for tile in range(10_000):
                stored += store.add_trial(subject, timed(tiled(tile), 1.0))
        assert store.add_trial(subject, timed(tiled(-1), 1.0))
    with Store(tmp_path / "tuning.db", create=True) as store:
        assert stored and len(store.trials(subject)) == stored + 1


@contextmanager
def read_only_copy(*files):
    """Gives a folder that this process cannot write to, even if it is root's."""
    with tempfile.TemporaryDirectory() as name:
        folder, is_root = Path(name), os.geteuid() == 0
        for each in files:
            Path(shutil.copy(each, folder)).chmod(0o444)
        folder.chmod(0o555)
        if is_root:
            os.setresuid(65534, 65534, 0)
        try:
            yield folder
        finally:
            if is_root:
                os.setresuid(0, 0, 0)


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]])
def test_a_store_in_a_read_only_folder_answers_and_takes_no_job(file_store, tmp_path, suffixes):
    subject = run_job(file_store)
    if suffixes == [""]:
        file_store.close()
    with read_only_copy(*(tmp_path / f"tuning.db{each}" for each in suffixes)) as folder:
        for _ in range(2):
            with reopen(folder / "tuning.db") as store:
                assert best(store, subject).config == tiled(8)
        with pytest.raises(ResultsError, match="is read-only"):
            Store(folder / "tuning.db", create=True)


def test_a_read_only_store_of_version_1_answers(file_store):
    with read_only_copy(Path(__file__).parent / "fixtures/store_v1.sqlite") as folder:
        before = (folder / "store_v1.sqlite").read_bytes()
        with Store(folder / "store_v1.sqlite") as store:
            assert best(store, replace(matmul(64, 32, 16), iree_version="3.14.0")).confirmed
            assert str(store) == str(folder / "store_v1.sqlite")
        assert (folder / "store_v1.sqlite").read_bytes() == before


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ResultsError, match="not a lowering-tuner store"):
        Store(tmp_path, create=True)


def test_a_reader_creates_nothing(db, tmp_path):
    for _ in range(2):
        with pytest.raises(NoStoreError, match="tuner tune"):
            Store(db)
    assert list(tmp_path.iterdir()) == []


def test_the_location_defaults_to_the_environment(monkeypatch):
    monkeypatch.delenv("TUNER_DB", raising=False)
    assert Location.parse(None).place == Path("tuning.db")
    monkeypatch.setenv("TUNER_DB", "sqlite:////data/shared.db")
    assert Location.parse(None).place == Path("/data/shared.db")


def test_every_form_of_libpq_reaches_the_same_store(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Location.parse(postgres_url).place
    socket, name = settings["host"], settings["dbname"]
    hosts = ",".join(f"{quote(each, safe='')}:5432" for each in (str(tmp_path), socket))
    with Store(postgres_url, create=True) as store:
        subject = run_job(store)
    for text in (
        f"host={socket} dbname={name} user=tuner password='hunter2 x'",
        f" application_name = mine host={socket} dbname={name} user=tuner password=hunter2",
        f"postgres://tuner:hunter2@{quote(socket, safe='')}/{name}",
        f"postgresql://tuner:hunter2@{hosts}/{name}",
        postgres_url.replace("postgresql:", "postgresql+psycopg:"),
    ):
        with Store(text, create=True) as store:
            assert len(store.trials(subject)) == 3 and "hunter2" not in str(store)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["lr=0.1.db", "./host=a.db", "runs/user=me/tuning.db"])
def test_a_path_may_have_an_equals_sign(text):
    assert Location.parse(text).place == Path(text)


def test_a_password_is_in_no_message(postgres_url):
    with Store(postgres_url, create=True) as store:
        assert "hunter2" not in f"{store} {store.database.location!r}"
    with pytest.raises(ResultsError, match="cannot use the store") as refusal:
        Store(postgres_url.replace("/test_", "/absent_") + "&password=hunter2")
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__suppress_context__


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db:port/x",
        "postgresql://me:a@hunter2@db/x",
        "postgresql:/me:hunter2@db/x",
        "postgresql://me:1/hunter2@db/x",
        "postgresql://me:%hunter2@db/x",
        "postgresql://db?password=hunter2@x",
        "host=db password=a hunter2",
        "host=db;password=hunter2",
        "Server=db;Password=hunter2",
        "mysql://me:hunter2@db/x",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(ResultsError) as refusal:
        Location.parse(url)
    assert "hunter2" not in str(refusal.value)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["", "sqlite://", "postgresql://", "host="]),
    st.text("ab:/@?=&%[]~\0é ", min_size=1),
)
def test_any_location_is_read_or_refused(scheme, rest):
    with suppress(ResultsError):
        assert isinstance(str(Location.parse(scheme + rest)), str)


def test_a_copy_of_a_store_in_use_opens_or_names_its_log(tmp_path):
    with (
        Store(tmp_path / "live.db", create=True),
        Store(shutil.copy(tmp_path / "live.db", tmp_path / "copy.db")) as copy,
    ):
        assert copy.jobs() == []
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE trials (id)")
        shutil.copy(tmp_path / "old.db", tmp_path / "bare.db")
    with pytest.raises(ResultsError, match=r"bare\.db-wal"):
        Store(tmp_path / "bare.db")
