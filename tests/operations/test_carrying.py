"""What `carry-over` takes from a replaced database. The restore tests run it as the page gives it."""

import shutil

import pytest
from sqlalchemy import delete, select

from preceptor.core.errors import PreceptorError
from preceptor_service.access.keys import revoke_key
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.enrolment.consent import record_consent, withheld
from preceptor_service.enrolment.design import Design
from preceptor_service.enrolment.randomisation import Newcomer, enrol
from preceptor_service.policies.store import promote, read_bundle, read_releases, roll_back
from preceptor_service.recovery import CARRIED, carry_over
from preceptor_service.storage import schema
from preceptor_service.storage.database import Database
from preceptor_service.students.erasure import _add_tombstone
from preceptor_service.studies.opening import close_study, open_study
from tests.support.deployments import Deployment, run_async
from tests.support.policies import remembering


@pytest.fixture
def replaced(tmp_path):
    return Deployment(tmp_path, f"sqlite:///{tmp_path}/replaced.db")


def back_up(replaced):
    shutil.copy(replaced.folder / "replaced.db", replaced.folder / "restored.db")
    restored = Deployment.__new__(Deployment)  # a new one would write a key of its own
    restored.url = f"sqlite:///{replaced.folder}/restored.db"
    return restored


def carry(restored, path):
    async def run():
        database = Database(restored.url, 60)
        try:
            return await carry_over(database, "test", str(path))
        finally:
            await database.close()

    return run_async(run())


def contents(connection):
    tables = {table.name: connection.execute(select(table).order_by(*table.primary_key)) for table in CARRIED}
    return {name: [row for row in rows if "carry-over" not in row] for name, rows in tables.items()}


def test_all_but_the_log_is_as_it_was_before_the_restore(replaced, tmp_path):
    harmful, other = (replaced.add(remembering("algebra", seed=seed)) for seed in (0, 1))
    design = Design(name="trial", tutor="algebra", conditions={"A": harmful, "B": other})
    replaced.call(open_study, "test", design)
    pseudonym = replaced.call(Pseudonyms.read).student
    replaced.call(record_consent, "test", {"withdraws": True, "agrees": False})
    replaced.call(enrol, "trial", [Newcomer(pseudonym("withdraws"), None, None)])
    restored = back_up(replaced)

    replaced.call(record_consent, "test", {"withdraws": False, "agrees": True})
    replaced.call(enrol, "trial", [Newcomer(pseudonym(name), "7b", 0.5) for name in ("withdraws", "silent")])
    replaced.call(close_study, "test", "trial")
    newest = replaced.add(remembering("algebra", seed=2))
    replaced.call(roll_back, "test", "algebra", harmful)
    replaced.add(remembering("geometry"))
    replaced.key("tutor", "geometry")
    replaced.call(revoke_key, "test", replaced.admin.split("_")[1])
    replaced.call(_add_tombstone, "test", pseudonym("erased"))

    assert carry(restored, tmp_path / "replaced.db")["consents"] == 2
    assert restored.call(contents) == replaced.call(contents)
    assert restored.call(withheld, "algebra") == set(map(pseudonym, ("withdraws", "silent", "erased")))
    releases = restored.call(read_releases)["algebra"]
    assert (releases.withdrawn, restored.call(read_bundle, releases.live).version) == ({harmful}, newest)
    assert carry(restored, tmp_path / "replaced.db") == {}


def test_a_late_run_undoes_nothing_that_was_done_since_the_restore(replaced, tmp_path):
    first, second = (replaced.add(remembering("algebra", seed=seed), live=not seed) for seed in (0, 1))
    restored = back_up(replaced)
    replaced.call(promote, "test", "algebra", second)
    replaced.call(record_consent, "test", {"ann": True})
    replaced.call(lambda connection: connection.execute(delete(schema.keys)))  # what called for the restore
    restored.call(roll_back, "test", "algebra", second)
    restored.call(record_consent, "test", {"ann": False})

    carry(restored, tmp_path / "replaced.db")
    assert restored.call(read_releases)["algebra"].live == first
    assert len(restored.call(withheld, "algebra")) == len(restored.call(contents)["keys"]) == 1
    assert carry(restored, tmp_path / "replaced.db") == {}


def test_another_deployment_or_a_damaged_file_changes_nothing(replaced, tmp_path):
    restored = Deployment(tmp_path)
    before = restored.call(contents)
    assert carry(restored, tmp_path / "replaced.db") is None
    (tmp_path / "damaged.db").write_text("not a database " * 20)
    for name, message in (("damaged.db", "cannot be read"), ("absent.db", "no file")):
        with pytest.raises(PreceptorError, match=message):
            carry(restored, tmp_path / name)
    assert restored.call(contents) == before and not (tmp_path / "absent.db").exists()
