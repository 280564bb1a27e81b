"""Turns a table of raw steps into a tracked tutor's decisions, through the tracker that the service uses."""

import numpy as np
import pandas as pd

from preceptor.core.columns import LEVELS, STEP
from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.rewards import credit_rewards
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.vocabulary import plain
from preceptor.core.tracking.offline import opens_problem, track
from preceptor.core.tracking.steps import Steps, problem_keys, skill_positions
from preceptor.core.tutor import Tutor
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.decisions import count_reward_once, validated, with_notes
from preceptor_training.importing.request import STEP_COLUMNS, Request
from preceptor_training.importing.roles import Roles, read_roles
from preceptor_training.importing.skills import skill_lists
from preceptor_training.importing.tutor_definition import define_tutor

KINDS = ("elicit", "tell")
# The one problem-level action of a tutor that decides only steps.
ANY_STEP = "FWE"
# These columns describe the step, and so are left empty in the decision on its problem.
STEP_ONLY = ["allowed", "probability", "policy", "reward", "result_correct", "result_seconds"]


def holds_steps(table: RawTable, request: Request) -> bool:
    """Whether the rows are raw steps, by the options or else by the table's columns."""
    if request.steps or request.skill_separator is not None or request.columns.keys() & STEP_COLUMNS:
        return True
    if _about_decisions(request):
        return False
    if tutor := request.tutor:
        return tutor.skills is not None and not all(map(table.get, tutor.features))
    action = table.get(request.columns.get("action", "action"))
    if not (action and table.get("skills") and table.get("correct")):
        return False
    return set(map(plain, table.words(action).dropna().unique())) <= set(KINDS)


def _about_decisions(request: Request) -> bool:
    return bool(request.state or request.features is not None or request.keep or "level" in request.columns)


def import_steps(table: RawTable, request: Request) -> Dataset:
    if _about_decisions(request):
        options = ", ".join(map(option, ["state", "features", "keep", "level"]))
        raise InvalidInput(f"{options} do not apply to a table of raw steps")
    if request.tutor and request.tutor.skills is None:
        raise InvalidInput(f"tutor {request.tutor.name} lists no skills, so its features are not tracked")
    roles = read_roles(table, request, STEP_COLUMNS, KINDS)
    if "problem" not in roles.sources:
        raise InvalidInput(f"name the column that holds each step's problem, with {option('problem')}")
    raw, episode = roles.rows.reset_index(drop=True), roles.episode
    codes, problems = pd.factorize(raw["problem"].fillna(""))
    problem = problem_keys(problems)[codes]
    opens = opens_problem(episode, problem)
    under = _problem_actions(table, roles, request.tutor, opens)
    # One problem twice in a row, say as WE and then as PS, was two decisions.
    opens |= (under != under.groupby(episode).shift()).to_numpy()
    codes, lists = skill_lists(raw.get("skills", pd.Series("", raw.index)), request)

    seen = raw["action"].groupby(under).unique()
    actions = {name: list(kinds) for name, kinds in seen.items()}
    tutor = define_tutor(request, raw, {"skills": sorted(set().union(*lists)), "actions": actions})
    notes = count_reward_once(raw, episode)
    if "at" in raw:
        raw["elapsed"] = (raw["at"] - raw["at"].min()).dt.total_seconds()
    measured = raw.reindex(columns=["correct", "hints", "seconds", "elapsed"]).astype("float64")
    elicit = (raw["action"] == "elicit").to_numpy()
    steps = Steps(problem, skill_positions(tutor, lists)[codes], elicit, *measured.to_numpy().T)
    # Where the tutor has no elicit or tell to decide, a step is evidence for the features and nothing more.
    with_steps = [name for name, kinds in tutor.actions.items() if set(kinds) & set(KINDS)]
    decided = under.isin(with_steps).to_numpy()
    opens &= "problem_action" in raw
    row, level = np.nonzero(np.column_stack([opens, decided]))

    # The tracker writes straight into the dataset's matrix, which is most of a large import's memory.
    blank = np.broadcast_to(np.float32(0), (len(row), len(tutor.features)))
    rows = _decisions(raw, under, episode, row, level)
    dataset = validated(tutor, rows, blank, table, roles.rows.index.to_numpy()[row])
    track(tutor, episode, steps, decided, opens, out=dataset.decisions.features)
    unused = [name for name in table.columns if name not in roles.sources.values()]
    left_out = dict.fromkeys(unused, "features come from the tracker") | roles.unfit
    skills = list(tutor.skills or ())
    notes.append(f"Features were tracked over {len(episode):,} steps and {len(skills):,} skills.")
    if skills:
        notes.append(f"Skills: {some([repr(name) for name in skills])}")
    return with_notes(dataset, roles, left_out, notes)


def _problem_actions(table: RawTable, roles: Roles, tutor: Tutor | None, opens: np.ndarray) -> pd.Series:
    """Return the action of each step's problem, which may be written on the problem's first step alone."""
    if "problem_action" not in roles.sources:
        if tutor and len(tutor.actions) > 1:
            raise InvalidInput(
                f"name the column that holds each problem's action, with {option('problem_action')}"
            )
        return pd.Series(next(iter(tutor.actions)) if tutor else ANY_STEP, range(len(opens)), dtype="str")
    column, origin = roles.sources["problem_action"], roles.rows.index
    written = table.words(column, list(tutor.actions) if tutor else None)[origin].reset_index(drop=True)
    visit = pd.Series(np.where(opens, np.arange(len(opens)), np.nan)).groupby(roles.episode).ffill()
    under = written.groupby(visit).ffill()
    missing = under.isna().set_axis(origin).reindex(range(len(table)), fill_value=False)
    table.refuse(column, missing, "leaves this problem with no action")
    return under


def _decisions(
    raw: pd.DataFrame, under: pd.Series, episode: np.ndarray, row: np.ndarray, level: np.ndarray
) -> pd.DataFrame:
    """Make a row for each decision, from the raw step that followed it."""
    step = level == STEP
    rows = raw.rename(columns={"correct": "result_correct", "seconds": "result_seconds"})
    rows = rows.loc[:, ~rows.columns.duplicated()].iloc[row].reset_index(drop=True)
    for name in rows.columns.intersection(STEP_ONLY):
        rows[name] = rows[name].where(step)
    for name in ("chosen_by", "probability"):
        if (theirs := rows.get(f"problem_{name}")) is not None:
            rows[name] = theirs.mask(step, rows.get(name))
    rows["level"] = pd.Series(LEVELS).iloc[level].reset_index(drop=True)
    rows["action"] = rows["action"].where(step, under.iloc[row].reset_index(drop=True))
    if "reward" in raw:
        kept = np.isin(np.arange(len(raw)), row)
        rows["reward"] = np.nan
        last = np.diff(row, append=-1) != 0  # of the two decisions that may precede one step
        rows.loc[last, "reward"] = credit_rewards(raw["reward"].to_numpy(), episode, kept)
    return rows.drop(columns=list(STEP_COLUMNS), errors="ignore")
