"""A worker's in-memory copy of the tutors, live policies, open studies and keys."""

import asyncio
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from preceptor.core.errors import Unauthorized
from preceptor.core.policy import PolicyOutput
from preceptor.core.runtime import BundlePolicy
from preceptor_service import clock
from preceptor_service.access import keys
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.access.tokens import read_token
from preceptor_service.enrolment.design import Study
from preceptor_service.enrolment.store import open_studies
from preceptor_service.policies.store import Releases, read_bundle, read_releases
from preceptor_service.storage import schema
from preceptor_service.storage.database import Database
from preceptor_service.tutors.registered import RegisteredTutor
from preceptor_service.tutors.store import read_tutors
from preceptor_service.web.callers import Caller


class NoPolicy(BundlePolicy):
    """Folds the events of a tutor that has no live policy yet. It is never asked to decide."""

    def __init__(self) -> None:
        self.version, self.memory_size, self.profile = "", 1, None

    def step(self, states: Any, inputs: Any, level: Any, allowed: Any, problem: Any = None) -> PolicyOutput:
        return PolicyOutput(np.ones(allowed.shape), states["memory"], states["memory"], level, allowed)


class ConfigCache:
    """Reloads everything whenever the deployment's revision number has changed."""

    pseudonyms: Pseudonyms

    def __init__(self, database: Database) -> None:
        self._database = database
        self.revision, self.erasures = -1, 0
        self.tutors: dict[str, RegisteredTutor] = {}
        self.studies: dict[str, Study] = {}  # by tutor
        self._releases: dict[str, Releases] = {}
        self._policies: dict[tuple[str, str], BundlePolicy] = {}
        self._keys: dict[bytes, Caller] = {}
        self._keys_by_id: dict[str, Caller] = {}
        self._refreshing: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """Reload if the database has changed. Concurrent callers share one query."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())
        await asyncio.shield(self._refreshing)

    async def catch_up(self) -> None:
        """Refresh so as to see all earlier commits, which a query that is already running may have missed."""
        if self._refreshing and not self._refreshing.done():
            await self.refresh()
        await self.refresh()

    async def _refresh(self) -> None:
        if changed := await self._database.with_timeout(_read, self.revision):
            self.revision, self.erasures, self.pseudonyms, *rest = changed
            self._releases, self.tutors, self.studies, self._keys = rest
            self._keys_by_id = {caller.key_id: caller for caller in self._keys.values()}

    async def preload(self) -> None:
        """Load each live policy, so that no decision waits for one."""
        for tutor in list(self.tutors):
            await self.policy(tutor, self.version_for(tutor))

    async def revoke_expired_keys(self) -> None:
        """Revoke for good the keys whose grace period is over."""
        now = clock.now()
        if due := [key.key_id for key in self._keys.values() if key.expires_at and key.expires_at <= now]:
            await self._database.with_timeout(keys.revoke_expired, due, atomic=True)

    async def authenticate(self, credential: bytes) -> Caller:
        """Return the holder of a key or token, or raise `Unauthorized`."""
        if not self.caller(credential):
            await self.catch_up()  # the key may be newer than this cache
        if caller := self.caller(credential):
            return caller
        raise Unauthorized("the key or token is not valid")

    def caller(self, credential: bytes) -> Caller | None:
        """Authenticate from the cache alone. Return None for a key that it does not have."""
        if credential.count(b".") != 2:
            caller = self._keys.get(keys.digest(credential))
        else:
            caller = read_token(self.pseudonyms.token_secret, credential)
            if not (issuer := self._keys_by_id.get(caller.key_id)):
                return None
            issuer.check_current()
        if caller:
            caller.check_current()
        return caller

    def version_for(self, tutor: str, own: str | None = None) -> str:
        """Return an episode's `own` version unless that was rolled back, or else the live one, or else ""."""
        releases = self._releases.get(tutor)
        if own and not (releases and own in releases.withdrawn):
            return own
        return (releases and releases.live) or ""

    def loaded_policy(self, tutor: str, version: str) -> BundlePolicy | None:
        return self._policies.get((tutor, version))

    async def policy(self, tutor: str, version: str) -> BundlePolicy:
        if (tutor, version) not in self._policies:
            policy: BundlePolicy = NoPolicy()
            if version:
                await self.catch_up()  # another worker may have seen the tutor gain features first
                bundle = await self._database.with_timeout(read_bundle, version)
                policy = await asyncio.to_thread(BundlePolicy, bundle, self.tutors[tutor].definition)
            self._policies.setdefault((tutor, version), policy)
        return self._policies[tutor, version]


def _read(connection: Connection, known: int) -> Any:
    """Read the whole configuration, or return None if its revision is still the `known` one."""
    revision = connection.execute(select(schema.deployment.c.revision)).scalar_one()
    if revision == known:
        return None
    rows = connection.execute(select(schema.keys))
    callers = {
        row.digest: Caller(row.id, row.role, row.tutor, 0 if row.revoked else row.expires_at) for row in rows
    }
    # Releases are read before tutors, so that every live policy finds its features.
    found = Pseudonyms.read(connection), dict(read_releases(connection)), read_tutors(connection)
    erasures = connection.scalar(select(func.count()).select_from(schema.erasures))
    return revision, erasures, *found, open_studies(connection), callers
