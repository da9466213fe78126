"""Adds the layers of a chosen dispatch, and its shares of the time and of the roofline."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("choices", Column("layers", Text, nullable=False, server_default="[]"))
    op.add_column("choices", Column("share", Double))
    op.add_column("choices", Column("roofline_share", Double))
