"""Gives the errors of lower layers the message and the exit status that they deserve."""

import contextlib
from collections.abc import Iterator

from executors.processes.disk import FULL
from results.errors import FullDiskError, NoStoreError, ResultsError
from tuner.errors import InputError, TunerError


@contextlib.contextmanager
def refusing(kind: type[TunerError] = InputError) -> Iterator[None]:
    """Raises ``kind`` for a store, an export or a query that cannot be used.

    A store that does not exist is not the user's fault, and neither is a full disk.
    """
    try:
        yield
    except (NoStoreError, FullDiskError) as error:
        raise TunerError(str(error)) from None
    except ResultsError as error:
        raise kind(str(error)) from None


@contextlib.contextmanager
def reporting_shortages() -> Iterator[None]:
    """Raises a ``TunerError`` if this machine runs out of memory or of room for temporary files."""
    try:
        yield
    except MemoryError:
        raise TunerError("out of memory: free some, or tune at smaller sizes") from None
    except OSError as error:
        if error.errno not in FULL:
            raise
        raise TunerError(
            f"cannot write temporary files: {error.strerror}; free some space, or set $TMPDIR"
        ) from None
