"""Reads and writes a dataset folder, which holds the tutor's definition and its table."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from preceptor.core.columns import CHOOSERS, CSV_FILE, LEVELS, PARQUET_FILE, STUDY_FILE, TUTOR_FILE, kind_of
from preceptor.core.errors import InvalidInput, some
from preceptor.core.outputs import staged_folder
from preceptor.core.tables.parquet import read_parquet
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.reading import read_table
from preceptor.core.tables.writing import FORMULA
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import empty_dataset, make_dataset
from preceptor_training.data.dataset import Dataset, Origin

ROW_GROUP = 65_536
GUARDED = "^'" + FORMULA.pattern.removeprefix("^")


def read_dataset(path: Path) -> Dataset:
    """Read a dataset folder. A tutor's TOML file alone gives a dataset with no rows."""
    if path.is_file() and path.suffix.lower() == ".toml":
        return empty_dataset(Tutor.read(path))
    file = _table_file(path)
    tutor = Tutor.read(path / TUTOR_FILE)
    expected = ["student", "action", *tutor.features]
    table = _read_csv(file, expected) if file.name == CSV_FILE else read_parquet(file)
    if missing := [name for name in expected if table.get(name) is None]:
        raise InvalidInput(f"{file} has no column for {some(missing)}")
    columns = _format_columns(tutor, table)
    dataset = make_dataset(tutor, columns, table.numbers, lambda row: f"{file}, {table.place(row)}")
    study = (path / STUDY_FILE).read_bytes() if (path / STUDY_FILE).exists() else None
    return replace(dataset, origin=Origin(path.resolve(), len(dataset), study))


def _table_file(folder: Path) -> Path:
    if not folder.exists():
        raise InvalidInput(f"there is no dataset at {folder}: it does not exist")
    if not folder.is_dir():
        raise InvalidInput(
            f"{folder} is a file, not a dataset folder; make one from it with preceptor import"
        )
    if not (folder / TUTOR_FILE).is_file():
        raise InvalidInput(f"{folder} is not a dataset: it has no {TUTOR_FILE}")
    for file in (folder / PARQUET_FILE, folder / CSV_FILE):
        if file.is_file():
            return file
    raise InvalidInput(f"{folder} is not a dataset: it has neither {PARQUET_FILE} nor {CSV_FILE}")


def _read_csv(file: Path, expected: list[str]) -> RawTable:
    """Read an export, without the apostrophe that it puts before text that looks like a formula."""
    table = read_table(file, expected)
    if table.get("student"):
        table.ids("student")  # a spreadsheet may have saved the file since, and rounded them
    written = {re.sub(GUARDED, r"\1", name): name for name in table.columns}

    def load(name: str) -> pa.ChunkedArray:
        column = table.load(written[name])
        return pc.replace_substring_regex(column, GUARDED, r"\1") if kind_of(name) == "text" else column

    return replace(table, columns=list(written), load=load)


def _format_columns(tutor: Tutor, table: RawTable) -> pd.DataFrame:
    known = {"action": tutor.action_names, "level": LEVELS, "chosen_by": CHOOSERS}
    features = set(map(table.find, tutor.features))
    columns = {}
    for name in table.columns:
        role = name if kind_of(name) else name.lower().replace(" ", "_")
        if name in features or not (kind := kind_of(role)):
            continue
        if role in known:
            columns[role] = table.words(name, known[role])
        else:
            # The service tells "s1" from "s1 ", and a cohort may be called NA.
            columns[role] = table.verbatim(name) if kind == "text" else table.parse(name, kind)
    return pd.DataFrame(columns)


def write_dataset(tutor: Tutor, table: pd.DataFrame, folder: Path) -> None:
    """Write a table of format columns and features."""
    # A study's export is not replaced, since a table alone could not restore its study.json.
    with staged_folder(folder, (PARQUET_FILE, TUTOR_FILE)) as staging:
        tutor.write(staging / TUTOR_FILE)
        schema = pa.Schema.from_pandas(table, preserve_index=False)
        labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with pyarrow.parquet.ParquetWriter(staging / PARQUET_FILE, schema, use_dictionary=labels) as writer:
            # A part at a time, since Arrow copies what it is given.
            for start in range(0, len(table), ROW_GROUP):
                part = table.iloc[start : start + ROW_GROUP]
                writer.write_table(pa.Table.from_pandas(part, schema, preserve_index=False, nthreads=1))
