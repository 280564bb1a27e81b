"""FastAPI dependencies on the worker's configuration cache."""

from collections.abc import AsyncIterator
from typing import Annotated

from preceptor_service.config.cache import ConfigCache
from preceptor_service.web.dependencies import from_state

ConfigDep = Annotated[ConfigCache, from_state("config")]


async def sync_config(config: ConfigDep) -> AsyncIterator[None]:
    """Refresh the cache around an admin route, so that this worker has seen a change when it replies."""
    await config.refresh()  # also gives a quick 503 if the database is down
    yield
    await config.catch_up()
