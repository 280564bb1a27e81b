import numpy as np
import pytest

from benchmarks.evaluation.policies import Rule
from benchmarks.evaluation.policies import choices as choices_of
from benchmarks.evaluation.tabular import Tabular, choices
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.successor_features import successor_advantages
from preceptor_training.simulation.playing import simulate, true_values
from preceptor_training.simulation.tutors import ITS1

# Action 0 leaves the state as it is, and action 1 draws it afresh.
STICKY = Tabular(np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [0.5, 0.5]]]), np.zeros((2, 2)), 12)
EVEN, STUCK = np.full((2, 2), 0.5), np.eye(2)


@pytest.fixture(scope="module")
def estimator():
    return OffPolicyEstimator(STICKY.dataset(STICKY.play(EVEN, 3000, np.random.default_rng(0))))


def visits_to_state_one(policy):
    return Tabular(STICKY.transitions, np.array([[0, 0], [1, 1]]), STICKY.horizon).value(policy)


@pytest.mark.parametrize("policy", [STUCK, STUCK[::-1], np.array([[0.9, 0.1], [0.2, 0.8]])])
def test_successor_advantages_lead_from_the_logs_situations_to_the_policys(estimator, policy):
    there = (estimator.log.dataset.table[["problem"]] == "1").to_numpy(dtype=float)
    added = successor_advantages(estimator.regressors, choices(estimator, policy), there)
    assert (there - added).sum() / 3000 == pytest.approx(visits_to_state_one(policy), abs=0.3)


def test_drift_is_the_share_of_choices_that_would_be_others_in_use(estimator):
    stuck, constant = choices(estimator, STUCK), choices(estimator, np.eye(2)[[0, 0]])
    assert estimator.compare(stuck).drift == pytest.approx(visits_to_state_one(EVEN) / 12, abs=0.02)
    assert estimator.compare(constant).drift == pytest.approx(0, abs=1e-6)
    assert estimator.compare(stuck, stuck).drift == 0


def test_a_rule_that_only_looks_adaptive_on_the_log_is_not_called_better():
    stale = Rule(lambda f: np.where(f.percent_correct_lately.between(0, 55, "left"), "WE", "PS"))
    truth = (true_values(ITS1, stale, 4000).value - true_values(ITS1, "random", 4000).value).mean()
    assert abs(truth) < 0.005
    for seed in (1, 2):
        estimator = OffPolicyEstimator(simulate(ITS1, 2000, seed))
        found = estimator.compare(choices_of(stale, estimator.log))
        assert found.gain.low < truth < found.gain.high
        assert found.verdict == "inconclusive"


@pytest.mark.parametrize("rare", [0.3, 0])
def test_a_constant_policy_never_drifts_whatever_the_log_and_its_lengths(rare):
    rng = np.random.default_rng(0)
    log = STICKY.play(np.array([[0.9, 0.1], [rare, 1 - rare]]), 100, rng)
    lengths = rng.integers(1, 13, 100)[log["student"].astype(int)]
    estimator = OffPolicyEstimator(STICKY.dataset(log[log.groupby("student").cumcount() < lengths]))
    assert estimator.compare(choices(estimator, np.eye(2)[[0, 0]])).drift == pytest.approx(0, abs=1e-6)
