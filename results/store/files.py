"""An SQLite store as files: the database, and the write-ahead log and its index beside it."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL


def is_read_only(path: Path) -> bool:
    """Tells whether a store cannot be written, for which SQLite needs its folder too."""
    return not all(os.access(each, os.W_OK) for each in (path, path.resolve().parent))


def has_log(path: Path) -> bool:
    """Tells whether some commits may be only in the log, as while a job runs or after a kill."""
    try:
        return _beside(path, "wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def needs_recovery(path: Path) -> bool:
    """Tells whether the log's index must be written before the store can be read."""
    return has_log(path) and not _beside(path, "shm").exists()


def copy_into(folder: Path, path: Path) -> Path:
    """Copies a store with its log, and gives the copy."""
    copy = shutil.copyfile(path, folder / "copy.db")
    if has_log(path):
        shutil.copyfile(_beside(path, "wal"), _beside(copy, "wal"))
    return copy


def url_of(path: Path, create: bool) -> URL:
    """Gives what SQLAlchemy connects to. Without ``create``, SQLite makes no database."""
    options = {"mode": "rwc" if create else "rw"}
    if not create and is_read_only(path):  # Only an immutable store is read without making a log.
        options = {"mode": "ro"} if has_log(path) else {"mode": "ro", "immutable": "1"}
    file = f"file:{quote(os.fsencode(path.absolute()))}"
    return URL.create("sqlite", database=file, query={"uri": "true", **options})


def _beside(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}-{suffix}")
