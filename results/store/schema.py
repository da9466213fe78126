"""The tables. Any change here needs a new file in ``migrations/versions``.

Keys are digests of what identifies a row, so jobs that write at once, and stores that are merged,
agree on them without asking each other.
"""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

REVISIONS = ("1", "2", "3")
"""Every schema that this release can open, the current one last."""

VERSION_TABLE = "tuner_version"
SCALES = tuple(f"scale_{position}" for position in range(7))


class Words(TypeDecorator[str]):
    """Text from users and tools, less what a database refuses: NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "?").encode(errors="replace").decode()


class Data(TypeDecorator[Any]):
    """JSON kept as text, since PostgreSQL's own type has no infinity."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def _key(name: str = "id", *references: ForeignKey) -> Column[int]:
    return Column(name, BigInteger, *references, primary_key=True, autoincrement=False)


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in types.items()]


def _outcome() -> list[Column[Any]]:
    return [
        *_required(status=Text, reason=Words),
        *_optional(cost=Double, noise=Double, compile_seconds=Double),
        *_optional(code_bytes=BigInteger, code_digest=Words),
    ]


metadata = MetaData()

targets = Table(
    "targets",
    metadata,
    _key(),
    *_required(name=Words, triple=Words, cpu=Words, features=Data, threads=Integer),
    *_required(vector_bytes=Integer, measure=Words, l1_bytes=BigInteger, l2_bytes=BigInteger),
    Column("worker_memory_bytes", BigInteger, nullable=False, server_default="0"),
    Column("disabled", Data, nullable=False, server_default="[]"),
)

dispatches = Table(
    "dispatches",
    metadata,
    _key(),
    *_required(signature=Words, scalars=Data, family=Text, sizes=Data, element=Words, facts=Data),
    *_required(**dict.fromkeys(SCALES, Double)),
    Index("dispatches_by_shape", "family", "sizes"),
    Index("dispatches_by_scale", "family", "element", *SCALES, "id"),
)
"""``SCALES`` hold the logarithms of the sizes, by which the database shortlists neighbours."""

subjects = Table(
    "subjects",
    metadata,
    _key(),
    Column("dispatch_id", BigInteger, ForeignKey("dispatches.id"), nullable=False),
    Column("target_id", BigInteger, ForeignKey("targets.id"), nullable=False),
    *_required(flags=Data, strict_fp=Boolean, iree_version=Words),
    Index("subjects_by_dispatch", "dispatch_id", "target_id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("target_id", BigInteger, ForeignKey("targets.id"), nullable=False),
    *_required(workload_id=BigInteger, name=Words, digest=Words, function=Words, inputs=Data),
    *_required(flags=Data, strict_fp=Boolean, iree_version=Words, time=Double),
    *_optional(verdict=Data),
    Index("jobs_by_workload", "workload_id"),
)

trials = Table(
    "trials",
    metadata,
    _key("subject_id", ForeignKey("subjects.id")),
    _key("config_id"),
    *_required(strategy=Words, knobs=Data, time=Double, generator=Words),
    *_outcome(),
    Column("job_id", String(32), ForeignKey("jobs.id")),
    Index("trials_by_cost", "subject_id", "status", "cost"),
    Index("trials_by_job", "job_id"),
)

races = Table(
    "races",
    metadata,
    _key("subject_id", ForeignKey("subjects.id")),
    _key("config_id"),
    *_required(confirmed=Boolean, time=Double, code=Words),
    *_optional(cost=Double, default_cost=Double),
)
"""``code`` says what was raced. A race counts only while its trial has that code."""

builds = Table(
    "builds",
    metadata,
    _key("workload_id"),
    _key("build_id"),
    *_required(flags=Data, spec_digest=Words, time=Double),
    *_outcome(),
)

choices = Table(
    "choices",
    metadata,
    Column("job_id", String(32), ForeignKey("jobs.id"), primary_key=True),
    _key("position"),
    Column("subject_id", BigInteger, ForeignKey("subjects.id"), nullable=False),
    *_required(name=Words, strategy=Words, knobs=Data, calls=BigInteger, borrowed=Boolean),
    *_required(guessed=Boolean),
    *_optional(cost=Double, default_cost=Double),
    *_optional(compile_seconds=Double, default_compile_seconds=Double),
    Column("layers", Data, nullable=False, server_default="[]"),
    *_optional(share=Double, roofline_share=Double),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", String(32), primary_key=True),
    *_required(request=Words, seconds=Double, time=Double),
    *_optional(exported=Words),
    Index("attempts_by_request", "request"),
)
