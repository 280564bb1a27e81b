"""Runs DuckDB's readers on a user's text file."""

import mmap
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TextIO

import duckdb
import pyarrow as pa

BATCH_ROWS = 8192


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    with path.open(encoding=encoding or "utf-8") as file:
        if file.read(1) != "\N{BYTE ORDER MARK}":
            file.seek(0)
        yield file


@contextmanager
def connect(
    path: Path, encoding: str | None, skip: int = 0, end: str = "", width: int = 5000
) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """Give a connection, and the one file that it may read: a copy from line `skip` on, followed by `end`.

    DuckDB would take the user's path for a pattern or a URL, fetch an extension for most encodings, and
    refuse mixed line ends. The copy has a plain name, UTF-8 and one kind of line end.
    """
    with TemporaryDirectory() as folder:
        copy = Path(folder, "text")
        with open_text(path, encoding) as source, copy.open("w", encoding="utf-8") as sink:
            list(islice(source, skip))
            shutil.copyfileobj(source, sink)
            sink.write(end)
        # Without a limit, DuckDB keeps in memory all that it has read of the file.
        config: dict[str, Any] = {
            "threads": 1,
            "temp_directory": folder,
            "memory_limit": f"{64 + width // 8}MB",
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET allowed_directories = ?", [[folder]])
            connection.execute(
                "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;"
                "SET enable_external_access = false; SET enable_external_file_cache = false;"
                "SET enable_progress_bar = false"
            )
            yield connection, str(copy)


def by_column(rows: duckdb.DuckDBPyRelation) -> Callable[[int], pa.ChunkedArray]:
    """Run a query into a nameless Arrow file, so that only the columns in use take up memory."""
    with TemporaryFile() as file, rows.to_arrow_reader(BATCH_ROWS) as batches:
        with pa.ipc.new_file(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    table = pa.ipc.open_file(pa.py_buffer(mapped)).read_all()

    def read(number: int) -> pa.ChunkedArray:
        mapped.madvise(mmap.MADV_DONTNEED)  # the pages of earlier columns would stay resident
        return table[number]

    return read
