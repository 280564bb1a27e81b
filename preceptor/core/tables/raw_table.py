"""Holds a user's table. A column is parsed only when asked for, as the kind that the caller needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from preceptor.core.columns import LARGEST_NUMBER, Kind
from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.tables import numbers, times
from preceptor.core.tables.cells import as_text, column_names, holds_numbers, stripped
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.vocabulary import (
    FLAGS,
    NO_LABEL,
    NO_VALUE,
    ROUNDED_ID,
    ROUNDED_ID_REASON,
    plain,
    spelled_like,
)

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class RawTable:
    """A table's methods take a column by any spelling that `find` accepts, and give a value for each row."""

    source: str
    columns: list[str]
    rows: int
    load: Callable[[str], pa.ChunkedArray]
    place: Callable[[int], str]  # a row's place in the file, such as "line 12"
    separator: str = ""
    decimal: str | None = None  # the decimal mark, if the user named it
    free_text: Callable[[str], None] = lambda name: None  # drops a column that `numbers` has parsed

    def __len__(self) -> int:
        return self.rows

    def select(self, kept: np.ndarray) -> Self:
        """Give the rows where `kept` is true, which still know their places in the file."""
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        return replace(
            self,
            rows=len(rows),
            load=lambda name: self.load(name).filter(kept),
            place=lambda row: self.place(rows[row]),
        )

    def with_column(self, name: str, cells: pa.ChunkedArray) -> Self:
        """Give the table with this column added or replaced."""
        columns = self.columns if name in self.columns else [*self.columns, name]
        return replace(self, columns=columns, load=lambda one: cells if one == name else self.load(one))

    def get(self, name: str) -> str | None:
        """Give the column that `name` means, whatever its letter case, spaces and underscores, or None."""
        alike = [name] if name in self.columns else spelled_like(name, self.columns)
        if len(alike) > 1:
            raise InvalidInput(f"{self.source} has several columns like {name}: {some(alike)}; rename one")
        return alike[0] if alike else None

    def find(self, name: str) -> str:
        if (column := self.get(name)) is None:
            close = get_close_matches(name, self.columns, 1)
            hint = f"did you mean {close[0]}?" if close else f"its columns are {some(self.columns, 20)}"
            if self.separator and len(self.columns) == 1:
                hint += f"; if that is several, name their separator with {option('delimiter')}"
            raise InvalidInput(f"{self.source} has no column {name}; {hint}")
        return column

    def cells(self, name: str) -> pa.ChunkedArray:
        return self.load(self.find(name))

    def refuse(self, name: str, wrong: np.ndarray | pd.Series, reason: str) -> None:
        """Raise for the first row where `wrong` is true, if any, naming its line and its value."""
        if wrong.any():
            row = int(wrong.argmax())
            value = self.strings(name).fillna("")[row]
            cell = repr(value[:60]) if value else "an empty cell"
            raise InvalidInput(f"{self.source}, {self.place(row)}, column {self.find(name)}: {cell} {reason}")

    def parse(self, name: str, kind: Kind) -> pd.Series:
        return {"text": self.text, "number": self.numbers, "flag": self.flags, "time": self.times}[kind](name)

    def verbatim(self, name: str) -> pd.Series:
        return pd.Series(as_text(self.cells(name)), dtype="str")

    def strings(self, name: str) -> pd.Series:
        """Give any column as text without stray spaces. Only an empty cell is missing."""
        return stripped(self.cells(name), [""])

    def ids(self, name: str) -> pd.Series:
        """Give text in which 007 and NA are ids. An id that was rounded like a number is refused."""
        ids = self.strings(name)
        self.refuse(name, ids.str.fullmatch(ROUNDED_ID), ROUNDED_ID_REASON)
        return ids

    def text(self, name: str) -> pd.Series:
        """Give text in which NA, null and their like are missing."""
        return stripped(self.cells(name), NO_LABEL)

    def words(self, name: str, known: Sequence[str] | None = None) -> pd.Series:
        """Give labels such as actions, each in one spelling: that of `known`, or else the commonest."""
        cells = self.strings(name)
        written = list(cells.value_counts().index)
        spelling = {word: alike[0] for word in written if (alike := spelled_like(word, known or []))}
        others = [word for word in written if word not in spelling and word.lower() not in NO_LABEL]
        if known is not None:
            self.refuse(name, cells.isin(others), f"is not one of {some(list(known))}")
        commonest = {plain(word): word for word in reversed(others)}
        return cells.map(spelling | {word: commonest[plain(word)] for word in others}).astype("str")

    def flags(self, name: str) -> pd.Series:
        column = self.cells(name)
        if pa.types.is_boolean(column.type):
            return column.to_pandas(types_mapper=lambda _: pd.BooleanDtype())
        cells = stripped(column, NO_VALUE)
        values = cells.str.lower().map(FLAGS).astype("float64")
        self.refuse(name, cells.notna() & values.isna(), "is neither true nor false (yes or no, 1 or 0)")
        return values.astype("boolean")

    def numbers(self, name: str, out_of: float = 1) -> pd.Series:
        """Give finite floats divided by `out_of`, NaN where missing. 85% is 0.85, and true is 1."""
        values = self._floats(name, out_of)
        reason = f"is infinite or too large (beyond {LARGEST_NUMBER:g}); correct it or leave the cell empty"
        self.refuse(name, np.abs(values) > LARGEST_NUMBER, reason)
        return pd.Series(values, copy=False)

    def is_numeric(self, name: str) -> bool:
        """Whether most of what a column holds is numbers, or all of it true and false."""
        column = self.cells(name)
        if holds_numbers(column.type):
            return True
        if column.null_count < len(column) and len(column) > SAMPLE_ROWS:
            column = column.drop_null()
            column = column.take(np.linspace(0, len(column) - 1, SAMPLE_ROWS).astype(int))
        if numbers.parse_plain(as_text(column), ".") is not None:
            return True
        cells = stripped(column, NO_VALUE).dropna()
        is_flag, is_number = cells.str.lower().isin(FLAGS), numbers.is_number(numbers.bare(cells))
        return bool(is_flag.all() or is_number.mean() >= 0.5)

    def times(self, name: str) -> pd.Series:
        """Give UTC times, NaT where missing."""
        column = self.cells(name)
        if pa.types.is_timestamp(column.type):
            return pd.to_datetime(column.to_pandas(), utc=True).astype(times.TIME)
        cells = stripped(column, NO_VALUE)
        if self.is_numeric(name):
            values = times.from_numbers(pd.Series(self._floats(name, 1)))
        else:
            turned, unsure = times.year_first(cells)
            self.refuse(
                name, unsure, "could have its day, month and year in another order; write dates as 2024-01-31"
            )
            values = times.from_text(turned)
        self.refuse(name, cells.notna() & values.isna(), "is not a time; write it as 2024-01-31 14:05:00")
        return values

    def _floats(self, name: str, out_of: float) -> np.ndarray:
        column = self.cells(name)
        if holds_numbers(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy() / out_of
        if (quick := numbers.parse_plain(as_text(column), self._mark)) is not None:
            return quick / out_of
        text = stripped(column, NO_VALUE)
        if (quick := numbers.parse_plain(pa.chunked_array(text), self._mark)) is not None:
            return quick / out_of
        codes, distinct = pd.factorize(text)
        cells = pd.Series(distinct, dtype="str")
        if (truth := cells.str.lower()).isin(FLAGS).all():
            return np.append(truth.map(FLAGS).to_numpy(dtype=np.float64) / out_of, np.nan)[codes]
        bare = numbers.bare(cells)
        mark = self.decimal or next(iter(numbers.proven_marks(bare)), self._mark)
        if mark is None:
            unsure = np.append(bare.str.fullmatch(numbers.AMBIGUOUS), False)[codes]
            fix = f"name the decimal mark with {option('decimal')}"
            self.refuse(name, unsure, f"could be a decimal or thousands; {fix}")
        values = numbers.parse(bare, mark or ".") / np.where(cells.str.endswith("%"), 100, out_of)
        reason = "is not a number" + (" with a decimal comma, like the rest" if mark == "," else "")
        self.refuse(
            name, np.append(np.isnan(values), False)[codes], f"{reason}; correct it or leave it empty"
        )
        return np.append(values, np.nan)[codes]

    @cached_property
    def _mark(self) -> str | None:
        """The file's decimal mark, for a column whose own cells do not settle it."""
        if self.decimal:
            return self.decimal
        starts = (self.load(name)[:SAMPLE_ROWS] for name in self.columns)
        texts = [
            chunk for start in starts if not holds_numbers(start.type) for chunk in as_text(start).chunks
        ]
        cells = stripped(pa.chunked_array(texts, pa.string()), [""])
        marks = numbers.proven_marks(cells)
        if "." in marks and self.separator == ",":
            return "."
        if marks:
            return marks[0] if len(marks) == 1 else None
        commas = cells.str.fullmatch(numbers.AMBIGUOUS) & cells.str.contains(",")
        return None if self.separator == ";" or commas.any() else "."


def table_of(
    source: Path | str,
    header: list[str],
    cells: list[pa.ChunkedArray],
    place: Callable[[int], str],
    options: ReadOptions,
    separator: str = "",
) -> RawTable:
    """Make a table without empty rows, and without columns that have neither a name nor a value."""
    blank = _is_blank(cells[0])
    for column in cells[1:]:
        blank[blank] = _is_blank(column.filter(blank))
    columns = {
        name: column
        for name, written, column in zip(column_names(str(source), header), header, cells, strict=True)
        if written.strip() or not _is_blank(column).all()
    }

    def free_text(name: str) -> None:
        if not holds_numbers(columns[name].type):
            del columns[name]
            pa.default_memory_pool().release_unused()

    table = RawTable(str(source), list(columns), len(blank), columns.__getitem__, place, separator)
    return replace(table, decimal=options.decimal, free_text=free_text).select(~blank)


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    if not pa.types.is_string(column.type):
        return np.array(column.is_null(), dtype=bool)
    return np.array(pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True), dtype=bool)
