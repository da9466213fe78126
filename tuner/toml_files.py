"""Reads the TOML of a job file or a targets file."""

import tomllib
from pathlib import Path
from typing import Any

from tuner.errors import InputError

MAX_CHARACTERS = 4 << 20


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """Gives a file's document. ``kind`` is what a refusal calls the file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{path} is larger than the limit of {MAX_CHARACTERS >> 20} MiB")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it with that encoding") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} nests its values deeper than any {kind} does") from None
