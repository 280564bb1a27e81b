"""Lists how people spell names, flags and missing values."""

import re
import unicodedata
from collections.abc import Iterable

# "none" is left out: it is a fair name for an action or a condition, though never for a number.
NO_LABEL = ["", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "\\n"]
NO_LABEL += ["-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "."]
NO_VALUE = [*NO_LABEL, "none", "nil", "missing", "unknown", "undefined", "-nan"]

FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "correct"], 1.0),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n", "incorrect"], 0.0),
}

# 1.23457E+11, or a float too long to be exact. A hexadecimal id such as 12e45678 has no such mark or sign.
ROUNDED_ID = r"-?(?:\d(?:[.,]\d+)?[eE]\+\d\d+|\d[.,]\d+[eE]\d\d|\d{17,}[.,]0+)"
ROUNDED_ID_REASON = (
    "is an id that was rounded like a number, so digits may be lost; "
    "take the ids from their source again, and keep the column as text"
)


def plain(name: str) -> str:
    """Remove the letter case, spaces, underscores and full stop in which a name's spellings differ."""
    return re.sub(
        r"[\s_]+|(?<=[^\W\d])-(?=\s*\w)|(?<=\w)\.$", "", unicodedata.normalize("NFKC", name)
    ).casefold()


def spelled_like(name: str, names: Iterable[str]) -> list[str]:
    """Give the names that `name` may mean, or only itself if it is among them."""
    alike = [other for other in names if plain(other) == plain(name)]
    return [name] if name in alike else alike
