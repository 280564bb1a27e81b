"""Ids that a frontend chose are never stored: only keyed hashes of them, stable within a deployment."""

from hashlib import blake2b
from typing import Self

from sqlalchemy import Connection, select

from preceptor_service.storage.schema import assignments, deployment, erasures, events


class Pseudonyms:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.token_secret = blake2b(key=secret, person=b"token").digest()

    @classmethod
    def read(cls, connection: Connection) -> Self:
        return cls(connection.execute(select(deployment.c.secret)).scalar_one())

    # The leading letter keeps a spreadsheet from reading a pseudonym as a number.
    def student(self, student: str) -> str:
        return (
            "s" + blake2b(student.encode(), key=self._secret, person=b"student", digest_size=10).hexdigest()
        )

    def episode(self, student: str, episode: str | None) -> str:
        if episode is None:
            return ""
        name = f"{student}\0{episode}".encode()
        return "e" + blake2b(name, key=self._secret, person=b"episode", digest_size=6).hexdigest()


def is_known(connection: Connection, pseudonym: str) -> bool:
    """Whether anything is on record of this student. If not, the id is probably misspelt."""
    tables = (events, assignments, erasures)
    return any(
        connection.scalar(select(t.c.student).where(t.c.student == pseudonym).limit(1)) for t in tables
    )
