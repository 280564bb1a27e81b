"""Finds the row that names the columns, among a file's first rows and below any title."""

from collections.abc import Sequence
from statistics import median

from preceptor.core.tables.vocabulary import plain

SEARCHED_ROWS = 100


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> tuple[int, int]:
    """Give the header's position, and how many of the expected names it has.

    It is the first row with the most of them; without any, the first about as full as the fullest.
    """
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return 0, 0
    usual, names = median(filter(None, filled)), set(map(plain, expected))
    ranks = [
        (len(names & set(map(plain, row))) * (count > usual / 2), count >= 0.7 * max(filled))
        for row, count in zip(rows, filled, strict=True)
    ]
    return ranks.index(max(ranks)), max(ranks)[0]
