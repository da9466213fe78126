"""Adds a trial's generator, a race's code, guessed choices, worker memory and attempts at jobs."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, String, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("trials", Column("generator", Text, nullable=False, server_default=""))
    op.add_column("races", Column("code", Text, nullable=False, server_default=""))
    op.execute(
        "UPDATE races SET code = COALESCE((SELECT code_digest FROM trials WHERE "
        "trials.subject_id = races.subject_id AND trials.config_id = races.config_id), '')"
    )
    op.add_column("choices", Column("guessed", Boolean, nullable=False, server_default=false()))
    memory = Column("worker_memory_bytes", BigInteger, nullable=False, server_default="0")
    op.add_column("targets", memory)
    op.create_table(
        "attempts",
        Column("id", String(32), primary_key=True),
        Column("request", Text, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("time", Double, nullable=False),
        Column("exported", Text),
    )
    op.create_index("attempts_by_request", "attempts", ["request"])
