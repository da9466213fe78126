"""Reads the TOML file of a user's own targets."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from dispatch_ir.target import COUNTS, NATIVE
from tuner.errors import InputError
from tuner.options.toml_files import complaint, read_toml
from tuner.targets.catalog import BUILT_IN, Definition

FORMAT_VERSION = 1

_Word = Annotated[str, Field(pattern=r"^[\w.-]+$")]
_Count = Annotated[int, Field(gt=0, lt=2**31)]
_MEASURE = re.compile(r"native|instructions|(?P<scheme>[a-z]+)://(\w[\w.-]*@)?\w[\w.-]*(:\d+)?")
_NOT_SCHEMES = (NATIVE, *COUNTS, "base")


def _measure(text: str) -> str:
    found = _MEASURE.fullmatch(text)
    scheme = found and found["scheme"]
    is_unknown = scheme and (scheme in _NOT_SCHEMES or not find_spec(f"executors.runners.{scheme}"))
    if not found or is_unknown:
        raise ValueError("write native, instructions or ssh://[USER@]HOST[:PORT], with no password")
    return text


class _Target(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    triple: _Word
    cpu: _Word
    measure: Annotated[str, AfterValidator(_measure)]
    features: Annotated[str, Field(pattern=r"^[+-][\w.-]+(,[+-][\w.-]+)*$")] | None = None
    threads: _Count | None = None
    l1_bytes: _Count | None = None
    l2_bytes: _Count | None = None
    worker_memory_bytes: Annotated[int, Field(ge=0, lt=2**31)] = 0


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: PositiveInt
    targets: dict[str, _Target]


def read_targets(path: Path) -> dict[str, Definition]:
    """Gives the file's targets by name, or raises ``InputError`` with the key at fault."""
    document = read_toml(path, "targets file")
    if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path}: version is {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
        )
    try:
        targets = _File.model_validate(document).targets
    except ValidationError as error:
        faults = (complaint(e, _Target if e["loc"][1:] else _File) for e in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}") from None
    for name in targets:
        if name in BUILT_IN:
            raise InputError(f"{path}: targets.{name} is a built-in target: rename it")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"{path}: targets.{name!r} names a folder: use letters, digits and -")
    return {name: Definition(**dict(each)) for name, each in targets.items()}
