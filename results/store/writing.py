"""Adds rows. What happens when a key is stored already is decided here, for jobs and merges."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnCollection,
    ColumnElement,
    Connection,
    Executable,
    Integer,
    Table,
    case,
    literal_column,
)

from dispatch_ir.families.summary import Family
from executors.outcome import KILLED, TERMINATED, Status
from results.store import schema
from results.store.rows import Row


def put(connection: Connection, table: Table, rows: Sequence[Row]) -> int:
    """Stores rows, and counts those that were new or replaced an older one."""
    if not rows:
        return 0
    return connection.execute(_upsert(table, connection.dialect.name), rows).rowcount


@cache
def _upsert(table: Table, dialect: str) -> Executable:
    insert: Any
    if dialect == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert
    statement = insert(table).execution_options(preserve_rowcount=True)
    condition = _replaces(table, statement.excluded)
    if condition is not None:
        values = {each.name: statement.excluded[each.name] for each in table.c}
        statement = statement.on_conflict_do_update(
            index_elements=list(table.primary_key), set_=values, where=condition
        )
    else:
        statement = statement.on_conflict_do_nothing()
    upsert: Executable = statement
    return upsert


def _replaces(
    table: Table, new: ColumnCollection[str, ColumnElement[Any]]
) -> ColumnElement[bool] | None:
    """Says when a new row takes the place of a stored one. None is never."""
    old = table.c
    if table is schema.trials:
        is_same = old.generator == new.generator
        return (is_same & (_weight(old) < _weight(new))) | (~is_same & (old.time < new.time))
    if table is schema.dispatches:  # The first release filed normalizations under softmax.
        return (old.family == Family.SOFTMAX.value) & (new.family == Family.NORMALIZATION.value)
    if table is schema.attempts:
        return old.seconds < new.seconds
    if table is schema.races or table is schema.builds:
        return old.time < new.time
    if table is schema.jobs:
        return old.verdict.is_(None) & new.verdict.is_not(None)
    return None


def _weight(trial: ColumnCollection[str, ColumnElement[Any]]) -> ColumnElement[int]:
    """A kill says nothing, and a timeout little. One wrong result outweighs any right one."""
    weights = {Status.COMPILE_TIMEOUT: 0, Status.RUN_TIMEOUT: 1, Status.WRONG_RESULT: 3}
    cases = [
        (trial.status == literal_column(f"'{name}'"), literal_column(str(weight), Integer))
        for name, weight in weights.items()
    ]
    return case(
        (trial.reason.contains(KILLED) | trial.reason.contains(TERMINATED), literal_column("-1")),
        *cases,
        else_=literal_column("2"),
    )
