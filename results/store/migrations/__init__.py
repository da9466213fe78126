"""The schema's history, applied by Alembic. Imported only to create or upgrade a store."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

_ALEMBIC_IS_GLOBAL = threading.Lock()


def upgrade(connection: Connection) -> None:
    """Brings a database to the current schema inside the connection's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC_IS_GLOBAL:
        command.upgrade(config, "head")
