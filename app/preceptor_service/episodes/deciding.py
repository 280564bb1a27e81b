"""Runs a policy once for many episodes, samples their actions, and advances their states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preceptor.core.columns import CHOOSERS, LEVELS, NONE, POLICY
from preceptor.core.errors import InvalidInput, PreceptorError
from preceptor.core.fold import advance, policy_inputs, sample, state_type
from preceptor.core.tracking.steps import problem_keys, skill_positions
from preceptor_service.episodes.entries import Entry, Outcome
from preceptor_service.episodes.log import Row
from preceptor_service.episodes.replaying import to_records, tracker_states
from preceptor_service.episodes.state import Draw, EpisodeState
from preceptor_service.tutors.registered import RegisteredTutor

# One entry for each of several episodes that share a policy.
Group = Sequence[tuple[Entry, EpisodeState]]


def take_actions(group: Group, rng: np.random.Generator) -> dict[Entry, Outcome]:
    """Log a sampled action for each decision, and the reported one for each choice."""
    tutor, policy = group[0][1].tutor, group[0][1].policy
    before = np.frombuffer(
        b"".join([state.policy_state for _, state in group]), state_type(policy.memory_size)
    )
    allowed: list[str] = []
    outcomes: dict[Entry, Outcome] = {}
    for (entry, _), problem_action in zip(group, before["problem_action"].tolist(), strict=True):
        if isinstance(names := _allowed_actions(entry, tutor, problem_action), str):
            allowed.append(names)
        else:
            outcomes[entry] = names
    if outcomes:
        remaining = [pair for pair in group if pair[0] not in outcomes]
        return outcomes | (take_actions(remaining, rng) if remaining else {})

    level = np.array([LEVELS.index(entry.level) for entry, _ in group])
    features = current_features(group, level)
    inputs = policy_inputs(tutor.unpack(features), np.array([state.pretest for _, state in group]))
    output = policy.step(before, inputs, level, np.array(list(map(tutor.mask, allowed))))
    if not np.isfinite(output.probabilities).all():
        raise PreceptorError(f"policy {policy.version} gave probabilities that are not numbers")
    actions, choosers = sample(output.probabilities, rng).tolist(), [POLICY] * len(group)
    probabilities, clusters = output.probabilities.tolist(), output.clusters.tolist()

    for n, (entry, state) in enumerate(group):
        if entry.kind == "choice":
            actions[n], choosers[n] = tutor.position[entry.action], CHOOSERS.index(entry.chosen_by)
            state.append(entry, features[n], {})
            outcomes[entry] = "accepted"
            continue
        by_name = {name: probabilities[n][position] for name, position in tutor.at_level[entry.level]}
        detail = {"probabilities": by_name, "clusters": clusters[n]}
        if entry.by_token:
            detail["situation"] = entry.situation_hash()
        if state.study:
            detail["study"], state.study = state.study, None
        action = tutor.actions[actions[n]]
        draw = Draw(action, "policy", allowed[n], by_name[action], policy.version)
        outcomes[entry] = decision_answer(state.append(entry, features[n], detail, draw), detail)
        state.pinned = True

    after = advance(before, output, np.array(actions), np.array(choosers))
    for (_, state), record in zip(group, to_records(after), strict=True):
        state.policy_state = record
    return outcomes


def current_features(group: Group, level: np.ndarray) -> list[bytes | None]:
    """Return each entry's own features, or else the tracked ones as they stand now."""
    given, tutor = [entry.features for entry, _ in group], group[0][1].tutor
    if tutor.tracker is None or all(given):
        return given
    problems = problem_keys([entry.problem for entry, _ in group])
    skills = skill_positions(tutor.definition, [entry.skills for entry, _ in group])
    tracked = tutor.tracker.read(tracker_states([state for _, state in group]), level, problems, skills)
    return [own or read for own, read in zip(given, to_records(tracked.astype("<f8")), strict=True)]


def decision_answer(row: Row, detail: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `/decide` reply."""
    probabilities = detail["probabilities"]
    return {
        "action": row.action,
        "probability": probabilities[row.action],
        "probabilities": probabilities,
        "clusters": detail["clusters"],
        "policy": row.policy,
    }


def _allowed_actions(entry: Entry, tutor: RegisteredTutor, problem_action: int) -> str | InvalidInput:
    """Return the actions that are allowed after the episode's last problem-level action, or why none is."""
    if entry.kind == "choice":
        return entry.allowed or tutor.default_allowed(entry.level, problem_action, entry.action)
    if entry.allowed and not entry.follows_last_problem:
        return entry.allowed
    permitted = tutor.permitted(entry.level, problem_action)
    if entry.allowed:
        permitted = tutor.encode_mask(tutor.mask(entry.allowed) & tutor.mask(permitted))
    elif entry.level == "step" and problem_action == NONE:
        message = "this episode has no problem-level action yet; ask for one first, or send problem_action"
        return InvalidInput(message, "problem_action")
    return permitted or InvalidInput(
        f"no step action is allowed under {tutor.actions[problem_action]}", "allowed"
    )
