import numpy as np
import pytest
import torch

from benchmarks.reinforcement.development_worlds import WORLDS
from benchmarks.reinforcement.scoring import Scores, learn
from preceptor.core.fold import replay
from preceptor.core.runtime import BundlePolicy
from preceptor_training.algorithms.bundling import train
from preceptor_training.algorithms.exporting import TorchPolicy
from preceptor_training.algorithms.mtl_bim import Settings, losses
from preceptor_training.algorithms.mtl_bim.actor_critic import Actor, fit_actor
from preceptor_training.algorithms.mtl_bim.corpus import Corpus
from preceptor_training.algorithms.mtl_bim.networks import Gaussian
from preceptor_training.algorithms.mtl_bim.recurrent_policy import RecurrentPolicy
from preceptor_training.algorithms.mtl_bim.redistribution.advantage_model import (
    RewardTargets,
    redistributed_rewards,
    terminal_rewards,
)
from preceptor_training.algorithms.mtl_bim.world_model import fit_world_model
from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.data.folder import read_dataset
from preceptor_training.prediction import predict
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import ITS2

WORLD = {world.name: world for world in WORLDS}


@pytest.mark.parametrize(("name", "least"), [("band", 0.5), ("variety", 0.5)])
def test_it_learns_curvature_and_memory_that_linear_misses(name, least):
    world, scores = WORLD[name], Scores(500)
    dataset = world.dataset(500, 0)
    scores.add("ours", world, 0, learn("mtl-bim", [dataset], 0, most_updates=100, rounds=2)[name])
    scores.add("linear", world, 0, learn("linear", [dataset], 0)[name])
    assert scores.shares["ours"][name][0] > least > scores.shares["linear"][name][0] + 0.1


def test_one_bundle_serves_unlike_tutors_as_they_were_trained(logged):
    datasets = [WORLD["fading"].dataset(30, 0), logged(30)]
    bundle = train("mtl-bim", datasets, {"preset": "tiny"}, seed=3).bundle
    again = learn("mtl-bim", datasets, 3, preset="tiny")
    for dataset in datasets:
        assert BundlePolicy(bundle, dataset.tutor).memory_size <= 64
        unexported = replay(again[dataset.tutor.name], dataset.decisions, 30)
        assert predict(bundle, dataset).probabilities == pytest.approx(unexported.probabilities, abs=1e-3)


@pytest.mark.parametrize("algorithm", ["linear", "cql"])
def test_the_baselines_export_what_they_trained(algorithm):
    dataset, settings = WORLD["fading"].dataset(30, 0), {"updates": 100} if algorithm == "cql" else {}
    served = predict(train(algorithm, [dataset], settings).bundle, dataset).probabilities
    unexported = replay(learn(algorithm, [dataset], 0, **settings)["fading"], dataset.decisions, 30)
    assert served == pytest.approx(unexported.probabilities, abs=1e-3)


def test_the_served_memory_is_the_state_that_training_saw():
    settings, dataset = Settings(preset="tiny"), WORLD["fading"].dataset(20, 0)
    experience = Experience(dataset, 0)
    corpus = Corpus([experience], [terminal_rewards(experience, settings)])
    model, _ = fit_world_model(corpus, settings)
    actor, domain = Actor(model), corpus.domains[0]
    with torch.no_grad():
        rows, state, _ = model.observe([torch.arange(20)])
        logits, _ = actor(state, domain.inverse_temperature[state.level])
    expected = logits.masked_fill(~state.allowed, -1e9).softmax(dim=1) @ domain.action_map.T
    served = replay(TorchPolicy(RecurrentPolicy(model, actor, domain), 0), dataset.decisions, 20)
    assert set(state.level.tolist()) == {0, 1}
    assert served.probabilities[rows] == pytest.approx(expected.numpy(), abs=1e-3)
    assert served.states["memory"][:, : settings.memory].std(axis=0).min() > 0


