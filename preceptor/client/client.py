"""The client: it asks for decisions, sends events through outages, issues tokens and reads the log.

An event is kept until the service has answered for it, and each request starts from the episode's oldest.
The service ignores repeats, so calls may overlap and order still holds.
"""

import atexit
import io
import logging
import random
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

import orjson

from preceptor.client.episodes import Actions, Decision, Episode
from preceptor.client.transport import Fields, Outage, PreceptorError, Transport, encode
from preceptor.core.ids import id_text

if TYPE_CHECKING:
    import pandas as pd

BATCH = 200
PIGGYBACKED_BYTES = 900_000
REMEMBERED_EPISODES, REMEMBERED_DECISIONS = 5000, 100_000
BACKGROUND_TIMEOUT = 10  # seconds, for calls that no student waits for
LONGEST_PAUSE = 30
LONGEST_EXPORT = 600

logger = logging.getLogger("preceptor.client")
Id = str | int | float


class Client:
    """A connection to the service for one tutor, which threads may share.

    `key` may be a function, which is called again after a 401. `actions` is the tutor's `[actions]` table in
    order of preference: an outage shows the first that is open. `timeout` is the seconds that a decision may
    take in all. Other options go to `httpx.Client`.
    """

    def __init__(
        self,
        url: str,
        key: str | Callable[[], str],
        tutor: str,
        actions: Actions | None = None,
        timeout: float = 0.9,
        **options: Any,
    ) -> None:
        self._transport = Transport(url, key, **options)
        self._tutor, self._actions, self._timeout = tutor, actions or {}, timeout
        self._episodes: OrderedDict[tuple[str, str], Episode] = OrderedDict()
        self._remembered = 0  # the sum of their weights
        self._backlog: dict[tuple[str, str], Episode] = {}  # these are never forgotten to make room
        self._lock, self._closed = RLock(), Event()
        self._sender: Thread | None = None
        _unclosed.add(self)

    def decide(
        self,
        student: Id,
        request_id: Id,
        *,
        episode: Id | None = None,
        events: Iterable[Mapping[str, Any]] = (),
        fallback: str | None = None,
        **situation: Any,
    ) -> Decision:
        """Log `events`, and return what to show next. `situation` holds the other fields of `/decide`."""
        deadline = time.monotonic() + self._timeout
        if not self._actions:
            raise PreceptorError("actions: give the Client the tutor's actions, to fall back on", "actions")
        with self._lock:
            own = self._enqueue(student, episode, events)
            request = own.stamp({"level": "problem", **situation, "request_id": request_id})
            possible, choices = own.allowed_actions(request), own.likely_actions(request)
        try:
            if fallback and fallback not in possible:
                raise PreceptorError(f"fallback: {fallback} is not allowed here", "fallback")
            served = self._ask(own, request, deadline)
            if unknown := [action for action in choices if action not in served.probabilities]:
                raise PreceptorError(
                    f"actions: the tutor has no action {unknown[0]} at this level", "actions"
                )
            with self._lock:
                shown = own.earlier_decision(request)
                return shown if shown and shown.fallback else own.remember(request, served)
        except Outage as outage:
            logger.warning("Falling back: %s", outage)
            with self._lock:
                if not own.earlier_decision(request):
                    if not choices:
                        raise PreceptorError("allowed: no action is open here", "allowed") from None
                    action = fallback if fallback in choices else choices[0]
                    choice = {"type": "choice", "action": action, "chosen_by": "tutor"}
                    own.add(request | choice, str(outage))
                return own.earlier_decision(request)  # type: ignore[return-value]
        finally:
            self._update_backlog(own)

    def send(self, student: Id, *events: Mapping[str, Any], episode: Id | None = None) -> bool:
        """Send events now. False means an outage, and that they will be sent in the background."""
        own = self._enqueue(student, episode, events)
        try:
            self._drain(own, self._timeout)
            _raise_background_error(own)
        except Outage:
            return False
        finally:
            self._update_backlog(own)
        return True

    def unsent(self) -> list[Fields]:
        """Return the events that an outage has held up, whole, as `/events` takes them."""
        with self._lock:
            return [own.who | event for own in self._backlog.values() for event in own.unsent.values()]

    def flush(self) -> bool:
        """Send what an outage held up. False means that it goes on."""
        sent = self._send_backlog()
        for own in list(self._backlog.values()):
            _raise_background_error(own)
        return sent

    def close(self) -> None:
        """Flush and disconnect. Raise `Outage` if events are left, which `unsent` then returns."""
        self._closed.set()
        _unclosed.discard(self)
        if sender := self._sender:
            sender.join()  # it may be in the middle of a call, and needs the connection until that ends
        try:
            if not self.flush():
                raise Outage(f"{len(self.unsent())} events could not be sent; unsent() has them")
        finally:
            self._transport.http.close()

    def token(
        self, student: Id, seconds: int = 900, *, episode: Id | None = None, cohort: Id | None = None
    ) -> str:
        """Return a token for this student's browser, bound to `episode` and `cohort` if they are given."""
        request = {
            "tutor": self._tutor,
            "student": student,
            "seconds": seconds,
            "episode": episode,
            "cohort": cohort,
        }
        return self._transport.post("/tokens", request, time.monotonic() + self._timeout)["token"]

    def trajectories(self, **filters: Any) -> "pd.DataFrame":
        """Return the dataset table, under pseudonyms. `filters` are those of `/trajectories`."""
        import pandas as pd

        query = {name: value for name, value in filters.items() if value is not None}
        query |= {"tutor": self._tutor, "format": "parquet"}
        reply = self._transport.call("GET", "/trajectories", time.monotonic() + LONGEST_EXPORT, params=query)
        return pd.read_parquet(io.BytesIO(reply.content))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # An outage must not take the place of the exception that ended the block.
        try:
            self.close()
        except Outage as outage:
            if not failure:
                raise
            logger.error("%s", outage)

    def _enqueue(self, student: Id, episode: Id | None, events: Iterable[Mapping[str, Any]]) -> Episode:
        who = orjson.loads(encode({"tutor": self._tutor, "student": student, "episode": episode}))
        with self._lock:
            own = (
                self._backlog.get(key := _key(who)) or self._episodes.get(key) or Episode(who, self._actions)
            )
            for event in list(map(own.stamp, events)):
                own.add(event)
            if self._episodes.pop(key, None):
                self._remembered -= own.weight
            else:
                self._make_room()
            own.weight = len(own.decisions) + 1  # with the one that this call may add
            self._episodes[key] = own
            self._remembered += own.weight
        return own

    def _make_room(self) -> None:
        """Forget the episodes that have been idle longest."""
        while self._remembered > REMEMBERED_DECISIONS or len(self._episodes) >= REMEMBERED_EPISODES:
            self._remembered -= self._episodes.popitem(last=False)[1].weight

    def _ask(self, own: Episode, request: Fields, deadline: float) -> Decision:
        _raise_background_error(own)
        while len(waiting := self._oldest(own, BATCH + 1)) > BATCH or _size(waiting) > PIGGYBACKED_BYTES:
            self._post(own, "/events", {}, self._oldest(own), deadline)
        reply = self._post(own, "/decide", request, waiting, deadline)
        return Decision(**{name: value for name, value in reply.items() if name in Decision.__annotations__})

    def _drain(self, own: Episode, seconds: float) -> None:
        while waiting := self._oldest(own):
            self._post(own, "/events", {}, waiting, time.monotonic() + seconds)

    def _oldest(self, own: Episode, most: int = BATCH) -> dict[int, Fields]:
        with self._lock:
            return dict(islice(own.unsent.items(), most))

    def _post(
        self, own: Episode, path: str, fields: Fields, waiting: dict[int, Fields], deadline: float
    ) -> Fields:
        events = list(waiting.values())
        reply = self._transport.post(path, {**fields, **own.who, "events": events}, deadline)
        rejected = []
        with self._lock:
            for number, result in zip(waiting, reply["results"], strict=True):
                # An overlapping call may have had the answer first, and an error is raised once.
                if not (event := own.unsent.pop(number, None)) or not (error := result["error"]):
                    continue
                own.forget(event)
                if error["code"] == "conflict" and error["field"] in ("action", "episode"):
                    logger.warning("A stale %s was not logged: %s", event["type"], error["message"])
                else:
                    rejected.append((event, error))
        if rejected:
            event, error = rejected[0]
            message = f"a {event.get('type')} event was rejected: {error['message']}"
            raise PreceptorError(message, error["field"], error["code"], rejected=rejected)
        return reply

    def _update_backlog(self, own: Episode) -> None:
        with self._lock:
            if not (own.unsent or own.errors):
                self._backlog.pop(_key(own.who), None)
                return
            self._backlog[_key(own.who)] = own
            if own.unsent and not (self._sender and self._sender.is_alive()):
                self._sender = Thread(target=self._send_in_background, daemon=True)
                self._sender.start()

    def _send_backlog(self) -> bool:
        with suppress(Outage):
            for own in list(self._backlog.values()):
                try:
                    self._drain(own, BACKGROUND_TIMEOUT)
                except PreceptorError as error:
                    logger.error("Events held up by an outage were refused: %s", error)
                    if error.rejected or not own.errors:
                        own.errors.append(error)
                self._update_backlog(own)
            return True
        return False

    def _send_in_background(self) -> None:
        pause = 1.0
        while not self._closed.wait(pause * random.uniform(0.5, 1)):
            self._send_backlog()
            with self._lock:
                if not any(own.unsent for own in self._backlog.values()):
                    self._sender = None
                    return
            pause = min(2 * pause, LONGEST_PAUSE)


# A client that holds events is kept alive by its sender, a daemon thread that would end with the program.
_unclosed: WeakSet[Client] = WeakSet()


@atexit.register
def _send_at_exit() -> None:
    for client in list(_unclosed):
        if not client._send_backlog():
            logger.error("%d events are lost, since the program ended during an outage", len(client.unsent()))


def _key(who: Fields) -> tuple[str, str]:
    return id_text(who["student"]), "" if who["episode"] is None else id_text(who["episode"])


def _size(waiting: dict[int, Fields]) -> int:
    return sum(len(encode(event)) for event in waiting.values())


def _raise_background_error(own: Episode) -> None:
    if own.errors:
        raise own.errors.pop(0)
