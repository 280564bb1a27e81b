"""Opens a user's text file, and keeps its cells on disk until their column is asked for."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO

import pyarrow as pa


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    with path.open(encoding=encoding or "utf-8") as file:
        if file.read(1) != "\N{BYTE ORDER MARK}":
            file.seek(0)
        yield file


def by_column(batches: pa.RecordBatchReader) -> Callable[[int], pa.ChunkedArray]:
    """Write the rows to a nameless Arrow file and map it, so that only the column in use takes up memory."""
    with batches, TemporaryFile() as file:
        with pa.ipc.new_file(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    pa.default_memory_pool().release_unused()
    table = pa.ipc.open_file(pa.py_buffer(mapped)).read_all()

    def read(number: int) -> pa.ChunkedArray:
        mapped.madvise(mmap.MADV_DONTNEED)  # the pages of earlier columns would stay resident
        return table[number]

    return read
