"""`/trajectories`. An export runs in a process of its own, so it takes no time or memory from `/decide`."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from preceptor.core.errors import Unavailable
from preceptor_service.trajectories.selection import Selection, begin_export
from preceptor_service.web.dependencies import DatabaseDep, Researcher, SettingsDep
from preceptor_service.web.http_protocol import DOWNLOAD_TIMEOUTS

router = APIRouter(tags=["Research"])

MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
}
CHUNK_BYTES = 1 << 18
EXPORTS = asyncio.Semaphore(3)
EXPORTS_BY_KEY: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))


async def _exporter(caller: Researcher, settings: SettingsDep) -> AsyncIterator[list[Process]]:
    """Hold one of the worker's export slots, and kill the process however the reply ends."""
    processes: list[Process] = []
    async with AsyncExitStack() as slots:
        try:
            # The wait outlasts a stalled download, whose slot is then free.
            async with asyncio.timeout((DOWNLOAD_TIMEOUTS + 1) * settings.client_timeout):
                await slots.enter_async_context(EXPORTS_BY_KEY[caller.key_id])
                await slots.enter_async_context(EXPORTS)
        except TimeoutError:
            raise Unavailable("other exports are running; try again when they have finished") from None
        try:
            yield processes
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()


@router.get(
    "/trajectories",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
async def trajectories(
    selection: Annotated[Selection, Query()],
    caller: Researcher,
    database: DatabaseDep,
    processes: Annotated[list[Process], Depends(_exporter)],
) -> StreamingResponse:
    """The dataset table, under pseudonyms. The `Preceptor-As-Of` header gives the `as_of` that repeats it."""
    caller.require_tutor(selection.tutor)
    selection = await database.with_timeout(begin_export, caller.actor, selection)
    # -P keeps the working directory off the import path, so that no file in it shadows a module.
    command = (sys.executable, "-P", "-m", "preceptor_service.trajectories")
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=CHUNK_BYTES)
    processes.append(process)
    assert process.stdin and selection.as_of
    process.stdin.write(selection.model_dump_json().encode())
    process.stdin.close()
    first = await _read(process)

    async def stream(chunk: bytes) -> AsyncIterator[bytes]:
        while chunk:
            yield chunk
            chunk = await _read(process)

    headers = {
        "Preceptor-As-Of": f"{selection.as_of:%Y-%m-%dT%H:%M:%S.%fZ}",
        "Content-Disposition": f'attachment; filename="{selection.tutor}.{selection.format}"',
    }
    return StreamingResponse(stream(first), headers=headers, media_type=MEDIA_TYPES[selection.format])


async def _read(process: Process) -> bytes:
    assert process.stdout
    chunk = await process.stdout.read(CHUNK_BYTES)
    if not chunk and await process.wait():
        raise Unavailable("the export failed")
    return chunk
