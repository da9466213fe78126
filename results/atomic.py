"""Replaces files so that a crash or a full disk leaves the old ones or all of the new ones."""

import ctypes
import fcntl
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from results.errors import ResultsError

_CURRENT_FOLDER = -100
_EXCHANGE = 2
_HELD: set[tuple[int, Path]] = set()


Contents = bytes | Path | None
"""What a file is to hold: these bytes, a copy of that file, or nothing, so that it goes."""


@contextmanager
def staged(
    folder: Path, files: Mapping[str, Contents], shared: Path, source: Path | None
) -> Iterator[None]:
    """Writes a whole new folder, and swaps it in if the block ends well. Other files are kept.

    With a ``source``, the file ``shared`` beside the folder changes in the same step. It travels
    inside the folder, and its own name is a link to there until the swap is over.
    """
    folder = folder.resolve()
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    with taking_turns(shared.parent):
        try:
            _tidy(folder, new, old, shared)
            _stage(folder, new, {**files, _carried(shared): source})
            yield
            if source and shared.exists():
                _point_into(folder, shared)
            _swap(folder, new, old)
        finally:
            _tidy(folder, new, old, shared)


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
    with taking_turns(path.parent):
        try:
            _write(new, data)
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)


def _write(path: Path, data: bytes | Path) -> None:
    with path.open("wb") as file:
        if isinstance(data, bytes):
            file.write(data)
        else:
            with data.open("rb") as source:
                shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())


def _stage(folder: Path, new: Path, files: Mapping[str, Contents]) -> None:
    new.mkdir()
    for name, data in files.items():
        if data is not None:
            _write(new / name, data)
    if folder.exists():
        shutil.copytree(
            folder,
            new,
            symlinks=True,
            ignore=lambda parent, _: list(files) if Path(parent) == folder else [],
            dirs_exist_ok=True,
        )


def _carried(shared: Path) -> str:
    return f".{shared.name}.carried"


def _point_into(folder: Path, shared: Path) -> None:
    """Turns a file into a link to the same contents inside a folder."""
    carried, link = folder / _carried(shared), shared.with_name(f".{shared.name}.new")
    folder.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    with suppress(OSError):  # Without links, the file follows the folder by one rename.
        carried.hardlink_to(shared)
        link.symlink_to(os.path.relpath(carried, shared.parent.resolve()))
        link.replace(shared)


def _swap(folder: Path, new: Path, old: Path) -> None:
    if not folder.exists():
        new.rename(folder)
    elif not _exchange(new, folder):
        folder.rename(old)
        new.rename(folder)


def _tidy(folder: Path, new: Path, old: Path, shared: Path) -> None:
    """Clears up after this replacement, or after one that was killed."""
    if old.exists() and not folder.exists():
        old.rename(folder)
    for carried in shared.parent.glob(f"[!.]*/{_carried(shared)}"):
        shutil.move(carried, shared)
        carried.unlink(missing_ok=True)  # A rename between two names of one file keeps both.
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
def taking_turns(folder: Path) -> Iterator[None]:
    """Keeps other writers out of a folder, which it makes. A block may nest in another."""
    if (key := (threading.get_ident(), folder.resolve())) in _HELD:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _HELD.add(key)
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        with suppress(OSError):  # nor can every file system sync one
            os.fsync(descriptor)
    finally:
        _HELD.discard(key)
        os.close(descriptor)
