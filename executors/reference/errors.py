"""Why a call has no expected output."""


class NoReferenceError(Exception):
    """The reference cannot compute this dispatch. The message gives the reason."""


class OutOfRangeError(NoReferenceError):
    """The operands are not valid for the dispatch: running it would leave a buffer."""
