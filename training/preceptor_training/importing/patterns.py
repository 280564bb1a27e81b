"""Finds the columns that an option lists, by name or by a pattern such as Prior*."""

import re

from preceptor.core.errors import InvalidInput, some
from preceptor.core.tables.table import Table


def select(table: Table, entries: list[str], among: list[str]) -> tuple[list[str], set[str]]:
    """The columns that names and patterns stand for, and which of them were named. Patterns match `among`."""
    columns, named = [], set()
    for entry in split_names(table, entries):
        if is_pattern(table, entry):
            pattern = re.escape(entry).replace(r"\*", ".*").replace(r"\?", ".")
            if not (matches := [name for name in among if re.fullmatch(pattern, name, re.IGNORECASE)]):
                raise InvalidInput(f"{entry} matches none of the columns {some(among, 20)}")
            columns += matches
        else:
            columns.append(table.find(entry))
            named.add(columns[-1])
    return list(dict.fromkeys(columns)), named


def split_names(table: Table, entries: list[str]) -> list[str]:
    """Each entry is a list with commas, unless the whole of it is a column's name."""
    lists = ([entry] if entry in table.columns else entry.split(",") for entry in entries)
    return [name.strip() for names in lists for name in names if name.strip()]


def is_pattern(table: Table, entry: str) -> bool:
    return ("*" in entry or "?" in entry) and table.get(entry) is None
