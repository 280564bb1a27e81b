"""The served posterior and the training E-step, against sums worked out by hand."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from preceptor.core.columns import NONE, POLICY, PROBLEM, STUDENT
from preceptor_training.algorithms.imitation.em_edm.filtering import MixtureModule
from preceptor_training.algorithms.imitation.em_edm.forward_backward import ForwardBackward
from preceptor_training.data.checking import make_dataset
from tests.imitation.classes import TUTOR, run


class Fixed(torch.nn.Module):
    """The first cluster picks PS nine times in ten, and the second two in ten."""

    def forward(self, features):
        return torch.tensor([[0.9, 0.1], [0.2, 0.8]]).log().expand(len(features), 2, 2)


class SkillGate(torch.nn.Module):
    def forward(self, features):
        return features[:, :1] * torch.tensor([1.0, 0.0])


def first_weight(rows, chooser=STUDENT, **options):
    table = pd.DataFrame(rows, columns=["action", "chosen_by", "allowed", "skill"])
    dataset = make_dataset(TUTOR, table.assign(student="s", hints=0, noise=0))
    served = run(MixtureModule({PROBLEM: Fixed()}, [chooser, NONE], 2, [0.5, 0.5], **options), dataset)
    weight = served.clusters[:, 0]
    assert served.probabilities[dataset.free, 0] == pytest.approx((0.2 + 0.7 * weight)[dataset.free])
    return weight


def test_only_the_imitated_choosers_free_choices_move_the_posterior():
    rows = [
        ("PS", "student", "", 0),
        ("WE", "policy", "", 0),
        ("WE", "tutor", "", 0),
        ("WE", "student", "WE", 0),
        ("WE", "student", "", 0),
        ("PS", "student", "", 0),
    ]
    assert first_weight(rows) == pytest.approx([1 / 2, *[9 / 11] * 4, 9 / 25])


def test_a_policys_draws_do_not_move_it_even_where_a_policy_is_imitated():
    assert first_weight([("PS", "policy", "", 0)] * 3, POLICY) == pytest.approx([0.5] * 3)


def test_a_sticky_strategy_drifts_to_the_prior_after_each_choice_and_only_then():
    rows = [
        ("PS", "student", "", 0),
        ("PS", "policy", "", 0),
        ("PS", "student", "PS", 0),
        ("PS", "student", "", 0),
    ]
    assert first_weight(rows, switching=0.2) == pytest.approx([0.5, *[0.8 * 9 / 11 + 0.1] * 3])


def test_the_gate_reads_the_first_free_state_and_gives_way_to_choices():
    rows = [
        ("PS", "policy", "PS", 50),
        ("PS", "policy", "", 2),
        ("WE", "student", "", 0),
        ("PS", "policy", "", 4),
    ]
    odds = np.array([1, np.exp(2), np.exp(2), np.exp(2 / 2) * 0.1 / 0.8])
    assert first_weight(rows, gate=SkillGate()) == pytest.approx(odds / (1 + odds))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.sampled_from([0.0, 0.1, 0.5]))
def test_forward_backward_equals_the_sum_over_every_path(episode, switching):
    episode, prior = np.array(episode), np.array([0.7, 0.3])
    chances = np.random.default_rng(len(episode)).uniform(0.05, 1, (2, len(episode)))
    moves = (1 - switching) * np.eye(2) + switching * prior
    posterior = ForwardBackward(episode, np.arange(len(episode)), 4, 1 if switching else None).infer(
        torch.tensor(np.log(chances))[None].float(), prior[None], np.array([switching])
    )
    for number in np.unique(episode):
        rows = np.flatnonzero(episode == number)
        paths = np.array(list(product(range(2), repeat=len(rows))))
        joint = prior[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(1) * chances[paths, rows].prod(1)
        assert posterior.log_likelihood[0, number] == pytest.approx(np.log(joint.sum()), abs=1e-4)
        assert posterior.responsibilities[0, 1, rows].numpy() == pytest.approx(
            joint @ paths / joint.sum(), abs=1e-4
        )
