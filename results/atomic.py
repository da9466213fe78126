"""Replaces files so that a crash or a full disk leaves the old ones or all of the new ones."""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from results.errors import ResultsError

_CURRENT_FOLDER = -100
_EXCHANGE = 2


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Swaps in a whole new folder, which keeps any other files of the old one."""
    folder = folder.resolve()
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _locked(folder.parent):
        try:
            _tidy(folder, new, old)
            _stage(folder, new, files)
            if not folder.exists():
                new.rename(folder)
            elif not _exchange(new, folder):
                folder.rename(old)
                new.rename(folder)
        finally:
            _tidy(folder, new, old)


def replace_file(path: Path, data: bytes) -> None:
    """Writes one file under another name, and then renames it. Raises ``ResultsError``."""
    try:
        if path.exists() and not path.is_file():
            raise ResultsError(f"cannot write {path}: it is not a plain file; choose another")
        _replace_file(path.resolve(), data)
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}; choose another") from None


def _replace_file(path: Path, data: bytes) -> None:
    new = path.with_name(f".{path.name}.new")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent):
        try:
            _write(new, data)
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _stage(folder: Path, new: Path, files: Mapping[str, bytes]) -> None:
    new.mkdir()
    for name, data in files.items():
        _write(new / name, data)
    if folder.exists():
        shutil.copytree(
            folder,
            new,
            symlinks=True,
            ignore=lambda parent, _: list(files) if Path(parent) == folder else [],
            dirs_exist_ok=True,
        )


def _tidy(folder: Path, new: Path, old: Path) -> None:
    """Clears up after this replacement, or after one that was killed."""
    if old.exists() and not folder.exists():
        old.rename(folder)
    for each in (new, old):
        shutil.rmtree(each, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, if the system and the file system can."""
    libc = ctypes.CDLL(None)
    paths = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(*paths, _EXCHANGE)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        with suppress(OSError):  # nor can every file system sync one
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
