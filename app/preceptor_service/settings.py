"""Settings, from `PRECEPTOR_*` environment variables."""

import re
from typing import Annotated, Self
from urllib.parse import parse_qs, urlencode, urlsplit

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from preceptor.core.errors import InvalidInput

ENCODING_ADVICE = "percent-encode any / # ? @ or % in a password"
BAD_PORT = f"its port is not a number up to 65535; {ENCODING_ADVICE}"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PRECEPTOR_", env_ignore_empty=True)

    database_url: str = Field("sqlite:///preceptor.db", repr=False)
    redis_url: str | None = Field(None, repr=False)
    database_timeout: float = Field(0.8, gt=0, description="Seconds that a request waits for the database")
    client_timeout: float = Field(10, gt=0, description="Seconds that a request may stall while it arrives")
    queue_limit: int = Field(2048, gt=0, description="Decisions and events that may wait in one worker")
    key_rate: int = Field(1_500_000, gt=0, description="Requests a minute for one key")
    token_rate: int = Field(600, gt=0, description="Requests a minute for one student's tokens")
    cors_origins: Annotated[list[str], NoDecode] = []

    @field_validator("database_url")
    @classmethod
    def _is_a_database(cls, url: str) -> str:
        if not re.match(r"sqlite:///(?!:memory:).|postgres(ql)?://", url):
            raise ValueError("it must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE")
        if not url.startswith("sqlite"):
            _check_postgres(url)
        return url

    @field_validator("redis_url")
    @classmethod
    def _is_redis(cls, url: str | None) -> str | None:
        if url and not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError(
                "it must start with redis://, rediss:// or unix://; Cluster and Sentinel are not supported"
            )
        if url:
            _check_redis(url)
        return url

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _are_origins(cls, listed: str | list[str]) -> list[str]:
        origins = re.findall(r"[^,\s]+", listed) if isinstance(listed, str) else listed
        if odd := [origin for origin in origins if not re.fullmatch(r"https?://[^/*]+/?", origin)]:
            raise ValueError(f"{odd[0]} is not an origin such as https://tutor.example.edu")
        return [origin.rstrip("/").lower() for origin in origins]

    @classmethod
    def load(cls) -> Self:
        """Read the environment, or raise `InvalidInput` with the name of the variable at fault."""
        try:
            return cls()
        except ValidationError as error:
            problem = InvalidInput.from_validation(error)
            name, _, reason = problem.message.partition(":")
            raise InvalidInput(f"PRECEPTOR_{name.upper()}:{reason}") from None


# The libraries' own messages would quote the text, which is often part of a password.
def _check_postgres(url: str) -> None:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        given = conninfo_to_dict(url)
    except ProgrammingError as error:
        if unknown := re.search(r'invalid URI query parameter: "(\w+)"', str(error)):
            raise ValueError(
                f"{unknown[1]} is not a connection parameter of Postgres; "
                "remove it, or give a server setting as options=-cNAME%3DVALUE"
            ) from None
        raise ValueError(f"it is not a valid URL; {ENCODING_ADVICE}") from None
    if "@" in str(given.get("host", "")).lstrip("@"):
        raise ValueError(f"its host has an @; {ENCODING_ADVICE}")
    for port in filter(None, str(given.get("port", "")).split(",")):
        if not (port.isdecimal() and int(port) <= 65535):
            raise ValueError(BAD_PORT)
    if not re.fullmatch(r"-?\d+", str(given.get("connect_timeout", 0))):
        raise ValueError("its connect_timeout is not a whole number of seconds")


def _check_redis(url: str) -> None:
    from redis import RedisError
    from redis.asyncio import ConnectionPool

    parts = urlsplit(url)
    try:
        _ = parts.port
    except ValueError:
        raise ValueError(BAD_PORT) from None
    for name, values in parse_qs(parts.query).items():
        scheme, query = f"{parts.scheme}://", urlencode({name: values[0]})
        try:
            ConnectionPool.from_url(f"{scheme}host/0?{query}").make_connection()  # which opens no socket
        except (TypeError, ValueError, RedisError):
            raise ValueError(f"its parameter {name} is unknown to {scheme}, or has a bad value") from None
