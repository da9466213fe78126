"""Keeps counts of instructions out of the fields that are named for seconds."""

from dataclasses import fields, replace
from typing import Any, TypeVar

from tuner.reports import DispatchResult, TargetResult, VariantResult

_Record = TypeVar("_Record", DispatchResult, TargetResult, VariantResult)


def as_counts(result: TargetResult) -> TargetResult:
    """Moves each cost of an emulated target from its ``seconds`` field to that field's twin."""
    return replace(
        _moved(result),
        dispatches=tuple(map(_moved, result.dispatches)),
        variants=tuple(map(_moved, result.variants)),
    )


def _moved(record: _Record) -> _Record:
    changes: dict[str, Any] = {}
    for twin in (each.name for each in fields(record) if each.name.endswith("instructions")):
        name = twin.replace("instructions", "seconds")
        cost = getattr(record, name)
        changes |= {name: None, twin: None if cost is None else round(cost)}
    return replace(record, **changes)
