"""Record which rows came from a student's token, which keys are revoked, and when a tutor changed."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Nothing says who sent the older rows, so they count as the backend's and export as they did.
    op.add_column("events", sa.Column("by_token", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("events", sa.Column("claimed_cohort", sa.Text()))
    op.add_column("tutors", sa.Column("changed_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("keys", sa.Column("revoked", sa.Boolean(), nullable=False, server_default=sa.false()))
    keys = sa.table("keys", sa.column("revoked", sa.Boolean()), sa.column("expires_at", sa.BigInteger()))
    op.execute(keys.update().where(keys.c.expires_at <= time.time_ns() // 1000).values(revoked=True))
