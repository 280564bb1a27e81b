"""What the client holds of one episode: the actions that were shown, and the events not yet sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count

import orjson

from preceptor.client.transport import Fields, PreceptorError, encode
from preceptor.core.ids import id_text

Actions = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Decision:
    """The action to show, with the probabilities that it was drawn from."""

    request_id: str
    action: str
    probability: float = 1.0
    probabilities: dict[str, float] = field(default_factory=dict)
    clusters: list[float] = field(default_factory=list)
    policy: str | None = None  # the version that chose; None for a fallback or a reported choice
    fallback: str | None = None  # why the local default is shown, if it is

    @classmethod
    def certain(cls, request_id: object, action: str, fallback: str | None = None) -> "Decision":
        return cls(id_text(request_id), action, probabilities={action: 1.0}, fallback=fallback)


class Episode:
    def __init__(self, who: Fields, actions: Actions) -> None:
        self.who, self._actions = who, actions
        self.unsent: dict[int, Fields] = {}
        self.errors: list[PreceptorError] = []  # met in the background, and raised by the next call
        self._numbers = count()
        self.decisions: dict[str, tuple[str, object, Decision]] = {}
        self.weight = 0  # what the client last counted it as, in decisions
        self._last_problem = ""
        self._clock = datetime.now(UTC)

    def stamp(self, fields: Mapping[str, object]) -> Fields:
        """Return a copy with an `at`. Exports follow it, so it comes from a clock that never goes back."""
        self._clock = max(datetime.now(UTC), self._clock + timedelta(microseconds=1))
        return orjson.loads(encode({**fields, "at": fields.get("at") or self._clock}))

    def add(self, event: Fields, fallback: str | None = None) -> None:
        self.unsent[next(self._numbers)] = event
        if event.get("type") == "choice" and {"request_id", "action"} <= event.keys():
            level = event.get("level") or ("problem" if event["action"] in self._actions else "step")
            decision = Decision.certain(event["request_id"], event["action"], fallback)
            self.remember(event | {"level": level}, decision)

    def forget(self, event: Fields) -> None:
        """Stop taking a choice that the service rejected for the action that was shown."""
        if event.get("type") == "choice":
            self.decisions.pop(id_text(event.get("request_id")), None)

    def allowed_actions(self, request: Fields) -> list[str]:
        """Return the actions that the request itself allows."""
        permitted: Sequence[str] = list(self._actions)
        if request["level"] == "step":
            under = request.get("problem_action") or ""
            permitted = self._actions.get(under, [step for steps in self._actions.values() for step in steps])
        allowed = request.get("allowed")
        return [action for action in permitted if allowed is None or action in allowed]

    def likely_actions(self, request: Fields) -> list[str]:
        """Return those that the last problem also allows, unless another process has moved on from it."""
        last, possible = self.decisions.get(self._last_problem), self.allowed_actions(request)
        if not last or request.get("problem_action") or _differ(last[1], request.get("problem")):
            return possible
        return self.allowed_actions(request | {"problem_action": last[2].action}) or possible

    def earlier_decision(self, request: Fields) -> Decision | None:
        if not (earlier := self.decisions.get(id_text(request["request_id"]))):
            return None
        level, problem, decision = earlier
        if level != request["level"] or _differ(problem, request.get("problem")):
            message = "request_id: it was already used for another level or problem"
            raise PreceptorError(message, "request_id", "conflict")
        return decision

    def remember(self, request: Fields, decision: Decision) -> Decision:
        # As in the service, steps follow the latest problem, and not an earlier one that is looked at again.
        if request["level"] == "problem" and decision.request_id not in self.decisions:
            self._last_problem = decision.request_id
        self.decisions[decision.request_id] = (request["level"], request.get("problem"), decision)
        return decision


def _differ(*problems: object) -> bool:
    return len({id_text(problem) for problem in problems if problem is not None}) > 1