def test_imagination_takes_a_small_loss_for_a_larger_gain_later(logged):
    """`go` costs 0.3 now, and raises the next x, which is what pays."""
    torch.manual_seed(0)
    dataset = logged(300, x=lambda table: table["x"] / 5 + (table["action"] == "go").shift(fill_value=False))
    experience, settings = Experience(dataset, 0), Settings(most_updates=150, foresight=1, rounds=4)
    reward = torch.tensor(dataset.decisions.features[:, :1] - np.array([0.3, 0], dtype=np.float32))
    targets = RewardTargets(
        reward, 0 * reward, experience.allowed, experience.propensities, torch.full((2,), 0.05)
    )
    model, _ = fit_world_model(
        Corpus([experience], [targets]), settings.model_copy(update={"redistribute": False})
    )
    actor, domain = Actor(model), model.corpus.domains[0]

    def going():
        served = replay(TorchPolicy(RecurrentPolicy(model, actor, domain), 0), dataset.decisions, 300)
        return served.probabilities[:, 0].reshape(300, 4).mean(axis=0)

    assert going().max() < 0.1
    fit_actor(model, actor)
    assert going()[:3].min() > 0.8 > 0.3 > going()[3]


def test_a_small_class_transfers_from_another_tutor_until_it_knows_better(logged, chances):
    def favouring(action, size):
        return lambda table: (
            table["reward"] + size * (table["action"] == action).groupby(table["student"]).transform("sum")
        )

    other = logged(400, effect=0, name="other", reward=favouring("go", 0.5))
    small = logged(12, effect=0, seed=1)
    # Caution would hold so small a class to the logging policy, and hide what was transferred.
    shared, alone = (chances("mtl-bim", small, other, sharing=on, caution=0)[:, 0] for on in (True, False))
    assert shared.mean() > alone.mean() + 0.1
    contrary = logged(100, effect=0, seed=1, reward=favouring("stay", 0.5))
    assert chances("mtl-bim", contrary, other)[:, 0].mean() < 0.2


def test_moving_a_feature_that_says_nothing_of_the_reward_is_not_progress(logged):
    def echo(table):
        return (table["action"] == "go").groupby(table["student"]).shift(fill_value=False) + table["y"] / 10

    logs = (logged(200, length=6, effect=0, seed=seed, x=echo) for seed in range(5))
    targets = [redistributed_rewards([Experience(log, 0)], Settings(), 0)[0] for log in logs]
    assert np.median([(each.reward / each.temperature[0]).abs().max() for each in targets]) < 0.2


def test_the_bisimulation_metric_is_the_worst_case_over_shared_actions():
    rewards = torch.tensor([[[0.0, 0, 0]], [[1.0, 3, 50]]])
    means = torch.zeros(2, 1, 3, 2)
    means[1, 0, 0] = torch.tensor([1.0, -3])
    distance = losses.bisimulation_metric(
        rewards, Gaussian(means, means * 0 + 1), torch.tensor([[True, True, False]])
    )
    assert distance.tolist() == pytest.approx([0.1 * 1 + 0.9 * 2])
    latents = torch.tensor([[[0.0, 0]], [[1.0, 1]]])
    assert float(losses.bisimulation_loss(latents, distance, torch.tensor([True]))) == pytest.approx(0.81)


def test_the_paper_preset_trains_and_yields_to_a_given_setting(logged):
    settings = Settings(preset="paper", epochs=2)
    assert (settings.batch, settings.learning_rate, settings.epochs, settings.redistribute) == (
        32,
        1e-4,
        2,
        False,
    )
    results = train("mtl-bim", [logged(40)], {"preset": "paper", "rounds": 1}).bundle.manifest.results
    assert results["toy"]["held_out_losses"]["update"] == 20


def test_long_episodes_are_learned_in_windows(logged, chances):
    dataset = logged(6, length=150, reward=lambda table: table["gain"])
    going = chances("mtl-bim", dataset, most_updates=30, batch=4, rounds=1)[:, 0]
    assert np.corrcoef(going, dataset.decisions.features[:, 0])[0, 1] > 0.6


def test_deep_thought_and_its2_in_one_bundle(real_data, cli, tmp_path):
    flags = "--student student --action priorTutorAction --reward reward --problem currProb --state after"
    cli("import", real_data / "deep_thought.csv", "--name", "logic", "--out", "logic", *flags.split())
    datasets = [read_dataset(tmp_path / "logic"), simulate(ITS2, 40)]
    bundle = train("mtl-bim", datasets, {"preset": "tiny"}).bundle
    assert bundle.manifest.results["logic"]["probabilities_estimated"] == 1
    for dataset in datasets:
        probabilities = predict(bundle, dataset).probabilities
        assert not probabilities[~dataset.decisions.allowed].any()
        assert probabilities[dataset.decisions.allowed].min() > 0.016
