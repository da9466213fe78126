"""Reads a job file, and refuses what is wrong with it by the name of the key."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from results.store.location import is_path
from tuner.errors import InputError
from tuner.options.calls import parse_call
from tuner.options.settings import (
    DEFAULT_BUDGET,
    DEFAULT_COMPILE_TIMEOUT,
    DEFAULT_OUT,
    DEFAULT_SAMPLER,
    DEFAULT_TARGET,
    SamplerName,
    parse_duration,
)
from tuner.options.toml_files import complaint, read_toml

_DATA_FILE = re.compile(r"(?P<head>(?:[^@=]*=)*@)(?P<path>.+)")


def _beside_file(path: str, info: ValidationInfo) -> str:
    assert info.context
    if "\0" in path:
        raise ValueError("a path cannot have a NUL character")
    return str(info.context["folder"] / os.path.expanduser(path))  # noqa: PTH111 (never raises)


def _input(value: str, info: ValidationInfo) -> str:
    found = _DATA_FILE.fullmatch(value)
    return found["head"] + _beside_file(found["path"], info) if found else value


def _call(text: str, info: ValidationInfo) -> str:
    try:
        call = parse_call(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    return str(replace(call, inputs=tuple(_input(each, info) for each in call.inputs or ())))


def _archive(value: str, info: ValidationInfo) -> str:
    scope, equals, path = value.rpartition("=")
    return scope + equals + _beside_file(path, info)


def _store(db: str, info: ValidationInfo) -> str:
    return _beside_file(db, info) if is_path(db) else db


def _duration(value: Any) -> float | None:
    try:
        return None if value is None else parse_duration(value, "the time")
    except InputError as error:
        raise ValueError(str(error)) from None


def _folder_name(name: str) -> str:
    if not name.strip(".") or "/" in name or "\0" in name:
        raise ValueError("it must be the name of a folder, without a slash")
    return name


_Path = Annotated[str, Field(min_length=1), AfterValidator(_beside_file)]
_Seconds = Annotated[Any, AfterValidator(_duration)]
_Count = Annotated[int, Field(ge=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, validate_default=True)


class Settings(_Table):
    """The keys of ``[defaults]``, which are also arguments of ``tune``."""

    inputs: list[Annotated[str, AfterValidator(_input)]] = []
    calls: list[Annotated[str, AfterValidator(_call)]] = []
    fixed_cache: bool = False
    external_weights: bool = False
    parameters: list[Annotated[str, AfterValidator(_archive)]] = []
    function: str | None = None
    targets: Annotated[list[str], Field(min_length=1)] = [DEFAULT_TARGET]
    targets_file: _Path | None = None
    threads: _Count | None = None
    budget: _Seconds = DEFAULT_BUDGET
    trials: _Count | None = None
    compile_timeout: _Seconds = DEFAULT_COMPILE_TIMEOUT
    compile_budget: _Seconds | None = None
    compile_flags: list[str] = []
    only: list[str] = []
    strict_fp: bool = False
    data: _Path | None = None
    max_error: float | str | None = None
    rewrite: bool | None = None
    cores: _Count | None = None
    sampler: SamplerName = DEFAULT_SAMPLER
    seed: Annotated[int, Field(ge=0)] = 0


class JobTable(Settings):
    """One ``[[jobs]]`` table."""

    program: _Path
    name: Annotated[str, AfterValidator(_folder_name)] | None = None

    @property
    def title(self) -> str:
        """Its key in the result, and its folder under ``out``."""
        return self.name or Path(self.program).stem


class JobFile(_Table):
    """A whole file. Its paths no longer depend on the current folder."""

    version: Literal[1]
    db: Annotated[str, Field(min_length=1), AfterValidator(_store)] | None = None
    ray: str | None = None
    out: _Path = DEFAULT_OUT
    defaults: Settings = Settings()
    jobs: Annotated[list[JobTable], Field(min_length=1)]

    def only(self, names: Sequence[str]) -> "JobFile":
        """Keeps the jobs of some names, or all if none is given."""
        titles = [job.title for job in self.jobs]
        if unknown := [name for name in names if name not in titles]:
            raise InputError(f"no job is named {unknown[0]!r}: choose from {', '.join(titles)}")
        return self.model_copy(
            update={"jobs": [j for j in self.jobs if j.title in (names or titles)]}
        )

    def settings_of(self, job: JobTable) -> dict[str, Any]:
        """Gives a job's own settings, over those of ``[defaults]``."""
        own = job.model_fields_set.intersection(Settings.model_fields)
        return self.defaults.model_dump() | job.model_dump(include=own)


def read_job_file(path: Path) -> JobFile:
    """Reads and checks a file. No message shows the value of ``db``, which may hold a password."""
    document = read_toml(path, "job file")
    try:
        jobs = JobFile.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise InputError(f"{path}: {'; '.join(map(_complaint, error.errors()))}") from None
    for title, count in Counter(job.title for job in jobs.jobs).items():
        if count > 1:
            raise InputError(f"{path}: {count} jobs are named {title!r}: give each its own `name`")
    return jobs


def _complaint(error: ErrorDetails) -> str:
    place = error["loc"]
    if place == ("version",):
        return "`version` must be 1, which is the format that this release reads"
    return complaint(
        error, JobFile if len(place) == 1 else JobTable if place[0] == "jobs" else Settings
    )
