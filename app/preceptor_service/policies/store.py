"""Stores bundles, which never change, and the record of which one is live for each tutor."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select

from preceptor.core.bundle import MANIFEST_FILE, Bundle, graph_file
from preceptor.core.errors import Conflict, NotFound
from preceptor.core.runtime import BundlePolicy
from preceptor_service import clock
from preceptor_service.storage import audit
from preceptor_service.storage.schema import policies, policy_files, releases
from preceptor_service.tutors.store import add_tutor, read_tutor, read_tutors

Status = Literal["live", "replaced", "rolled back", "stored"]


@dataclass
class Releases:
    """One tutor's promoted versions, oldest first, and apart from them those that were rolled back."""

    promoted: list[str] = field(default_factory=list)
    withdrawn: set[str] = field(default_factory=set)

    @property
    def live(self) -> str | None:
        return self.promoted[-1] if self.promoted else None

    def status(self, version: str) -> Status:
        if version in self.promoted:
            return "live" if version == self.live else "replaced"
        return "rolled back" if version in self.withdrawn else "stored"


class PolicyListing(BaseModel):
    tutor: str
    version: str
    algorithm: str
    status: Status
    added_at: clock.StoredTime


def read_releases(connection: Connection) -> defaultdict[str, Releases]:
    """Replay every tutor's promotions and rollbacks."""
    by_tutor: defaultdict[str, Releases] = defaultdict(Releases)
    for row in connection.execute(select(releases).order_by(releases.c.id)):
        history = by_tutor[row.tutor]
        history.promoted = [version for version in history.promoted if version != row.version]
        if row.promoted:
            history.promoted.append(row.version)
            history.withdrawn.discard(row.version)
        else:
            history.withdrawn.add(row.version)
    return by_tutor


def read_bundle(connection: Connection, version: str) -> Bundle:
    query = select(policy_files.c.name, policy_files.c.content).where(policy_files.c.version == version)
    if files := dict(connection.execute(query).all()):
        return Bundle(files, f"policy {version}")
    raise NotFound(f"there is no policy {version}", "version")


def check_compatible(connection: Connection, tutor: str, version: str) -> None:
    """Raise unless the stored version loads and can serve the tutor as it is registered."""
    definition = read_tutor(connection, tutor).definition
    BundlePolicy(read_bundle(connection, version), definition)


def add_policy(connection: Connection, actor: str, bundle: Bundle, *, live: bool = False) -> str:
    """Store a bundle, register any of its tutors that are new, and return its version."""
    for tutor in bundle.tutors:
        BundlePolicy(bundle, tutor)  # the graph is checked and tried before any lock is taken
    audit.begin_change(connection)
    for tutor in bundle.tutors:
        if tutor.name not in read_tutors(connection):
            add_tutor(connection, actor, tutor)
        read_tutor(connection, tutor.name).definition.check_provides(tutor, bundle.source)
    version, names = bundle.version, [tutor.name for tutor in bundle.tutors]
    if not connection.scalar(select(policies.c.version).where(policies.c.version == version)):
        algorithm = bundle.manifest.algorithm
        connection.execute(
            insert(policies).values(version=version, algorithm=algorithm, tutors=names, added_at=clock.now())
        )
        for name in (MANIFEST_FILE, *map(graph_file, names)):
            connection.execute(
                insert(policy_files).values(version=version, name=name, content=bundle.files[name])
            )
        audit.record(connection, actor, "policy add", version=version)
    for name in names if live else []:
        _make_live(connection, actor, name, version)
    return version


def promote(connection: Connection, actor: str, tutor: str, version: str) -> str:
    """Make a version live for new episodes. Those under way keep their own."""
    check_compatible(connection, tutor, version)
    audit.begin_change(connection)
    _make_live(connection, actor, tutor, version)
    return version


def _make_live(connection: Connection, actor: str, tutor: str, version: str) -> None:
    if read_releases(connection)[tutor].live != version:
        connection.execute(
            insert(releases).values(tutor=tutor, version=version, promoted=True, at=clock.now())
        )
        audit.record(connection, actor, "policy promote", tutor=tutor, version=version)


def roll_back(connection: Connection, actor: str, tutor: str, version: str | None = None) -> str:
    """Withdraw a version, by default the live one. Its open episodes move to the one that is returned."""
    audit.begin_change(connection)
    read_tutor(connection, tutor)
    history = read_releases(connection)[tutor]
    if version and not any(listing.version == version for listing in list_policies(connection, tutor)):
        raise NotFound(f"tutor {tutor} has no policy {version}", "version")
    version = version or history.live
    remaining = [other for other in history.promoted if other != version]
    if not remaining:
        raise Conflict(f"tutor {tutor} has no earlier policy to go back to; promote another first")
    if version not in history.withdrawn:
        check_compatible(connection, tutor, remaining[-1])
        connection.execute(
            insert(releases).values(tutor=tutor, version=version, promoted=False, at=clock.now())
        )
        audit.record(connection, actor, "policy rollback", tutor=tutor, version=version, live=remaining[-1])
    return remaining[-1]


def list_policies(connection: Connection, tutor: str | None = None) -> list[PolicyListing]:
    by_tutor = read_releases(connection)
    return [
        PolicyListing(**row, tutor=name, status=by_tutor[name].status(row["version"]))
        for row in connection.execute(select(policies).order_by(policies.c.added_at)).mappings()
        for name in row["tutors"]
        if tutor in (None, name)
    ]
