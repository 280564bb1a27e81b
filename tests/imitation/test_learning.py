from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms import bundling
from preceptor_training.algorithms.imitation import edm
from preceptor_training.algorithms.imitation.bc import history_features
from preceptor_training.algorithms.imitation.choices import gather_choices
from preceptor_training.algorithms.imitation.demonstrations import select_demonstrations
from preceptor_training.algorithms.imitation.em_edm import model_selection
from preceptor_training.algorithms.registry import ALGORITHMS
from preceptor_training.data.checking import make_dataset
from preceptor_training.prediction import predict
from tests.imitation.classes import QUICK, TUTOR, log_loss, planted_class, run

CHANCE, IDEAL = np.log(2), 0.36  # the log loss of a coin, and of a known slope of 3


def learn(algorithm, dataset, **changes):
    torch.manual_seed(0)
    trained = import_module(ALGORITHMS[algorithm]).train(
        [dataset], bundling.read_settings(algorithm, QUICK | changes), 0
    )
    return trained.modules[dataset.tutor.name], trained.results[dataset.tutor.name]


@pytest.fixture(scope="module")
def modules():
    """A gated mixture, a sticky one, one that leans on habit, and the BC that sees past choices."""
    habitual = planted_class(30, 12, slopes=(0,))[0]
    repeats = np.random.default_rng(0).random(len(habitual)) < 0.8
    table = habitual.table.assign(action=habitual.table["action"].mask(repeats).ffill().bfill())
    habitual = make_dataset(TUTOR, table, habitual.decisions.features)
    return {
        "gated": learn("em-edm", planted_class(tell=3)[0]),
        "sticky": learn("em-edm", planted_class(16, 100, switching=0.03)[0]),
        "habit": learn("em-edm", habitual, clusters=1),
        "history": learn("bc", habitual, history=True),
    }


def test_two_strategies_are_found_and_new_students_placed(modules):
    module, results = modules["gated"]
    test, strategy = planted_class(seed=1, tell=3)
    served = run(module, test)
    assert (results["clusters"], results["switching"]) == (2, 0)
    assert adjusted_rand_score(strategy[39::40], served.clusters[39::40].argmax(axis=1)) == 1
    assert log_loss(served.probabilities, test) < IDEAL + 0.05


@pytest.mark.parametrize("switching", [0, 0.03])
def test_a_large_class_is_searched_in_part_and_learnt_whole(switching, monkeypatch, capsys):
    monkeypatch.setattr(model_selection, "SUBSAMPLE_CHOICES", 600)
    monkeypatch.setattr(model_selection, "SUBSAMPLE_EPISODES", 8)
    dataset, test = (planted_class(30, 60, seed, switching=switching)[0] for seed in (0, 1))
    module, results = learn("em-edm", dataset, sticky=bool(switching), habit=False)
    assert "Searching among 10 of the 30 episodes" in capsys.readouterr().err
    assert results["prior"] == pytest.approx([0.5, 0.5], abs=0.15 if switching else 0.01)
    assert log_loss(run(module, test).probabilities, test) < IDEAL + (0.15 if switching else 0.05)


def test_the_gate_serves_students_who_never_choose(modules):
    test = planted_class(seed=1, tell=3, chosen_by="policy")[0]
    assert modules["gated"][1]["gate"] and not modules["sticky"][1]["gate"]
    assert log_loss(run(modules["gated"][0], test).probabilities, test) < CHANCE - 0.15


def test_a_policys_draws_move_no_weight_through_features_that_echo_them(modules):
    test = planted_class(choices=6, seed=1, tell=3, chosen_by="policy")[0]
    rows = test.decisions
    echoed = rows.positions() > 0
    rows.features[echoed, 1] = 20 * np.roll(rows.action, 1)[echoed]
    weights = run(modules["gated"][0], test).clusters[:, 0].reshape(-1, 6)
    assert (weights == weights[:, :1]).all() and np.ptp(weights) > 0.3


def test_switching_is_noticed_at_about_its_true_rate(modules):
    module, results = modules["sticky"]
    test = planted_class(16, 100, seed=1, switching=0.03)[0]
    # Half of all redraws land on the same strategy.
    assert results["clusters"] == 2 and results["switching"] == pytest.approx(0.06, abs=0.025)
    assert log_loss(run(module, test).probabilities, test) < CHANCE - 0.15


@pytest.mark.parametrize("name", ["habit", "history"])
@pytest.mark.parametrize(("chooser", "low", "high"), [("student", 0.75, 1), ("policy", 0.25, 0.75)])
def test_a_habit_follows_the_students_choices_and_not_the_policys(modules, name, chooser, low, high):
    table = pd.DataFrame({"student": "s", "action": ["WE"] * 4, "chosen_by": chooser})
    served = run(modules[name][0], make_dataset(TUTOR, table, np.tile([0.0, 1, 0], (4, 1))))
    assert low < served.probabilities[-1, 1] < high


