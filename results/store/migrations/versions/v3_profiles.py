"""Adds a chosen dispatch's layers and shares, and the features that a target has turned off."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("choices", Column("layers", Text, nullable=False, server_default="[]"))
    op.add_column("choices", Column("share", Double))
    op.add_column("choices", Column("roofline_share", Double))
    op.add_column("targets", Column("disabled", Text, nullable=False, server_default="[]"))
