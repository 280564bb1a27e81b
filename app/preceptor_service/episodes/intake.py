"""Turns a frontend's request into entries, submits them to the batcher, and builds the reply."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from preceptor.core.errors import InvalidInput, PreceptorError
from preceptor.core.strict import trim_unknown
from preceptor_service import metrics
from preceptor_service.config.cache import ConfigCache
from preceptor_service.episodes.batching import LARGEST_BATCH, Batcher
from preceptor_service.episodes.entries import Entry, Outcome, make_entry
from preceptor_service.episodes.messages import EVENT, EVENT_FIELDS, Decide, Events, Message
from preceptor_service.tutors.store import unknown_tutor
from preceptor_service.web.callers import Caller
from preceptor_service.web.error_responses import describe

SHARED_FIELDS = ("tutor", "student", "episode", "cohort")
Checked = Sequence[Entry | PreceptorError]


class Intake:
    def __init__(self, config: ConfigCache, batcher: Batcher) -> None:
        self._config, self._batcher = config, batcher

    async def decide(self, caller: Caller, request: Decide) -> dict[str, Any]:
        if not self._config.version_for(request.tutor):
            await self._config.catch_up()  # the tutor or its policy may have only just been added
        entries, piggybacked = self.decision_entries(caller, request)
        return decision_reply(request.request_id, piggybacked, await self._batcher.outcomes(caller, entries))

    def decision_entries(self, caller: Caller, request: Decide) -> tuple[list[Entry], Checked | None]:
        """Return the entries to log, with the decision last, and each piggybacked event or its error."""
        decision = self._entry(caller, request)
        if request.events is None:
            return [decision], None
        piggybacked = self._entries(caller, request, request.events)
        return [*_valid(piggybacked), decision], piggybacked

    async def events(self, caller: Caller, request: Events) -> dict[str, Any]:
        """Log the events a batch at a time, so that decisions are served in between."""
        named = (event.get("tutor", request.tutor) for event in request.events if isinstance(event, dict))
        if any(isinstance(tutor, str) and tutor not in self._config.tutors for tutor in named):
            await self._config.catch_up()
        results = []
        for start in range(0, len(request.events), LARGEST_BATCH):
            checked = self._entries(caller, request, request.events[start : start + LARGEST_BATCH])
            valid = _valid(checked)
            results += _results(checked, await self._batcher.outcomes(caller, valid) if valid else [])
            await asyncio.sleep(0)  # yield to the event loop, even if no event was valid and none was awaited
        return {"results": results}

    def _entries(self, caller: Caller, request: Decide | Events, events: list[Any]) -> Checked:
        shared = {name: value for name in SHARED_FIELDS if (value := getattr(request, name)) is not None}
        checked: list[Entry | PreceptorError] = []
        for event in events:
            try:
                if isinstance(event, dict):
                    event = shared | trim_unknown(event, EVENT_FIELDS)
                checked.append(self._entry(caller, EVENT.validate_python(event)))
            except ValidationError as error:
                checked.append(InvalidInput.from_validation(error, skip=1))
            except PreceptorError as error:
                # A traceback would hold this frame in a cycle, and the whole request with it.
                checked.append(error.with_traceback(None))
        return checked

    def _entry(self, caller: Caller, message: Message) -> Entry:
        caller.require_tutor(message.tutor)
        if not (tutor := self._config.tutors.get(message.tutor)):
            raise unknown_tutor(message.tutor)
        return make_entry(message, tutor, self._config.pseudonyms, caller)


def decision_reply(request_id: str, piggybacked: Checked | None, outcomes: list[Outcome]) -> dict[str, Any]:
    if isinstance(answer := outcomes[-1], PreceptorError):
        raise answer
    assert isinstance(answer, dict)
    reply = {"request_id": request_id, **answer}
    if piggybacked is not None:
        reply["results"] = _results(piggybacked, outcomes)
    return reply


def _valid(checked: Checked) -> list[Entry]:
    return [entry for entry in checked if isinstance(entry, Entry)]


def _results(checked: Checked, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    remaining = iter(outcomes)
    results: list[dict[str, Any]] = []
    for entry in checked:
        outcome = next(remaining) if isinstance(entry, Entry) else entry
        if isinstance(outcome, PreceptorError):
            metrics.REJECTED.labels(outcome.code).inc()
            results.append({"status": "rejected", "error": describe(outcome)})
        else:
            results.append({"status": outcome, "error": None})
    return results
