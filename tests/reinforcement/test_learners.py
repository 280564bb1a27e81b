import numpy as np
import pytest

from benchmarks.reinforcement.scoring import learn
from preceptor.core.errors import InvalidInput
from preceptor.core.fold import replay
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.reinforcement.cql_t import timed_rewards
from preceptor_training.data.checking import make_dataset

ALL = ["linear", "dqn", "cql", "mtl-bim"]
CAUTIOUS = ["linear", "mtl-bim"]


def right(dataset, probabilities):
    return np.where(dataset.decisions.features[:, 0] > 0, *probabilities[:, :2].T).mean()


@pytest.mark.parametrize("algorithm", ALL)
def test_learns_the_better_action_from_a_final_reward_and_explores(algorithm, logged, chances):
    dataset = logged(600, length=2)
    probabilities = chances(algorithm, dataset)
    assert right(dataset, probabilities) > 0.78
    assert probabilities.min() == pytest.approx(0.025, abs=0.002)


@pytest.mark.parametrize("algorithm", CAUTIOUS)
def test_interleaved_students_and_missing_posttests(algorithm, logged, chances):
    def posttest(table):
        return (0.5 + table["reward"] / 20).where(table["student"] % 3 > 0)

    dataset = logged(reward_kind="nlg", pretest=0.4, posttest=posttest)
    order = np.argsort(dataset.decisions.positions(), kind="stable")
    mixed = make_dataset(dataset.tutor, dataset.table.iloc[order], dataset.decisions.features[order])
    assert right(mixed, chances(algorithm, mixed)) > 0.75


def test_rewards_on_the_way_are_credited_to_their_own_decisions(logged, chances):
    dataset = logged(30, length=40, reward=lambda table: table["gain"])
    assert right(dataset, chances("mtl-bim", dataset)) > 0.8


@pytest.mark.parametrize("algorithm", CAUTIOUS)
@pytest.mark.parametrize("probability", [1, np.nan])
def test_a_deterministic_log_is_followed(algorithm, probability, logged, chances):
    dataset = logged(action=lambda table: np.where(table["y"] > 0, "go", "stay"), probability=probability)
    assert chances(algorithm, dataset)[np.arange(len(dataset)), dataset.decisions.action].mean() > 0.86


@pytest.mark.parametrize("algorithm", CAUTIOUS)
def test_without_evidence_it_stays_near_the_logging_policy(algorithm, logged, chances):
    logs = [logged(300, 1, effect=0, seed=seed) for seed in range(3)]
    assert np.median([np.abs(chances(algorithm, log) - 0.5).max() for log in logs]) < 0.1


@pytest.mark.parametrize("algorithm", CAUTIOUS)
def test_the_pretest_decides_who_gets_what_and_an_unknown_one_gets_the_better_on_average(algorithm, logged):
    def posttest(table):
        effect = np.where(table["pretest"] < 0.5, 0.1, -0.2)
        return table["pretest"] + 0.1 + effect * (table["action"] == "go") + table["luck"].clip(-2, 2) / 50

    dataset = logged(300, 1, reward_kind="nlg", pretest=np.tile([0.2, 0.7], 150), posttest=posttest)
    policy = learn(algorithm, [dataset], 0)["toy"]
    going = replay(policy, dataset.decisions, 300).probabilities[:, 0]
    assert going[::2].mean() > 0.9 and going[1::2].mean() < 0.1
    dataset.decisions.inputs[:, -1] = np.nan
    assert replay(policy, dataset.decisions, 300).probabilities[:, 0].mean() < 0.3


@pytest.mark.parametrize("algorithm", CAUTIOUS)
def test_it_explores_no_more_than_a_log_that_already_explored(algorithm, logged, chances):
    def probability(table):
        return np.where(table["action"] == "go", 0.1, 0.9)

    action = np.random.default_rng(1).choice(["go", "stay"], 800, p=[0.1, 0.9])
    dataset = logged(effect=0, action=action, probability=probability)
    # Adding it to the log's own would give 0.14.
    assert chances(algorithm, dataset, exploration=0.1, caution=1e6)[:, 0].mean() == pytest.approx(
        0.1, abs=0.015
    )


@pytest.mark.parametrize("algorithm", ALL)
def test_it_does_not_win_by_driving_weak_students_away(algorithm, logged, chances):
    """`go` changes no one's reward, but those with bad luck leave after it, so its finishers do better."""

    def finished(table):
        return (table["action"] == "stay") | (table["luck"] > -0.5)

    dataset = logged(3000, 1, 0, finished=finished, reward=lambda table: table["luck"].where(finished(table)))
    assert chances(algorithm, dataset)[:, 0].mean() < 0.5


@pytest.mark.parametrize("algorithm", ALL)
def test_students_who_are_still_working_do_not_count_against_a_slow_action(algorithm, logged, chances):
    """`go` is better, and takes longer, so half of those who got it have no reward yet."""

    def working(table):
        return (table["action"] == "go") & (table["student"] % 2 == 0)

    def reward(table):
        return (table["luck"] + (table["action"] == "go")).mask(working(table))

    dataset = logged(1000, 1, 0, reward=reward, episode_in_progress=working)
    assert chances(algorithm, dataset)[:, 0].mean() > 0.7


@pytest.mark.parametrize("algorithm", ALL)
def test_a_tutor_that_chooses_only_steps(algorithm, logged, chances):
    steps = logged(400, length=2)
    tutor = Tutor(name="steps", features=["x", "y"], actions={"task": ["go", "stay"]})
    dataset = make_dataset(tutor, steps.table.assign(level="step"), steps.decisions.features)
    assert right(dataset, chances(algorithm, dataset)[:, 1:]) > 0.72


@pytest.mark.parametrize("algorithm", ALL)
def test_two_students_with_unknown_features_and_a_forced_problem(algorithm, logged, chances):
    def action(table):
        return np.where(table["turn"] % 2, "stay", "go")

    dataset = logged(2, action=action, y=np.nan, allowed=lambda table: np.where(table["turn"], "", "go"))
    probabilities = chances(algorithm, dataset)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities[~dataset.free, 0] == pytest.approx(1)


@pytest.mark.parametrize("algorithm", [*ALL, "cql-t"])
@pytest.mark.parametrize(("reward", "message"), [(np.nan, "has a reward"), (3.0, "the same reward")])
def test_no_usable_reward_is_an_error(algorithm, reward, message, logged, chances):
    with pytest.raises(InvalidInput, match=message):
        chances(algorithm, logged(10, reward=reward))


def test_cql_t_trades_gain_against_time(logged):
    columns = {"pretest": 0.0, "posttest": [0.2, 0.2, 0.6, 0.6], "training_minutes": [10, 90, 10, 90]}
    assert timed_rewards(logged(4, length=1, **columns), 0.5) == pytest.approx([-0.5, -1.5, 1.5, 0.5])
    with pytest.raises(InvalidInput, match="needs training_minutes"):
        timed_rewards(logged(4), 0.5)


def test_conservatism_keeps_cql_on_the_logged_action(logged, chances):
    dataset = logged(action=lambda table: np.where(table["y"].abs() > 1.6, "go", "stay"), probability=np.nan)
    probabilities = chances("cql", dataset, conservatism=20)
    assert probabilities[np.arange(len(dataset)), dataset.decisions.action].mean() > 0.85
