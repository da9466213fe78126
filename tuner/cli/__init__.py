"""The ``tuner`` command."""

import signal
import sys

from tuner.cli.commands import app
from tuner.errors import TunerError


def main() -> None:
    """Runs the command line, and turns a refusal into a message and an exit status."""
    # A shell makes its background jobs ignore SIGINT, which is how a script asks for the export.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # How a scheduler ends a job.
    try:
        app(prog_name="tuner")
    except TunerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
