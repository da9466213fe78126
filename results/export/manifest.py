"""The format of ``configs.json``. Fields may be added; any other change needs a new version."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from dispatch_ir.families.summary import SIZE_NAMES, Summary
from dispatch_ir.rules import LayerChoice
from dispatch_ir.target import Target
from results.errors import ResultsError
from results.records import Choice, Precision, Subject, Verdict, Workload
from search_spaces.space import Config, Knob

FORMAT_VERSION = 1

FILE_NAME = r"\w[\w.-]*"
"""Of a file that a custom kernel exports."""


class _Costs(BaseModel):
    cost: float | None
    default_cost: float | None
    compile_seconds: float | None
    default_compile_seconds: float | None


class _Dispatch(_Costs):
    name: str
    signature: str
    scalars: tuple[int | float, ...]
    summary: Summary
    flags: tuple[str, ...]
    calls: int
    strategy: str
    knobs: dict[str, Knob]
    origin: Literal["measured", "borrowed", "guessed"]
    layers: tuple[str, ...] = ()
    share: float | None = None
    roofline_share: float | None = None

    @model_validator(mode="after")
    def _has_its_sizes(self) -> "_Dispatch":
        if len(self.summary.sizes) != len(SIZE_NAMES[self.summary.family]):
            raise ValueError(f"wrong number of sizes for {self.summary.family}")
        return self


class _Program(BaseModel):
    name: str
    digest: str
    function: str
    inputs: tuple[str, ...]
    flags: tuple[str, ...]


class _Manifest(_Costs):
    iree_version: str
    target: Target
    program: _Program
    strict_fp: bool
    flags: tuple[str, ...]
    variant: tuple[str, ...]
    stock_cost: float | None
    noise: float | None
    rewrites: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    fixed_cache: bool = False
    files: tuple[Annotated[str, Field(pattern=f"^{FILE_NAME}$")], ...] = ()
    timed: bool = True
    call_costs: tuple[float, ...] = ()
    peer: str = ""
    peer_costs: tuple[float, ...] = ()
    run_inputs: tuple[str, ...] = ()
    layer_choices: tuple[LayerChoice, ...] = ()
    precision: Precision | None = None
    dispatches: tuple[_Dispatch, ...]


def dump(workload: Workload, verdict: Verdict) -> str:
    """Gives the text of ``configs.json``."""
    document = {
        "format_version": FORMAT_VERSION,
        "iree_version": workload.iree_version,
        "target": asdict(workload.target),
        "program": _take(workload, _Program),
        "strict_fp": workload.strict_fp,
        **_take(verdict, _Manifest),
        "dispatches": [_entry(choice) for choice in verdict.choices],
    }
    return json.dumps(document, indent=2, default=asdict) + "\n"


def load(text: str, path: Path) -> tuple[Workload, Verdict]:
    """Reads the text of ``configs.json``. The path is for messages."""
    manifest = _validate(text, path)
    workload = Workload(
        target=manifest.target,
        strict_fp=manifest.strict_fp,
        iree_version=manifest.iree_version,
        **dict(manifest.program),
    )
    choices = tuple(_choice(entry, workload) for entry in manifest.dispatches)
    return workload, Verdict(choices=choices, **_give(manifest, Verdict))


def damaged(path: Path, cause: str) -> ResultsError:
    return ResultsError(f"{path} is damaged ({cause}): write it again with `tuner export`")


def _validate(text: str, path: Path) -> _Manifest:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"not JSON: {error}") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise damaged(path, "it has no format_version")
    if version > FORMAT_VERSION:
        raise ResultsError(
            f"{path} is from a newer release of lowering-tuner "
            f"(format {version}; this one reads up to {FORMAT_VERSION}): upgrade"
        )
    try:
        return _Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _entry(choice: Choice) -> dict[str, Any]:
    return {
        "name": choice.name,
        "description": choice.subject.summary.description,
        **_take(choice.subject, _Dispatch),
        "summary": asdict(choice.subject.summary),
        "strategy": choice.config.strategy,
        "knobs": dict(choice.config.knobs),
        "origin": choice.origin,
        **_take(choice, _Dispatch),
    }


def _choice(entry: _Dispatch, workload: Workload) -> Choice:
    subject = Subject(
        workload.target,
        strict_fp=workload.strict_fp,
        iree_version=workload.iree_version,
        **_give(entry, Subject),
    )
    config = Config(entry.strategy, entry.knobs)
    origin: dict[str, Any] = {name: entry.origin == name for name in ("borrowed", "guessed")}
    return Choice(subject=subject, config=config, **origin, **_give(entry, Choice))


def _take(record: object, model: type[BaseModel]) -> dict[str, Any]:
    """Gives the fields of a record that the format has under the same name."""
    return {name: value for name, value in vars(record).items() if name in model.model_fields}


def _give(model: BaseModel, record: type) -> dict[str, Any]:
    """Gives the fields of a model that a record has under the same name."""
    values = dict(model)
    return {each.name: values[each.name] for each in fields(record) if each.name in values}
