"""The child that calls an importer. It reads its request from stdin."""

import pickle
import sys
from pathlib import Path

from importers.errors import ModelError
from importers.running import REFUSED, perform


def _main() -> None:
    function, arguments, output = pickle.load(sys.stdin.buffer)
    try:
        Path(output).write_bytes(perform(function, *arguments))
    except ModelError as error:
        Path(output).write_text(str(error), encoding="utf-8", errors="replace")
        sys.exit(REFUSED)


if __name__ == "__main__":
    _main()
