import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.bundling import train
from preceptor_training.data.checking import empty_dataset, make_dataset
from preceptor_training.prediction import predict
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import ITS1, ITS2

OTHER = Tutor(name="other", features=["x"], actions={"watch": [], "try": [], "quiz": []})


@pytest.fixture(scope="module")
def expert():
    return train("expert", [empty_dataset(ITS1.tutor), empty_dataset(ITS2.tutor)]).bundle


@pytest.mark.parametrize(
    ("world", "plan"), [(ITS1, 8 * ["WE"] + 12 * ["PS"]), (ITS2, 3 * ["WE"] + 5 * ["FWE"] + 4 * ["PS"])]
)
def test_it_fades_by_problems_whatever_the_steps(expert, world, plan):
    dataset = simulate(world, 40, chooser=expert, forced_steps=True)
    table = dataset.table[dataset.table["finished"]]
    problems = table[table["level"] == "problem"]
    assert problems.groupby("student")["action"].agg(tuple).unique().tolist() == [tuple(plan)]
    assert set(problems["chosen_by"]) == {"policy"}
    assert set(problems["policy"]) == {expert.version}
    predicted = predict(expert, dataset).probabilities[np.arange(len(dataset)), dataset.decisions.action]
    np.testing.assert_array_equal(predicted, dataset.table["probability"])


def test_it_alternates_within_a_faded_example(expert):
    table = simulate(ITS2, 1, chooser=expert).table
    assert table["action"][table["problem"] == "p04"].tolist() == ["FWE", *12 * ["tell", "elicit"]]


def test_other_names_and_lengths_and_closed_actions():
    settings = {"example": "watch", "faded": "try", "practice": "quiz", "examples": 1, "fading": 1}
    bundle = train("expert", [empty_dataset(OTHER)], settings).bundle
    log = pd.DataFrame({"student": "s", "action": "try", "x": 0.0, "allowed": ["", "", "", "watch|try"]})
    chosen = predict(bundle, make_dataset(OTHER, log)).probabilities.argmax(axis=1)
    assert [OTHER.action_names[action] for action in chosen] == ["watch", "try", "quiz", "try"]


@pytest.mark.parametrize(
    ("tutor", "settings", "message"),
    [(OTHER, {}, "example.*NAME"), (ITS2.tutor, {"faded": "fwe"}, "no action fwe")],
)
def test_an_unknown_action_is_refused(tutor, settings, message):
    with pytest.raises(InvalidInput, match=message):
        train("expert", [empty_dataset(tutor)], settings)
