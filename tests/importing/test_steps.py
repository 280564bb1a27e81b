import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor

STEPS = pd.DataFrame(
    [
        ("p1", "PS", "elicit", "add", 1, 0, 10, 0),
        ("p1", None, "elicit", "add|Bayes", 0, 2, 30, 1),
        ("p2", "WE", "tell", " Bayes", None, None, 5, 2),
        ("p3", "FWE", "Tell", "Bayes", None, None, 5, 4),
        ("p3", "FWE", "elicit", "add", 1, 0, 10, 8),
    ],
    columns=["problem", "problem_action", "action", "skills", "correct", "hints", "seconds", "reward"],
).merge(pd.Series(["a", "b"], name="student"), "cross")


def first_student(dataset):
    features = pd.DataFrame(dataset.decisions.features, columns=dataset.tutor.features)
    return pd.concat([dataset.table, features], axis=1).query("student == 'a'")


def test_steps_become_decisions_that_see_only_the_past(run_import):
    dataset, _ = run_import(STEPS)
    assert dataset.tutor.skills == ("Bayes", "add")
    assert dataset.tutor.actions == {"PS": ("elicit",), "WE": ("tell",), "FWE": ("elicit", "tell")}
    rows = first_student(dataset)
    assert list(rows["action"]) == ["PS", "elicit", "elicit", "WE", "tell", "FWE", "tell", "elicit"]
    assert list(rows["nSteps"]) == [0, 0, 1, 2, 2, 3, 3, 4]
    assert list(rows["time"]) == [0, 0, 10, 40, 40, 45, 45, 50]
    assert list(rows["nHints"]) == [0, 0, 0, 2, 2, 2, 2, 2]
    np.testing.assert_array_equal(rows["pctCorrect"], [np.nan, np.nan, 1] + [0.5] * 5)
    np.testing.assert_array_equal(rows["result_seconds"], [np.nan, 10, 30, np.nan, 5, np.nan, 5, 10])
    assert list(dataset.episodes["reward"]) == [15, 15]


def test_flags_name_the_columns_and_time_orders_them(run_import):
    steps = STEPS.assign(when=1.7e9 + STEPS.index, p=0.25).rename(
        columns={"skills": "KC", "problem_action": "mode"}
    )
    options = ["--skills", "kc", "--problem-action", "mode", "--at", "when", "--problem-probability", "p"]
    rows = first_student(run_import(steps[::-1], *options)[0])
    assert list(rows["nSteps"]) == [0, 0, 1, 2, 2, 3, 3, 4]
    assert list(rows["probability"] == 0.25) == list(rows["level"] == "problem")


def test_a_tutor_without_step_decisions_keeps_the_steps_rewards(run_import, tmp_path):
    actions = {"PS": (), "WE": (), "FWE": ()}
    Tutor(name="given", skills=("add", "Bayes"), features=("nSteps",), actions=actions).write(
        tmp_path / "t.toml"
    )
    rows = first_student(run_import(STEPS, "--tutor", tmp_path / "t.toml")[0])
    assert rows[["action", "nSteps", "reward"]].to_numpy().tolist() == [
        ["PS", 0, 1],
        ["WE", 2, 2],
        ["FWE", 3, 12],
    ]


def test_a_problem_shown_again_another_way_is_another_decision(run_import):
    rows = first_student(run_import(STEPS.assign(problem="p1"))[0]).query("level == 'problem'")
    assert rows[["action", "nSteps"]].to_numpy().tolist() == [["PS", 0], ["WE", 2], ["FWE", 3]]


def test_without_problem_actions_every_step_is_a_choice(run_import):
    dataset, _ = run_import(STEPS.drop(columns="problem_action"))
    assert len(dataset) == dataset.free.sum() == len(STEPS)
    assert list(dataset.episodes["reward"]) == [15, 15]


def with_skills(cells):
    return STEPS.assign(skills=np.resize(cells, len(STEPS)))


@pytest.mark.parametrize(
    ("cells", "skills"),
    [
        (["2_14", "21_4", "214", "2.14"], None),
        (["Add [negative]", "f'", "solve x", "Solve X"], None),
        (["P(A|B)", "[Move; {a, b}]"], None),
        (["[Move; a, b]~~P(A|B)", "add, then carry"], ["[Move; a, b]", "P(A|B)", "add, then carry"]),
        (["add; carry | borrow, twice", "NA"], ["add; carry", "borrow, twice"]),
        (["+|-", "-"], ["+", "-"]),
        (["['add', 'a, b']", "[]"], ["add", "a, b"]),
    ],
)
def test_a_skills_name_is_data(run_import, cells, skills):
    assert set(run_import(with_skills(cells))[0].tutor.skills) == set(skills or cells)


@pytest.mark.parametrize(
    ("cell", "parts"),
    [("add, carry", {"add", "carry"}), ("a;b", {"a", "b"}), ("a|b~~c", {"a", "b~~c"}), ("|x|", {"x"})],
)
def test_a_separator_in_doubt_is_asked_for(refusal, cell, parts):
    _, paste = refusal(with_skills([cell]))
    assert set(paste(0).tutor.skills) == parts
    assert paste(-1).tutor.skills == (cell,)


def test_doubled_steps_are_tracked_once(refusal):
    steps = STEPS.assign(at=1.7e9 + STEPS.index)
    rows = first_student(refusal(pd.concat([steps, steps]))[1]())
    assert list(rows["nSteps"]) == [0, 0, 1, 2, 2, 3, 3, 4]


def test_a_counters_gaps_are_no_breaks(run_import):
    rows = first_student(run_import(STEPS.assign(n=5_000_000 + 9000 * STEPS.index)[::-1], "--at", "n")[0])
    assert list(rows["nSteps"]) == [0, 0, 1, 2, 2, 3, 3, 4]
    assert set(rows["nBreaks"]) == {0}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"action": "PS"}, [], "line 2, column action: 'PS' is not one of elicit, tell"),
        ({"correct": "partly"}, [], "'partly' is neither true nor false"),
        ({"hints": -1}, [], "'-1' is negative"),
        ({"problem_action": None}, [], "leaves this problem with no action"),
        ({}, ["--state", "after"], "do not apply"),
    ],
)
def test_bad_steps_are_named(run_import, change, options, message):
    with pytest.raises(InvalidInput, match=message):
        run_import(STEPS.assign(**change), "--steps", *options)
