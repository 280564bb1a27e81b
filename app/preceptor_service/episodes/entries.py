"""Checks a message against its tutor and caller, and turns it into an entry for the log."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from preceptor.core.columns import NONE
from preceptor.core.errors import Forbidden, InvalidInput, PreceptorError, some
from preceptor.core.tracking.steps import skill_positions
from preceptor_service import clock
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.episodes.log import EpisodeKey, Row
from preceptor_service.episodes.messages import Choice, Decide, End, Message, Result, Score, Situation, Step
from preceptor_service.tutors.registered import RegisteredTutor
from preceptor_service.web.callers import Caller

STEP_DETAILS = ("skills", "correct", "hints", "seconds")
LONGEST_OUTAGE = 30 * 86_400 * clock.SECOND  # as long as the browser's client keeps an unsent event

# A decision's answer, an event's status, or why either was refused.
Outcome = dict[str, Any] | str | PreceptorError


class ReplacementKeys(NamedTuple):
    """The idempotency keys of the rows that may replace a request's first row. Each can be used once."""

    token_correction: int
    override: int  # the backend's decision or step, after a token's
    correction: int


@dataclass(slots=True, eq=False)
class Entry:
    """A validated decision or event. It becomes a row once the episode's state supplies the other columns."""

    key: EpisodeKey
    kind: str
    at: int | None
    cohort: str | None  # from the backend, directly or bound into a token
    idempotency_key: int = 0  # equal for a repeat
    request: int | None = None  # the hash of its request id
    level: Any = None
    problem: str | None = None
    action: Any = None
    chosen_by: Any = None
    allowed: str | None = None
    probability: float | None = None
    policy: str | None = None
    features: bytes | None = None
    detail: dict[str, Any] = field(default_factory=dict)
    skills: list[str] | None = None
    follows_last_problem: bool = False  # if so, `allowed` only narrows what that problem's action permits
    by_token: bool = False
    claimed_cohort: str | None = None  # a cohort that only the browser named
    student_id: str = ""  # as it was sent, for enrolment to try its other spellings; it is never stored
    replaces: Row | None = None

    def replacement_keys(self) -> ReplacementKeys:
        correction = f"correction/{self.request}"
        names = f"{correction}/token", f"override/{self.idempotency_key}", correction
        return ReplacementKeys(*map(fingerprint, names))

    def happened_at(self, received_at: int) -> int:
        """Return the entry's time. A token's `at` is ignored if it is in the future or too old."""
        if self.at is None:
            return received_at
        is_checked = self.by_token and self.kind != "correction"  # a correction has its decision's time
        return received_at if is_checked and not 0 <= received_at - self.at < LONGEST_OUTAGE else self.at

    def situation_hash(self) -> int:
        """Return a hash of everything that a decision's request tells the policy."""
        stated = self.level, self.problem, self.allowed, self.follows_last_problem, self.skills
        return fingerprint(repr(stated), self.features or b"")


def fingerprint(text: str, suffix: bytes = b"") -> int:
    """Return a 64-bit hash that fits a database's integer."""
    return int.from_bytes(blake2b(text.encode() + suffix, digest_size=8).digest(), signed=True)


def make_entry(message: Message, tutor: RegisteredTutor, pseudonyms: Pseudonyms, caller: Caller) -> Entry:
    student, episode = (
        pseudonyms.student(message.student),
        pseudonyms.episode(message.student, message.episode),
    )
    key = EpisodeKey(tutor.name, student, caller.episode or episode)
    kind = "decision" if isinstance(message, Decide) else message.type  # type: ignore[attr-defined]
    entry = Entry(key, kind, clock.to_microseconds(message.at) if message.at else None, message.cohort)
    entry.student_id = message.student
    if caller.student:
        caller.require_scope(student, episode, message.cohort)
        entry.by_token, entry.cohort, entry.claimed_cohort = True, caller.cohort, message.cohort
    if isinstance(message, Situation | Result | Step):
        # Only a hash is kept, since a request id may spell out a student's.
        entry.request = fingerprint(f"{key.tutor}/{key.episode}/{message.request_id}")

    match message:
        case Decide():
            _add_situation(entry, message, tutor, message.level)
            if message.features is None and tutor.tracker is None and tutor.features:
                raise InvalidInput("features is required; send null for a value that is unknown", "features")
        case Choice():
            # Training trusts these, so they may not come from a student's browser.
            if caller.student and (message.chosen_by == "policy" or message.probability is not None):
                raise Forbidden(
                    "a student's token cannot post a policy's choice, or a probability", "chosen_by"
                )
            _add_choice(entry, message, tutor)
        case Step():
            _check_skills(tutor, message.skills or [], "step events")
            entry.idempotency_key = fingerprint(f"step/{entry.request}/{message.problem}")
            entry.problem, entry.action = message.problem, message.action
            entry.detail = {name: getattr(message, name) for name in STEP_DETAILS}
        case Result():
            if message.reward is not None:
                _check_reward(message.reward, tutor, entry.by_token)
            add_values(
                entry, reward=message.reward, result_correct=message.correct, result_seconds=message.seconds
            )
        case Score():
            if caller.student:
                raise Forbidden("a student's token cannot post test scores", "type")
            column = f"{message.phase}test" + (f"_{message.name}" if message.name else "")
            add_values(entry, **{column: message.score / message.max_score})
        case End():
            if caller.student and message.training_minutes is not None:
                raise Forbidden(
                    "a student's token cannot post training_minutes; post it from your backend",
                    "training_minutes",
                )
            add_values(entry, finished=message.finished, training_minutes=message.training_minutes)
    return entry


