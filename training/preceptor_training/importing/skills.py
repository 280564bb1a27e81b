"""Reads the skills of each step. A skill's name is data: only the spaces around it are removed."""

import ast
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from preceptor.core.tables.vocabulary import NO_LABEL
from preceptor_training.importing.request import Ambiguous, Request

# Punctuation may be part of a name, so it is never taken for a separator without asking.
SEPARATORS, PUNCTUATION = ("|", "~~"), (";", ",")
QUOTED = r"""(?:"[^"\\\n\r\0]*"|'[^'\\\n\r\0]*')"""
QUOTED_LIST = re.compile(rf"\[ *(?:{QUOTED}(?: *, *{QUOTED})* *)?\]")


def skill_lists(cells: pd.Series, request: Request) -> tuple[np.ndarray, list[list[str]]]:
    """Return each step's position among the distinct lists of skills, and those lists."""
    codes, distinct = pd.factorize(cells.fillna(""))
    known = set((request.tutor.skills if request.tutor else None) or ())
    lists = {cell: ast.literal_eval(cell) for cell in distinct if QUOTED_LIST.fullmatch(cell)}
    lists |= {cell: [cell] for cell in distinct if cell in known}
    joined = [cell for cell in distinct if cell not in lists]
    separator = _separator(joined) if request.skill_separator is None else request.skill_separator
    lists |= {cell: cell.split(separator) if separator else [cell] for cell in joined}
    # A dash by itself marks an empty cell, unless it is also listed beside other skills.
    known |= {name.strip() for names in lists.values() if len(names) > 1 for name in names} - {""}
    return codes, [
        [name for name in map(str.strip, lists[cell]) if name in known or name.lower() not in NO_LABEL]
        for cell in distinct
    ]


def _separator(cells: Collection[str]) -> str:
    """Return the separator that the cells clearly use, or an empty string where each cell is one name."""

    def examples(marks: tuple[str, ...]) -> dict[str, str]:
        return {mark: cell for cell in cells for mark in marks if _separates(mark, cell)}

    found = examples(SEPARATORS)
    if len(found) == 1:
        (mark,) = found
        if all(_separates(mark, cell) and not cell.startswith(mark) for cell in cells if mark in cell):
            return mark
    if not (found := found or examples(PUNCTUATION)):
        return ""
    raise Ambiguous(
        f"the skills {next(iter(found.values()))[:100]!r} could be one name or several.",
        {
            **{f"If {mark!r} parts the skills": {"skill_separator": mark} for mark in found},
            "If each cell is one skill": {"skill_separator": ""},
        },
    )


def _separates(mark: str, cell: str) -> bool:
    """Whether a cell has the mark outside all brackets, unlike the bar in P(A|B)."""
    count = 1
    while count:
        cell, count = re.subn(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}", "", cell)
    return mark in cell
