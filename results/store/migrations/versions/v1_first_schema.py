"""The first schema. A migration is frozen, so it shares nothing with ``schema.py``."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, String, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    _create_subjects()
    _create_jobs()
    _create_trials()


def _create_subjects() -> None:
    scales = "scale_0 scale_1 scale_2 scale_3 scale_4 scale_5 scale_6"
    op.create_table(
        "targets",
        _key("id"),
        *_columns(Text, "name triple cpu features measure"),
        *_columns(Integer, "threads vector_bytes"),
        *_columns(BigInteger, "l1_bytes l2_bytes"),
    )
    op.create_table(
        "dispatches",
        _key("id"),
        *_columns(Double, scales),
        *_columns(Text, "family element sizes signature scalars facts"),
    )
    op.create_index("dispatches_by_shape", "dispatches", ["family", "sizes"])
    op.create_index("dispatches_by_scale", "dispatches", f"family element {scales} id".split())
    op.create_table(
        "subjects",
        _key("id"),
        _reference("dispatch_id", "dispatches"),
        _reference("target_id", "targets"),
        *_columns(Text, "flags iree_version"),
        *_columns(Boolean, "strict_fp"),
    )
    op.create_index("subjects_by_dispatch", "subjects", ["dispatch_id", "target_id"])


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        Column("id", String(32), primary_key=True),
        _reference("target_id", "targets"),
        *_columns(BigInteger, "workload_id"),
        *_columns(Text, "name digest function inputs flags iree_version"),
        *_columns(Boolean, "strict_fp"),
        *_columns(Double, "time"),
        Column("verdict", Text),
    )
    op.create_index("jobs_by_workload", "jobs", ["workload_id"])
    op.create_table(
        "builds",
        _key("workload_id"),
        _key("build_id"),
        *_columns(Text, "flags spec_digest"),
        *_outcome(),
    )
    op.create_table(
        "choices",
        Column("job_id", String(32), ForeignKey("jobs.id"), primary_key=True),
        _key("position"),
        _reference("subject_id", "subjects"),
        *_columns(Text, "name strategy knobs"),
        *_columns(BigInteger, "calls"),
        *_columns(Boolean, "borrowed"),
        *_columns(Double, "cost default_cost compile_seconds default_compile_seconds", True),
    )


def _create_trials() -> None:
    op.create_table(
        "trials",
        _key("subject_id", ForeignKey("subjects.id")),
        _key("config_id"),
        *_columns(Text, "strategy knobs"),
        *_outcome(),
        Column("job_id", String(32), ForeignKey("jobs.id")),
    )
    op.create_index("trials_by_cost", "trials", ["subject_id", "status", "cost"])
    op.create_index("trials_by_job", "trials", ["job_id"])
    op.create_table(
        "races",
        _key("subject_id", ForeignKey("subjects.id")),
        _key("config_id"),
        *_columns(Boolean, "confirmed"),
        *_columns(Double, "time"),
        *_columns(Double, "cost default_cost", True),
    )


def _key(name: str, *references: ForeignKey) -> Column[int]:
    return Column(name, BigInteger, *references, primary_key=True, autoincrement=False)


def _reference(name: str, table: str) -> Column[int]:
    return Column(name, BigInteger, ForeignKey(f"{table}.id"), nullable=False)


def _columns(kind: Any, names: str, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


def _outcome() -> list[Column[Any]]:
    return [
        *_columns(Text, "status reason"),
        *_columns(Double, "time"),
        *_columns(Double, "cost noise compile_seconds", True),
        Column("code_bytes", BigInteger),
        Column("code_digest", Text),
    ]
