"""Alembic's entry point: runs the migrations on the connection that ``upgrade`` hands over."""

from alembic import context

from results.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
