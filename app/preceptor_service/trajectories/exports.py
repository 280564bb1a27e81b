"""Writes an export, as a stream or as a dataset folder."""

import time
from pathlib import Path
from typing import BinaryIO

import orjson
import pyarrow.parquet
from sqlalchemy import Connection

from preceptor.core.columns import DATASET_FILES, PARQUET_FILE, STUDY_FILE, TUTOR_FILE
from preceptor.core.errors import InvalidInput
from preceptor.core.outputs import staged_folder
from preceptor.core.tables.writing import stream_csv
from preceptor_service import clock
from preceptor_service.episodes.appending import SETTLING_SECONDS, wait_for_appends
from preceptor_service.studies.progress import progress
from preceptor_service.trajectories.assembling import Trajectories
from preceptor_service.trajectories.selection import Selection
from preceptor_service.tutors.store import read_tutor

ROW_GROUP = 4000  # smaller ones would swell the footer, which is held in memory until the end


def export(connection: Connection, selection: Selection, sink: BinaryIO) -> int:
    """Write the selected rows to `sink`, and return their number."""
    assert selection.as_of is not None
    # A row that was stamped before the moment may still be on its way into the log.
    settled = selection.as_of.timestamp() + SETTLING_SECONDS
    time.sleep(min(max(0, settled - time.time()), SETTLING_SECONDS))
    wait_for_appends(connection)
    trajectories, rows = Trajectories(connection, selection), 0
    if selection.format == "parquet":
        # Dictionaries pay on the text columns only.
        text = [field.name for field in trajectories.schema if field.type == "string"]
        with pyarrow.parquet.ParquetWriter(
            sink, trajectories.schema, use_dictionary=text, write_statistics=False
        ) as writer:
            for chunk in trajectories.chunks(ROW_GROUP):
                writer.write_table(chunk)
                rows += len(chunk)
        return rows
    if selection.format == "csv":
        stream_csv(trajectories.schema.empty_table(), sink)
    for chunk in trajectories.chunks():
        if selection.format == "csv":
            stream_csv(chunk, sink, header=False)
        else:
            for batch in chunk.to_batches(500):
                sink.writelines(
                    orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in batch.to_pylist()
                )
        rows += len(chunk)
    return rows


def export_dataset(connection: Connection, selection: Selection, folder: Path) -> int:
    assert selection.as_of is not None
    with staged_folder(folder, DATASET_FILES) as staging:
        with (staging / PARQUET_FILE).open("wb") as sink:
            rows = export(connection, selection.model_copy(update={"format": "parquet"}), sink)
        if not rows and any(folder.glob("*")):
            raise InvalidInput(f"no episode matches, so the dataset in {folder} was left as it is")
        read_tutor(connection, selection.tutor).definition.write(staging / TUTOR_FILE)
        if selection.study:
            study = progress(connection, selection.study, clock.to_microseconds(selection.as_of))
            facts = study.model_dump(include={"name", "tutor", "unit", "conditions", "deviations"})
            # Counts of the whole study would make those whom a filter left out look lost.
            if not (selection.since or selection.until or selection.cohort or selection.policy):
                for count in ("assigned", "enrolled"):
                    facts[count] = {name: getattr(counts, count) for name, counts in study.counts.items()}
            (staging / STUDY_FILE).write_bytes(orjson.dumps(facts, option=orjson.OPT_INDENT_2))
    return rows
