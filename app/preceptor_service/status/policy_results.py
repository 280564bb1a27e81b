"""Reads what a policy's training measured, and what retraining found on new students."""

from collections.abc import Collection, Iterator
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from preceptor.core.bundle import MANIFEST_FILE
from preceptor_service.storage.schema import policy_files, retrainings

LATEST_RETRAININGS = 5
LONGEST_LIST = 8


def training_results(connection: Connection, tutor: str, version: str) -> list[tuple[str, str]]:
    """Return labels and values, without what a shared bundle says of its other tutors."""
    stored = policy_files.c.version == version, policy_files.c.name == MANIFEST_FILE
    manifest = orjson.loads(connection.execute(select(policy_files.c.content).where(*stored)).scalar_one())
    others = {entry["definition"]["name"] for entry in manifest["tutors"]} - {tutor}
    return [
        (" ".join(word for word in path if word != tutor).replace("_", " "), value)
        for path, value in _leaves((), manifest["results"], others)
    ]


def latest_retrainings(connection: Connection, tutor: str) -> list[Row[Any]]:
    own = select(retrainings).where(retrainings.c.tutor == tutor)
    return list(connection.execute(own.order_by(retrainings.c.attempt.desc()).limit(LATEST_RETRAININGS)))


def figure(value: Any) -> str:
    """Format a value for the page."""
    match value:
        case None:
            return "unknown"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return str(value)


def _leaves(
    path: tuple[str, ...], value: Any, hidden: Collection[str]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Flatten nested results, and skip long lists and tables, such as learning curves."""
    if isinstance(value, dict):
        for name in [name for name in value if name not in hidden]:
            yield from _leaves((*path, name), value[name], hidden)
    elif not isinstance(value, list):
        yield path, figure(value)
    elif 0 < len(value) <= LONGEST_LIST and not any(isinstance(item, dict | list) for item in value):
        yield path, ", ".join(figure(item) for item in value if item not in hidden)
