"""A user's function as a policy."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import preceptor
from preceptor import InvalidInput, Tutor
from preceptor_training.data.checking import make_dataset

TUTOR = Tutor(name="t", features=["x"], actions={"PS": ["elicit"], "WE": ["tell"], "FWE": ["elicit", "tell"]})
LOG = make_dataset(
    TUTOR,
    pd.DataFrame(
        [
            ("a", "problem", "FWE", "", 0.1),
            ("b", "problem", "PS", "PS|FWE", 0.2),
            ("a", "step", "tell", "", 0.3),
            ("b", "step", "elicit", "", 0.4),
            ("b", "problem", "WE", "", 0.6),
        ],
        columns=["student", "level", "action", "allowed", "x"],
    ),
)


def probabilities(function):
    """The columns are FWE, PS, WE, elicit and tell."""
    return preceptor.predict(function, LOG).filter(like="p_").to_numpy().tolist()


@pytest.mark.parametrize(
    "form", [lambda s: s, list, np.array, lambda s: s[::-1], pd.get_dummies, pd.Categorical]
)
def test_a_problem_level_rule_leaves_masked_actions_and_steps_to_chance(form):
    assert probabilities(lambda rows: form(rows.x.lt(0.6).map({True: "WE", False: "PS"}))) == [
        [0, 0, 1, 0, 0],
        [0.5, 0.5, 0, 0, 0],
        [0, 0, 0, 0.5, 0.5],
        [0, 0, 0, 1, 0],
        [0, 1, 0, 0, 0],
    ]


def test_probabilities_may_be_given_for_both_levels_and_are_renormalised():
    both = {"WE": 0.5, "PS": 0.375, "FWE": 0.125, "tell": 0.75, "elicit": 0.25}
    assert probabilities(lambda rows: pd.DataFrame(both, rows.index))[:3] == [
        [0.125, 0.375, 0.5, 0, 0],
        [0.25, 0.75, 0, 0, 0],
        [0, 0, 0, 0.25, 0.75],
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rows: LOG.table["action"], "given 2 rows and returned 5"),
        (lambda rows: pd.Series("PS", rows.index + 1), "index"),
        (lambda rows: "we", "returned we, but the actions of tutor t are FWE, PS"),
        (lambda rows: rows.x > 0, "returned True"),
        (lambda rows: rows.x.map({}), "missing value"),
        (lambda rows: None, "NoneType"),
        (lambda rows: np.ones((len(rows), 5)) / 5, "DataFrame with a column for each action"),
        (lambda rows: pd.DataFrame(np.ones((len(rows), 2)) / 2), "a column for 0, 1"),
        (lambda rows: pd.DataFrame(0.5, rows.index, ["PS", "PS"]), "two columns"),
        (lambda rows: pd.DataFrame({"PS": 0.5, "WE": 0.4}, rows.index), "sum to 0.9"),
        (lambda rows: pd.DataFrame({"PS": 1.5, "WE": -0.5}, rows.index), "negative"),
        (lambda rows: pd.DataFrame({"PS": 1, "WE": np.nan}, rows.index), "missing"),
        (LogisticRegression(), "wrap a model"),
    ],
)
def test_a_faulty_answer_is_refused_with_its_cause(function, cause):
    with pytest.raises(InvalidInput, match=cause):
        probabilities(function)


def test_a_function_sees_the_same_rows_in_a_simulation_and_on_its_log():
    seen = []

    def recording(rows):
        seen.append(rows)
        return np.where(rows.level == "step", "tell", np.where(rows.problem == "p02", "FWE", "WE"))

    log = preceptor.simulate("its2", 3, recording)
    played, seen = pd.concat(seen, ignore_index=True), []
    preceptor.predict(recording, log)
    pd.testing.assert_frame_equal(pd.concat(seen, ignore_index=True), played)
    assert len(played) == log.free.sum()
    context = {"level", "problem", "position", "previous_action", "problem_action"}
    masks = {f"allowed_{name}" for name in log.tutor.action_names}
    assert set(played) == {*log.tutor.features, "pretest", *context, *masks}
    history = played.drop_duplicates("position")[["position", "previous_action", "problem_action"]]
    assert history.fillna("").to_numpy()[:4].tolist() == [
        [0, "", ""],
        [1, "WE", "WE"],
        [2, "FWE", "FWE"],
        [3, "tell", "FWE"],
    ]


def test_a_function_never_holds_a_later_row_of_the_same_student():
    table = pd.DataFrame({"student": "a", "episode": list("1123"), "action": "PS", "x": [0, 1, 2, 3]})
    seen = []
    preceptor.predict(lambda rows: seen.append(rows.x.tolist()) or "PS", make_dataset(TUTOR, table))
    assert seen == [[0], [1], [2], [3]]


def test_a_function_cannot_change_the_dataset_and_a_feature_keeps_its_name():
    def meddling(rows):
        actions = np.where(rows.position > 5, 1, 0)
        rows.loc[:, "position"] = 0
        return actions

    tutor = Tutor(name="t", features=["position"], actions={"0": [], "1": []})
    log = make_dataset(tutor, pd.DataFrame({"student": "a", "action": "0", "position": [9, 2]}))
    assert preceptor.predict(meddling, log)["p_1"].tolist() == [1, 0]
    assert log.frame["position"].tolist() == [9, 2]


def test_a_classifier_needs_one_line():
    log, features = preceptor.simulate("its1", 10, "students"), ["pretest", "num_steps"]
    model = LogisticRegression().fit(log.frame[features], log.frame["action"])
    predicted = preceptor.predict(
        lambda rows: pd.DataFrame(model.predict_proba(rows[features]), columns=model.classes_), log
    )
    np.testing.assert_allclose(
        predicted[["p_PS", "p_WE"]], model.predict_proba(log.frame[features]), atol=1e-4
    )
