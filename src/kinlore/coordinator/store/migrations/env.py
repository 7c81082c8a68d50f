"""Alembic runs this file, inside the transaction that `database.py` opened."""

from alembic import context

if __name__ == "env_py":  # The name under which Alembic loads it.
    context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
    context.run_migrations()
