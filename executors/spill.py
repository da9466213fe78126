"""Keeps what is as large as a model's weights on disk, and out of the driver's memory."""

import contextlib
import hashlib
import io
import mmap
import os
import tempfile
import weakref
from functools import cached_property
from multiprocessing.reduction import ForkingPickler
from pathlib import Path


class Spilled:
    """Bytes in a file that has no name, and so goes with this object or with its process.

    A worker on this machine is handed the file. Any other process gets a copy of the bytes.

    Args:
        data: The bytes, or a file that will not change and may be removed at once.
    """

    def __init__(self, data: bytes | Path) -> None:
        with data.open("rb") if isinstance(data, Path) else tempfile.TemporaryFile() as file:
            if isinstance(data, bytes):
                file.write(data)
            descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        self.path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")

    def read(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def __reduce__(self) -> tuple[object, ...]:
        return Spilled, (self.read(),)


ForkingPickler.register(Spilled, lambda spilled: (Spilled, (spilled.path,)))

Data = bytes | Spilled

LARGE_BYTES = 1 << 20


def contents_of(path: Path) -> Data:
    """Reads a small file, and spills a large one. A process can hold only so many open."""
    return Spilled(path) if path.stat().st_size > LARGE_BYTES else path.read_bytes()


def spilled(data: Data) -> Spilled:
    return data if isinstance(data, Spilled) else Spilled(data)


def bytes_of(data: Data) -> bytes:
    """Reads what is spilled."""
    return data.read() if isinstance(data, Spilled) else data


def in_huge_pages(data: Data) -> mmap.mmap:
    """Gives a copy as the loader makes it, from which weights stream faster than from a file."""
    size = len(data) if isinstance(data, bytes) else data.path.stat().st_size
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # The kernel may have none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    with io.BytesIO(data) if isinstance(data, bytes) else data.path.open("rb") as file:
        file.readinto(memory)
    return memory
