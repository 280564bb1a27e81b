"""Alembic's entry point. The service supplies the connection, and owns the transaction."""

from alembic import context

from preceptor_service.storage.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
