"""Failures that end a command with a message instead of a traceback."""


class TunerError(Exception):
    """The work could not be done. The message names the cause and, if there is one, the fix."""

    exit_status = 1


class InputError(TunerError):
    """A file, an option or a value from the user is at fault."""

    exit_status = 2
