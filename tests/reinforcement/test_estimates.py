import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.reinforcement.returns import standardise_returns
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.propensities import logging_probabilities
from preceptor_training.stats.bayesian_ridge import GroupPrior, gibbs_sample, log_bayes_factor
from preceptor_training.stats.ridge import fold_average, out_of_fold


def test_the_sampler_agrees_with_numerical_integration(monkeypatch):
    monkeypatch.setattr("preceptor_training.stats.bayesian_ridge.SWEEPS", 6000)
    factor = np.linspace(-6, 6, 2001)
    moment = np.array([6.0, -2.0])
    variance = 1 + 4 * factor**2
    weight = np.exp(-(factor**2) / 2 + factor**2 * (moment @ moment) / (2 * variance)) / variance
    exact = moment * np.average(factor**2 / variance, weights=weight)
    prior = GroupPrior(np.ones(2), np.zeros(2), np.zeros(2, dtype=bool))
    assert gibbs_sample(4 * np.eye(2), moment, prior, np.random.default_rng(0)).mean == pytest.approx(
        exact, rel=0.03
    )


def test_a_sparse_prior_lets_one_column_stand_out():
    rng, truth = np.random.default_rng(0), 6 * np.eye(60)[0]
    moment = truth + rng.normal(size=60)
    dense, sparse = (
        np.square(
            gibbs_sample(np.eye(60), moment, GroupPrior(np.ones(60), np.zeros(60), np.full(60, s)), rng).mean
            - truth
        ).sum()
        for s in (False, True)
    )
    assert sparse < 0.7 * dense


def test_the_bayes_factor_averages_one_on_noise_and_is_large_for_one_real_column():
    rng, prior = np.random.default_rng(0), GroupPrior(np.full(8, 0.3), np.arange(8) // 4, np.arange(8) > 3)
    factors = np.exp([log_bayes_factor(np.eye(8), noise, prior) for noise in rng.normal(size=(400, 8))])
    assert factors.mean() == pytest.approx(1, abs=0.1)
    assert log_bayes_factor(np.eye(8), 6 * np.eye(8)[7], prior) > np.log(100)


def test_a_baseline_cannot_remember_its_own_student():
    torch.manual_seed(0)
    student = torch.arange(60).repeat_interleave(10)
    inputs, noise = torch.randn(60, 80)[student], torch.randn(60)[student]
    inputs, noise, student = inputs.numpy(), noise.numpy(), student.numpy()
    assert (noise - out_of_fold(inputs, noise, student % 5)).var() > 0.85 * noise.var()
    signal = inputs[:, :2].sum(axis=1)
    assert out_of_fold(inputs[:, :5], signal, student % 5) == pytest.approx(signal, abs=0.05)


def test_the_fold_average_gives_equal_inputs_one_prediction_whatever_their_folds():
    rng = np.random.default_rng(0)
    inputs, folds = np.tile(rng.normal(size=(101, 3)), (2, 1)), np.arange(202) % 5
    signal = 4 + inputs[:, 0]
    predictions = fold_average(inputs, signal + rng.normal(size=202) / 5, folds)
    assert predictions[:101] == pytest.approx(predictions[101:])
    assert predictions == pytest.approx(signal, abs=0.15)


def test_one_wild_return_does_not_set_the_scale(logged):
    rewards = np.append(np.random.default_rng(0).normal(size=299), 1e9)
    assert standardise_returns(logged(300), rewards).scale < 1.2


@pytest.mark.parametrize(("students", "left"), [(20, [0]), (6, [])])
def test_only_among_stragglers_does_an_unusual_silence_mean_leaving(students, left, logged):
    """Students start a minute apart and act once a minute. The first and the last have not finished."""
    dataset = logged(
        students,
        length=2,
        at=lambda table: pd.to_datetime(table["student"] + table["turn"], unit="m", utc=True),
        episode_in_progress=lambda table: table["student"].isin([0, students - 1]),
    )
    returns = standardise_returns(dataset, dataset.episodes["reward"].to_numpy())
    assert np.flatnonzero(returns.dropped_out).tolist() == left
    assert np.flatnonzero(returns.dropped_out ^ returns.in_progress).tolist() == [0, students - 1]


def test_one_clock_in_the_future_makes_no_straggler_a_leaver(logged):
    def at(table):
        minutes = table["student"] + table["turn"] + 10**6 * (table["student"] == 5)
        return pd.to_datetime(minutes, unit="m", utc=True)

    dataset = logged(40, length=2, at=at, episode_in_progress=lambda table: table["student"].isin([0, 39]))
    assert np.flatnonzero(
        standardise_returns(dataset, dataset.episodes["reward"].to_numpy()).dropped_out
    ).tolist() == [0]


def test_missing_probabilities_are_estimated(logged):
    draws = np.random.default_rng(1).random(2000)
    dataset = logged(
        500, action=lambda table: np.where(draws < expit(2 * table["x"]), "go", "stay"), probability=np.nan
    )
    probabilities, estimated = logging_probabilities(dataset)
    assert estimated.all()
    assert np.abs(probabilities[:, 0] - expit(2 * dataset.decisions.features[:, 0])).mean() < 0.05
    assert logging_probabilities(logged(probability=np.nan)).probabilities == pytest.approx(0.5)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["a", "a|b", "a|b|c"]), st.none() | st.floats(0, 1)), min_size=1))
def test_probabilities_keep_what_was_logged_and_cover_the_open_actions(rows):
    table = pd.DataFrame(rows, columns=["allowed", "probability"]).assign(action="a", x=0.0)
    tutor = Tutor(name="toy", features=["x"], actions={"a": [], "b": [], "c": []})
    dataset = make_dataset(tutor, table.assign(student=table.index % 3))
    probabilities, estimated = logging_probabilities(dataset)
    known = dataset.free & ~estimated
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert not probabilities[~dataset.decisions.allowed].any()
    assert probabilities[known, 0] == pytest.approx(dataset.table["probability"][known].to_numpy())
