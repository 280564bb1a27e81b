"""Spells the library's options as flags, for the messages that the command line prints."""

import shlex
from typing import Any

# The flags that differ from their Python keywords.
FLAGS = {"classes": "class", "settings": "set", "earlier": "with"}


def as_flag(name: str, value: Any) -> str:
    """Return text that can be pasted into a shell."""
    flag = "--" + FLAGS.get(name, name).replace("_", "-")
    if value is None or value is True:
        return flag
    if isinstance(value, dict):
        return " ".join(as_flag(name, f"{key}={setting}") for key, setting in value.items())
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return f"{flag} {shlex.quote(f'{value:g}' if isinstance(value, float) else str(value))}"
