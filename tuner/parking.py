"""Keeps what is as large as a model's weights on disk, and out of the driver's memory."""

import os
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, overload

from executors.interface import Build
from search_spaces.outcome import Status


class Parked:
    """Bytes in a file that has no name, and so goes with this object or with its process."""

    def __init__(self, data: bytes) -> None:
        self._descriptor, self._size = _nameless_copy(data), len(data)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> bytes:
        parts: list[bytes] = []
        while (done := sum(map(len, parts))) < self._size:  # One read gives at most 2 GiB.
            parts.append(os.pread(self._descriptor, self._size - done, done))
        return b"".join(parts)


def _nameless_copy(data: bytes) -> int:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        return os.dup(file.fileno())


@dataclass(frozen=True)
class ParkedBuild:
    """A ``Build`` of a whole program."""

    status: Status
    reason: str
    seconds: float
    module: Parked

    @classmethod
    def of(cls, build: Build) -> Self:
        return cls(build.status, build.reason, build.seconds, Parked(build.output))


class Fetched(Sequence[bytes]):
    """Reads a parked module when it is asked for, so that one is in memory at a time."""

    def __init__(self, items: Sequence[Parked]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, at: int) -> bytes: ...

    @overload
    def __getitem__(self, at: slice) -> "Fetched": ...

    def __getitem__(self, at: int | slice) -> "bytes | Fetched":
        return Fetched(self._items[at]) if isinstance(at, slice) else self._items[at].read()

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets a list of the bytes, as the descriptors mean nothing there."""
        return list, (list(self),)
