"""Spells an option in a message the way that the caller would type it.

The library names options by their Python keywords. The command line sets its own spelling, so that no
layer below it knows a flag's name.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Spelling = Callable[[str, Any], str]


def as_keyword(name: str, value: Any) -> str:
    if name == "settings" and isinstance(value, dict):  # `train` takes each setting as a keyword
        return ", ".join(as_keyword(*setting) for setting in value.items())
    return f"`{name}`" if value is None else f"{name}={value!r}"


spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


def option(name: str, value: Any = None) -> str:
    """Return `max_score=20` in Python, and `--max-score 20` on the command line.

    A value may also be true for a switch, a list, or a dictionary of settings.
    """
    return spelling.get()(name, value)
