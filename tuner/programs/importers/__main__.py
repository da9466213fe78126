"""The child that ``import_program`` starts. It reads its request from stdin."""

import importlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from tuner.errors import InputError
from tuner.programs.importers.archives import embed
from tuner.programs.importers.formats import format_of
from tuner.programs.importers.running import REFUSED


def _convert(path: Path, inputs: Sequence[str] | None, archives: Sequence[str]) -> bytes:
    if (model := format_of(path)) is None:
        return embed(path, archives)
    if archives:
        raise InputError(f"{model.name} models name their own weights: leave --parameters out")
    bytecode: bytes = importlib.import_module(f"{__package__}.{model.extra}").convert(path, inputs)
    return bytecode


def _main() -> None:
    path, inputs, archives, output = json.load(sys.stdin)
    try:
        Path(output).write_bytes(_convert(Path(path), inputs, archives))
    except InputError as error:
        Path(output).write_text(str(error), encoding="utf-8", errors="replace")
        sys.exit(REFUSED)


if __name__ == "__main__":
    _main()
