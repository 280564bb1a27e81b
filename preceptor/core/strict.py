"""The base model for user input, in which a misspelt field is an error and is never silently ignored."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel


class Strict(BaseModel, extra="forbid"):
    pass


def trim_unknown(given: Any, fields: Collection[str]) -> Any:
    """Drop all unknown keys but the first. Validation then fails quickly, however many there were."""
    if not isinstance(given, dict) or len(given) <= len(fields):
        return given
    unknown = next(name for name in given if name not in fields)
    return {name: given[name] for name in (*fields, unknown) if name in given}
