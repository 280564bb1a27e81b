"""Pseudonyms: the keyed hashes that are stored in place of a frontend's student and episode ids."""

from hashlib import blake2b
from typing import Self

from sqlalchemy import Connection, select

from preceptor_service.storage.schema import deployment


class Pseudonyms:
    """Hashes ids with a deployment's secret, from which the key that signs tokens is also derived."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.token_secret = blake2b(key=secret, person=b"token").digest()

    @classmethod
    def read(cls, connection: Connection) -> Self:
        return cls(connection.execute(select(deployment.c.secret)).scalar_one())

    def student(self, student: str) -> str:
        digest = blake2b(student.encode(), key=self._secret, person=b"student", digest_size=10)
        return "s" + digest.hexdigest()  # the letter keeps a spreadsheet from reading it as a number

    def episode(self, student: str, episode: str | None) -> str:
        if episode is None:
            return ""
        name = f"{student}\0{episode}".encode()
        return "e" + blake2b(name, key=self._secret, person=b"episode", digest_size=6).hexdigest()
