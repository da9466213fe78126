"""Opens a store for one query after another, without paying each time to compile the SQL."""

import contextlib
import functools
import os
from pathlib import Path

from results.store import Store
from results.store.files import has_log
from results.store.location import Location


def reopen(db: str | os.PathLike[str] | None) -> Store:
    """Gives the ``Store`` of an earlier call if its file is unchanged, and otherwise a new one.

    Close it as any other. That leaves no file open, and it connects again when it is next used.
    """
    if isinstance(place := Location.parse(db).place, Path):
        with contextlib.suppress(OSError):
            state = place.stat()
            return _kept(
                place.absolute(), state.st_ino, state.st_size, state.st_mtime_ns, has_log(place)
            )
    return Store(db)


@functools.lru_cache(maxsize=4)
def _kept(path: Path, *state: int) -> Store:
    return Store(path)
