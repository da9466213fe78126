"""Reads the TOML file of a user's own targets."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from tuner.errors import InputError
from tuner.targets.catalog import BUILT_IN, Definition

FORMAT_VERSION = 1

_Word = Annotated[str, Field(pattern=r"^[\w.-]+$")]
_MEASURE = re.compile(r"native|instructions|ssh://(\w[\w.-]*@)?\w[\w.-]*(:\d+)?")


def _measure(text: str) -> str:
    if not _MEASURE.fullmatch(text):
        raise ValueError("write native, instructions or ssh://[USER@]HOST[:PORT], with no password")
    return text


class _Target(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    triple: _Word
    cpu: _Word
    measure: Annotated[str, AfterValidator(_measure)]
    features: Annotated[str, Field(pattern=r"^[+-][\w.-]+(,[+-][\w.-]+)*$")] | None = None
    threads: PositiveInt | None = None
    l1_bytes: PositiveInt | None = None
    l2_bytes: PositiveInt | None = None


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: PositiveInt
    targets: dict[str, _Target]


def read_targets(path: Path) -> dict[str, Definition]:
    """Gives the file's targets by name, or raises ``InputError`` with the key at fault."""
    document = _parse(path)
    if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path}: version is {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
        )
    try:
        targets = _File.model_validate(document).targets
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}") from None
    for name in targets:
        if name in BUILT_IN:
            raise InputError(f"{path}: targets.{name} is a built-in target: rename it")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"{path}: targets.{name!r} names a folder: use letters, digits and -")
    return {name: Definition(**dict(each)) for name, each in targets.items()}


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the targets file {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
