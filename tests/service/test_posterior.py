import pytest
import torch

from preceptor.core.columns import PROBLEM, STUDENT
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.imitation.em_edm.filtering import MixtureModule
from tests.support.policies import bundle_of


class TwoHabits(torch.nn.Module):
    """One cluster solves nine problems in ten, the other two in ten."""

    def forward(self, features):
        return torch.zeros_like(features)[:, :, None] + torch.tensor([[0.9, 0.1], [0.2, 0.8]]).log()


def test_a_students_own_choices_move_the_posterior_as_worked_out_by_hand(deployment, service):
    tutor = Tutor(name="habits", features=["skill"], actions={"PS": [], "WE": []})
    deployment.add(
        bundle_of(MixtureModule({PROBLEM: TwoHabits()}, [STUDENT, STUDENT], 2, prior=[0.25, 0.75]), tutor)
    )
    names = iter(range(100))

    def after(*choices):
        who = {"tutor": "habits", "student": "ann", "features": {"skill": 0}}
        events = [{**who, "type": "choice", "request_id": next(names), **choice} for choice in choices]
        answer = service.post("/decide", {**who, "request_id": next(names), "events": events})
        return answer["clusters"][0], answer["probabilities"]["PS"]

    prior = pytest.approx((0.25, 0.25 * 0.9 + 0.75 * 0.2), abs=1e-6)
    assert after() == prior
    # Neither the policy's own draw, nor the tutor's choice, nor a forced one says anything of the student.
    assert after({"action": "PS"}, {"action": "PS", "chosen_by": "student", "allowed": ["PS"]}) == prior
    # 0.25 * 0.9 : 0.75 * 0.2 = 0.6 : 0.4
    assert after({"action": "PS", "chosen_by": "student"}) == pytest.approx((0.6, 0.62), abs=1e-6)
    # 0.6 * 0.1 : 0.4 * 0.8 = 3 : 16
    assert after({"action": "WE", "chosen_by": "student"}) == pytest.approx((3 / 19, 5.9 / 19), abs=1e-6)