def test_training_sees_the_history_that_serving_will(modules):
    dataset = planted_class(3, 10, chosen_by=["student", "student", "student"])[0]
    dataset.decisions.chooser[::3] = 0
    module, rows = modules["history"][0], dataset.decisions
    extended = torch.tensor(np.hstack([rows.inputs, history_features(select_demonstrations(dataset))]))
    direct = module.log_policies(extended, torch.tensor(rows.level), torch.tensor(rows.allowed))
    assert run(module, dataset).probabilities == pytest.approx(direct[:, 0].exp().numpy(), abs=1e-5)


@settings(max_examples=25)
@given(st.sampled_from(["gated", "sticky", "habit", "history"]), st.integers(0, 7), st.integers(0, 99))
def test_changing_later_actions_never_changes_an_earlier_prediction(modules, name, turn, seed):
    dataset = planted_class(3, 8, seed)[0]
    rows = dataset.decisions
    changed = replace(dataset, decisions=replace(rows, action=rows.action ^ (rows.positions() >= turn)))
    before, after = (run(modules[name][0], one).probabilities for one in (dataset, changed))
    earlier = rows.positions() <= turn
    assert (before[earlier] == after[earlier]).all()
    assert turn == 7 or (before[~earlier] != after[~earlier]).any()


def test_with_one_strategy_it_is_edm():
    dataset, test = (planted_class(slopes=(3,), seed=seed)[0] for seed in (0, 1))
    module, results = learn("em-edm", dataset)
    assert results["clusters"] == 1 and len(results["search"]) > 2
    assert (run(module, test).probabilities == run(learn("edm", dataset)[0], test).probabilities).all()


@pytest.mark.parametrize("algorithm", ["bc", "edm", "gail", "airl"])
def test_each_learner_comes_near_the_true_policy(algorithm):
    dataset, test = (planted_class(slopes=(3,), seed=seed)[0] for seed in (0, 1))
    module, _ = learn(algorithm, dataset, updates=200, width=16)
    assert log_loss(run(module, test).probabilities, test) < IDEAL + 0.06


def test_the_occupancy_loss_puts_low_energy_on_demonstrated_states():
    dataset = planted_class(slopes=(3,))[0]
    dataset.decisions.features[:, 0] += 3 * (dataset.decisions.action - 0.5)  # nobody is near the middle
    torch.manual_seed(0)
    (level,) = gather_choices(select_demonstrations(dataset), 0)
    network = edm.fit(level, edm.Settings(updates=150, width=16)).model.network
    seen = network.inputs(level.states)
    noise = 3**0.5 * (2 * torch.rand_like(seen) - 1)
    assert network(seen)[1].mean() < network(noise)[1].mean() - 0.05


@pytest.mark.parametrize(("students", "choices"), [(2, 1), (4, 2), (5, 9)])
def test_tiny_classes_with_unknown_features_give_a_policy(students, choices):
    dataset = planted_class(students, choices, seed=3)[0]
    dataset.decisions.features[:, 1:] = [np.nan, 7]
    dataset.decisions.features[::choices] = np.nan
    assert np.isfinite(run(learn("em-edm", dataset)[0], planted_class(2, 3)[0]).probabilities).all()


def test_more_clusters_than_students_can_show_are_refused():
    with pytest.raises(InvalidInput, match="clusters=3 needs 6 students"):
        learn("em-edm", planted_class(5, 4)[0], clusters=3)


def test_two_tutors_and_two_levels_get_their_own_choosers_in_the_served_bundle():
    actions = {"FWE": ("elicit", "tell"), "PS": ("elicit",), "WE": ("tell",)}
    tutor = Tutor(name="steps", features=TUTOR.features, actions=actions)
    flat, strategy = planted_class(16, 40)
    step = np.arange(len(flat)) % 5 > 0
    table = flat.table.assign(
        level=np.where(step, "step", "problem"),
        chosen_by=np.where(step, "student", "policy"),
        action=flat.table["action"].map({"PS": "elicit", "WE": "tell"}).where(step, "FWE"),
    )
    dataset = make_dataset(tutor, table, flat.decisions.features)
    bundle = bundling.train("em-edm", [dataset, planted_class(3, 5)[0]], QUICK | {"sticky": False}).bundle
    results, served = bundle.manifest.results, predict(bundle, dataset)
    assert results["steps"]["choosers"] == {"problem": "policy", "step": "student"}
    assert (results["steps"]["clusters"], results["logic"]["clusters"]) == (2, 1)
    assert adjusted_rand_score(strategy[39::40], served.clusters[39::40].argmax(axis=1)) == 1
    assert served.probabilities[~step, 0].min() > 0.8 and not served.probabilities[step, :3].any()
