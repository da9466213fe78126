"""Failures that end a command with a message, and how those of lower layers become such."""

import contextlib
from collections.abc import Iterator

from executors.processes.machine import FULL
from importers.errors import ImportTimeoutError, ModelError
from results.errors import FullDiskError, NoStoreError, ResultsError


class TunerError(Exception):
    """The work could not be done. The message names the cause and, if there is one, the fix."""

    exit_status = 1


class InputError(TunerError):
    """A file, an option or a value from the user is at fault."""

    exit_status = 2


@contextlib.contextmanager
def translating_errors(kind: type[TunerError] = InputError) -> Iterator[None]:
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
def translating_model_errors() -> Iterator[None]:
    """Raises an ``InputError`` for a refused model, and a ``TunerError`` if time ran out."""
    try:
        yield
    except ModelError as error:
        raise InputError(str(error)) from None
    except ImportTimeoutError as error:
        raise TunerError(str(error)) from None


@contextlib.contextmanager
def translating_resource_errors() -> Iterator[None]:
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
