"""Reads every route's JSON with one parser, pydantic's, after a quick check that this will be cheap."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json

from preceptor.core.errors import InvalidInput
from preceptor.core.strict import trim_unknown

# A full `/events` of 142 features has 750,000 values and 20,000 containers, and a roster has 10,000 rows.
MOST_VALUES = 1_000_000
MOST_CONTAINERS = 50_000
LONGEST_CONTAINER = 20_000
MOST_FIELDS = 150_000  # values down to the depth of an event's fields, which leaves out its features
FIELD_DEPTH = 3
NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
BYTE_ORDER_MARK = "\ufeff".encode()


def parse(body: bytes) -> Any:
    """Parse a JSON body, or raise `InvalidInput`."""
    check_size(body)
    try:
        return from_json(body.removeprefix(BYTE_ORDER_MARK), cache_strings="keys")
    except ValueError as error:
        raise InvalidInput(f"the body is not JSON: {error}") from None


def check_size(body: bytes) -> None:
    """Count a body's punctuation, and refuse one with so many values that parsing it would be slow."""
    punctuation = _punctuation(body)
    if punctuation.count(b",") >= MOST_VALUES:
        raise InvalidInput(f"the body has over {MOST_VALUES:,} values; send it in parts")
    if max(sum(map(punctuation.count, brackets)) for brackets in (b"[{", b"]}")) > MOST_CONTAINERS:
        raise InvalidInput(f"the body has over {MOST_CONTAINERS:,} lists and objects")
    if b"," * LONGEST_CONTAINER in punctuation:
        raise InvalidInput(f"the body has a list or an object of over {LONGEST_CONTAINER:,} items")
    if len(punctuation) > MOST_FIELDS:
        characters = np.frombuffer(punctuation, np.uint8)
        depth = np.cumsum(np.isin(characters, list(b"[{")).astype(np.int8) - np.isin(characters, list(b"]}")))
        if np.count_nonzero(depth[characters == ord(",")] <= FIELD_DEPTH) > MOST_FIELDS:
            raise InvalidInput(
                f"the body has over {MOST_FIELDS:,} fields; an event's features go in `features`"
            )


def _punctuation(body: bytes) -> bytes:
    """Return the brackets and commas that lie outside strings."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    characters = np.frombuffer(body.translate(None, NOT_PUNCTUATION), np.uint8)
    is_quote = characters == ord('"')
    return characters[~(np.logical_xor.accumulate(is_quote) | is_quote)].tobytes()


class JsonRoute(APIRoute):
    """A route that reads its body with `parse`, where FastAPI would use the standard library."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        fields = self.body_field.field_info.annotation.model_fields  # type: ignore[union-attr]

        async def handle_parsed(request: Request) -> Response:
            # Starlette caches a parsed body here, so FastAPI does not parse it again.
            request._json = trim_unknown(parse(await request.body()), fields)
            return await handle(request)

        return handle_parsed


JsonRouter = partial(APIRouter, route_class=JsonRoute)
