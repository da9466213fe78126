"""The refusals of this package."""


class ResultsError(Exception):
    """A store, an export or a query cannot be used. The message names the cause and the fix."""


class NoStoreError(ResultsError):
    """A reader was pointed at a store that nothing has created yet."""
