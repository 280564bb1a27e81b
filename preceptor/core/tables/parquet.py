"""Reads Parquet, one column at a time."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from preceptor.core.tables.cells import column_names, reporting_damage
from preceptor.core.tables.limits import PARQUET_RATIO, check_size
from preceptor.core.tables.raw_table import RawTable


def read_parquet(path: Path, decimal: str | None = None) -> RawTable:
    with reporting_damage(path):
        metadata = pyarrow.parquet.read_metadata(path)
    written = metadata.schema.to_arrow_schema().names
    stored = dict(zip(column_names(str(path), written), written, strict=True))

    def load(name: str) -> pa.ChunkedArray:
        with reporting_damage(path), pyarrow.parquet.ParquetFile(path, metadata=metadata) as file:
            return file.read([stored[name]], use_threads=False)[stored[name]]

    return RawTable(
        str(path), list(stored), metadata.num_rows, load, lambda row: f"row {row + 1}", "", decimal
    )


def check_expansion(path: Path) -> None:
    for size in accumulate(_sizes(path)):
        check_size(path, size, PARQUET_RATIO, "save it as CSV, or without compression and dictionaries")


def _sizes(path: Path) -> Iterator[int]:
    """Yield the sizes that the footer states, and then those of text that a dictionary stores only once."""
    metadata = pyarrow.parquet.read_metadata(path)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            yield max(chunk.total_uncompressed_size, 8 * chunk.num_values)
    texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:
        for batch in file.iter_batches(columns=texts, use_threads=False):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    yield pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
