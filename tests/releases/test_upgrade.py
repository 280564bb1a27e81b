"""What the migrations make of a database from 0.1.0."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from alembic import command

from preceptor_service.storage.migrating import alembic_config
from tests.support.deployments import Deployment

KEPT = Path(__file__).parent / "0.1.0"


def test_old_rows_count_as_the_backend_s_and_ended_keys_are_revoked(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((KEPT / "preceptor.db.gz").read_bytes()))
    with closing(sqlite3.connect(path, isolation_level=None)) as old:
        rows = old.execute("SELECT * FROM events").fetchall()
        for name, end in (("ended", 1), ("in grace", 2**62)):
            old.execute("INSERT INTO keys VALUES (?, x'00', 'tutor', NULL, NULL, 1, ?)", (name, end))

    with Deployment(tmp_path, f"sqlite:///{path}") as deployment:
        deployment.call(lambda connection: command.check(alembic_config(connection)))

    with closing(sqlite3.connect(path)) as new:
        assert rows and new.execute("SELECT * FROM events").fetchall() == [
            (*row, False, None) for row in rows
        ]
        revoked = dict(new.execute("SELECT id, revoked FROM keys"))
    in_use = json.loads((KEPT / "facts.json").read_text())["key"].split("_")[1]
    assert [revoked[name] for name in ("ended", "in grace", in_use)] == [True, False, False]
