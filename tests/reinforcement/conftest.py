import numpy as np
import pandas as pd
import pytest

from benchmarks.reinforcement.scoring import learn
from preceptor.core.fold import replay
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset


@pytest.fixture
def logged():
    """A class in which `go` gains `effect * x` over `stay`; keywords replace columns, as in `assign`."""

    def make(students=200, length=4, effect=1.0, name="toy", seed=0, reward_kind="logged", **columns):
        rng, rows = np.random.default_rng(seed), students * length
        table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "y", "luck"])
        table = table.assign(student=np.arange(rows) // length, turn=np.arange(rows) % length)
        table = table.assign(action=rng.choice(["go", "stay"], rows), probability=0.5)
        table = table.assign(**{key: value for key, value in columns.items() if key == "action"})
        table["gain"] = effect * table["x"] * ((table["action"] == "go") - 0.5) + table["luck"] / 2
        table["reward"] = table.groupby("student")["gain"].transform("sum").where(table["turn"] == length - 1)
        table = table.assign(**{key: value for key, value in columns.items() if key != "action"})
        tutor = Tutor(name=name, reward=reward_kind, features=["x", "y"], actions={"go": [], "stay": []})
        return make_dataset(tutor, table)

    return make


@pytest.fixture
def chances():
    """Trains without exporting, and gives each row's probabilities on the first dataset."""

    def run(algorithm, *datasets, **settings):
        quick = {"mtl-bim": {"preset": "tiny"}, "linear": {}}.get(algorithm, {"updates": 300})
        first = datasets[0]
        policy = learn(algorithm, datasets, 0, **quick | settings)[first.tutor.name]
        return replay(policy, first.decisions, len(first.episodes)).probabilities

    return run
