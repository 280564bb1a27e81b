import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from preceptor.core.columns import PROBLEM, STEP
from preceptor.core.fold import sample
from preceptor.core.tracking.features import FEATURES
from preceptor.core.tracking.offline import track
from preceptor.core.tracking.steps import Steps
from preceptor.core.tutor import Tutor
from preceptor_training.data.folder import read_dataset
from preceptor_training.simulation import playing
from preceptor_training.simulation.choosers import constants
from preceptor_training.simulation.playing import simulate, true_values
from preceptor_training.simulation.tutors import ITS1, ITS1_FEATURES, ITS2
from preceptor_training.simulation.world import Scores, Turn

both = pytest.mark.parametrize("world", [ITS1, ITS2], ids=["its1", "its2"])


def test_the_shipped_definitions_name_what_their_frontends_compute():
    assert (ITS1.tutor.features, ITS2.tutor.features) == (ITS1_FEATURES, tuple(FEATURES))
    assert not set(ITS1.tutor.features) & set(ITS2.tutor.features)


@both
def test_the_reference_gains_what_it_should_and_no_constant_comes_close(world):
    episodes = simulate(world, 600, seed=7).episodes
    random = true_values(world, "random", 600, seed=7)
    gap = (true_values(world, "reference", 600, seed=7).value - random.value).mean()
    assert 0.5 < gap / episodes["reward"].std() < 1
    for chooser in constants(world.tutor):
        assert (true_values(world, chooser, 600, seed=7).value - random.value).mean() < 0.2 * gap
    assert random.finished.tolist() == episodes["finished"].tolist() == episodes["posttest"].notna().tolist()
    assert 0.9 < random.finished.mean() < 0.99
    assert (episodes["reward"] - random.value).mean() == pytest.approx(0, abs=0.02)


def test_a_log_holds_every_decision_with_its_probability():
    dataset = simulate(ITS2, 30, forced_steps=True)
    table = dataset.table
    np.testing.assert_allclose(table["probability"], 1 / dataset.decisions.allowed.sum(axis=1))
    assert set(table["allowed"]) == {"FWE|PS|WE", "elicit|tell", "elicit", "tell"}
    assert (table.groupby("student")["at"].diff().dropna() >= pd.Timedelta(0)).all()
    steps = table[table["finished"] & (table["level"] == "step")].groupby(["student", "problem"]).size()
    assert (steps.min(), steps.max(), len(steps)) == (20, 50, 12 * dataset.episodes["finished"].sum())
    short, shortened = simulate(ITS2, 30), dataset.without_forced_steps()
    pd.testing.assert_frame_equal(short.table, shortened.table)
    np.testing.assert_array_equal(short.decisions.features, shortened.decisions.features)


def test_choosers_meet_the_same_students_in_every_section(monkeypatch):
    monkeypatch.setattr(playing, "SECTION", 4)
    solved, shown = (simulate(ITS1, 10, seed=3, chooser=action) for action in ("PS", "WE"))
    assert solved.episodes["pretest"].tolist() == shown.episodes["pretest"].tolist()
    assert solved.episodes["pretest"].nunique() == 10
    assert not set(solved.episodes["pretest"]) & set(simulate(ITS1, 10, seed=4).episodes["pretest"])
    steps_so_far = solved.decisions.features[:, ITS1_FEATURES.index("num_steps")]
    assert ((steps_so_far == 0) == (solved.table["problem"] == "1.1")).all()


def test_raw_events_give_the_features_that_the_class_showed():
    rng = np.random.default_rng(0)
    classroom, shown = ITS2.enrol(1, rng), []
    while turn := classroom.pending():
        shown.append(classroom.features()[0])
        classroom.take(sample(turn.allowed, rng))
    columns = zip(*(vars(event.steps).values() for event in classroom.events), strict=True)
    steps = Steps(*map(np.concatenate, columns))
    tracked = track(ITS2.tracked_tutor, np.zeros(len(steps), dtype=int), steps)
    np.testing.assert_array_equal(tracked.features, shown)


def test_students_follow_distinct_strategies():
    dataset = simulate(ITS1, 200, chooser="students")
    table = dataset.table.assign(solves=dataset.table["action"] == "PS")
    assert set(table["chosen_by"]) == {"student"}
    wrong = dataset.decisions.features[:, ITS1_FEATURES.index("num_wrong_level")] > 6
    by_struggle = table.groupby(["condition", wrong])["solves"].mean()
    by_time = table.groupby(["condition", table["problem"] > "3.2"])["solves"].mean()
    assert by_time["independent"].min() > 0.9
    assert by_time["example-first", True] > by_time["example-first", False] + 0.5
    assert by_struggle["self-regulated", True] < by_struggle["self-regulated", False] - 0.1
    assert by_struggle["coasting", True] > by_struggle["coasting", False] + 0.1


def test_a_variant_drives_weak_students_away_with_hard_problems():
    harsh = replace(ITS1, parameters=replace(ITS1.parameters, dropout=-7, dropout_frustration=9))
    solved = simulate(harsh, 300, chooser="PS").episodes
    assert solved["finished"].mean() < 0.7 < 0.95 < true_values(harsh, "WE", 300).finished.mean()
    assert solved.groupby("finished")["pretest"].mean().diff().iloc[-1] > 0.2


class Signs:
    """The smallest of worlds: two decisions, and a point for each action that matches a sign."""

    tutor = Tutor(name="signs", features=["sign"], actions={"down": [], "up": []})

    def enrol(self, count, rng):
        self.signs, self.points = list(rng.normal(size=(2, count, 1))), np.zeros(count)
        self.everyone, self.pretest = np.ones(count, dtype=bool), np.full(count, np.nan)
        return self

    def pending(self):
        allowed = np.ones((len(self.points), 2), dtype=bool)
        return Turn(PROBLEM, str(len(self.signs)), self.everyone, allowed) if self.signs else None

    def features(self):
        return self.signs[-1]

    def reference(self):
        return (self.signs[-1][:, 0] > 0).astype(int)

    def take(self, action):
        self.points += action == self.reference()
        self.signs.pop()

    def scores(self):
        return Scores(self.points, self.everyone, {"reward": self.points})


def test_any_world_can_be_played():
    assert (true_values(Signs(), "reference", 20).value == 2).all()
    assert (
        simulate(Signs(), 20).episodes["reward"].tolist() == true_values(Signs(), "random", 20).value.tolist()
    )


def test_the_command_writes_a_dataset_and_reports_its_value(cli, tmp_path):
    report = json.loads(
        cli("simulate", "its2", "--students", 5, "--chooser", "FWE/tell", "--out", "log", "--json")
    )
    assert report["value"] == pytest.approx(true_values(ITS2, "FWE/tell", 5).value.mean())
    dataset = read_dataset(tmp_path / "log")
    assert len(dataset.episodes) == 5
    assert set(dataset.table["action"][dataset.decisions.level == STEP]) == {"tell"}
    assert "standard error unknown" in cli("simulate", "its1", "--students", 1)
    cli("simulate", "its1", "--students", 5, "--chooser", "FWE", fails="FWE is no bundle folder")
