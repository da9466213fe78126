"""The results of a benchmark so far, saved after each case so that a run can be resumed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ValidationError

from tuner.errors import InputError

Row = TypeVar("Row")


@dataclass(frozen=True)
class Conditions:
    """What must agree for the results of two runs to share a table."""

    cpu: str
    threads: int
    budget_seconds: float

    def __str__(self) -> str:
        return f"{self.cpu}, --threads {self.threads}, --budget {self.budget_seconds:g}s"


class Journal(BaseModel, Generic[Row]):
    """What ``--json`` writes. Each case has a result, or the reason why it has none."""

    conditions: Conditions
    results: dict[str, Row] = {}
    failures: dict[str, str] = {}

    @classmethod
    def resume(cls, path: Path | None, conditions: Conditions) -> Self:
        """Reads the file if there is one, and refuses one from another kind of run."""
        if path is None or not path.exists():
            return cls(conditions=conditions)
        try:
            journal = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is not from this benchmark: give another --json") from None
        if journal.conditions != conditions:
            raise InputError(f"{path} was measured with {journal.conditions}: give another --json")
        return journal

    def forget(self, name: str) -> None:
        """Drops what is known about a case."""
        records: tuple[dict[str, Any], ...] = self.results, self.failures
        for each in records:
            each.pop(name, None)

    def save(self, path: Path | None) -> None:
        """Replaces the file in one step."""
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{path.name}.partial")
            draft.write_text(self.model_dump_json(indent=2) + "\n")
            draft.replace(path)
