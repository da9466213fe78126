"""The refusals of this package."""


class ResultsError(Exception):
    """A store, an export or a query cannot be used. The message names the cause and the fix."""


class FullDiskError(ResultsError):
    """There is no room to write, which is no fault of the user's input."""


class NoStoreError(ResultsError):
    """A reader was pointed at a store that nothing has created yet."""