def add_values(entry: Entry, **columns: Any) -> Entry:
    """Set an entry's dataset columns. They enter its idempotency key, so a new value is not a duplicate."""
    entry.detail = {name: value for name, value in columns.items() if value is not None}
    content = (entry.key, entry.kind, entry.request, entry.at, entry.detail)
    # The backend's report is never a repeat of a token's, since it outranks the token's later ones.
    entry.idempotency_key = fingerprint(
        orjson.dumps(content, default=tuple).decode() + "/token" * entry.by_token
    )
    return entry


def _add_situation(entry: Entry, message: Situation, tutor: RegisteredTutor, level: str) -> None:
    entry.idempotency_key, entry.level, entry.problem = entry.request or 0, level, message.problem
    if message.features is not None:
        entry.features = tutor.pack(message.features)
    if message.skills is not None:
        _check_skills(tutor, message.skills, "skills")
        entry.skills = message.skills
    if level == "step" and not tutor.definition.step_actions:
        raise InvalidInput(f"tutor {tutor.name} has no step-level actions", "level")

    problem_action = NONE
    if message.problem_action is not None:
        if message.problem_action not in tutor.definition.actions:
            raise _not_allowed(message.problem_action, tutor, tutor.permitted("problem"), "problem_action")
        problem_action = tutor.position[message.problem_action]
        entry.allowed = tutor.permitted(level, problem_action)
    if message.allowed is not None:
        listed = tutor.definition.mask(message.allowed)
        at_level = tutor.mask(tutor.permitted(level))
        for name in message.allowed:
            if name not in tutor.position or not at_level[tutor.position[name]]:
                raise _not_allowed(name, tutor, tutor.permitted(level), "allowed")
        entry.allowed = tutor.encode_mask(listed & tutor.mask(tutor.permitted(level, problem_action)))
        entry.follows_last_problem = level == "step" and problem_action == NONE
    if entry.allowed == "":
        raise InvalidInput(f"no step action is allowed under {message.problem_action}", "allowed")


def _add_choice(entry: Entry, choice: Choice, tutor: RegisteredTutor) -> None:
    is_step = choice.action in tutor.definition.step_actions and choice.action not in tutor.definition.actions
    level = choice.level or ("step" if is_step else "problem")
    _add_situation(entry, choice, tutor, level)
    allowed = entry.allowed or tutor.permitted(level)
    if not tutor.is_allowed(allowed, choice.action):
        raise _not_allowed(choice.action, tutor, allowed, "action")
    entry.action, entry.chosen_by, entry.probability = choice.action, choice.chosen_by, choice.probability


def _check_reward(reward: float, tutor: RegisteredTutor, by_token: bool) -> None:
    if bounds := tutor.definition.reward_range:
        if not bounds[0] <= reward <= bounds[1]:
            raise InvalidInput(
                f"reward {reward:g} is outside tutor {tutor.name}'s reward_range {list(bounds)}", "reward"
            )
    elif by_token:
        raise Forbidden(
            f"a student's token cannot post a reward, since tutor {tutor.name} has no reward_range; "
            "add one to its file and run `preceptor tutor add`, or post rewards from your backend",
            "reward",
        )


def _check_skills(tutor: RegisteredTutor, skills: list[str], what: str) -> None:
    if tutor.tracker is None:
        raise InvalidInput(
            f"tutor {tutor.name} lists no skills, so it tracks no features and takes no {what}"
        )
    if not all(map(tutor.definition.skill_positions.__contains__, skills)):
        skill_positions(tutor.definition, [skills])


def _not_allowed(action: str, tutor: RegisteredTutor, allowed: str, field: str) -> InvalidInput:
    names = [name for name in tutor.actions if tutor.is_allowed(allowed, name)]
    return InvalidInput(f"{field}: {action} is not allowed here; tutor {tutor.name} has {some(names)}", field)
