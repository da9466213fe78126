"""Gives the errors of the results layer the exit status that they deserve."""

import contextlib
from collections.abc import Iterator

from results.errors import NoStoreError, ResultsError
from tuner.errors import InputError, TunerError


@contextlib.contextmanager
def refusing(kind: type[TunerError] = InputError) -> Iterator[None]:
    """Raises ``kind`` for a store, an export or a query that cannot be used.

    A store that does not exist is never the user's fault: it has just nothing to find.
    """
    try:
        yield
    except NoStoreError as error:
        raise TunerError(str(error)) from None
    except ResultsError as error:
        raise kind(str(error)) from None
