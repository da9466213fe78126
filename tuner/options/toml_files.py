"""Reads the TOML of a job file or a targets file, and words what is wrong with a key."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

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


def complaint(error: ErrorDetails, table: type[BaseModel]) -> str:
    """Names the key, counting the entries of a list from 1. ``table`` is the one that it is in."""
    place = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    if error["type"] == "missing":
        return f"`{key}` is missing"
    if error["type"] == "extra_forbidden":
        near = difflib.get_close_matches(str(place[-1]), table.model_fields, n=1)
        hint = f"did you mean `{near[0]}`?" if near else f"use {', '.join(table.model_fields)}"
        return f"`{key}` is not a key: {hint}"
    return f"`{key}`: {error['msg'].removeprefix('Value error, ').replace('Input', 'it', 1)}"
