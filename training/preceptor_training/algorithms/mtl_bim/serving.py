"""One tutor's policy as it is served: its encoder, then the shared memory, reward head and actor."""

import torch
from torch import Tensor

from preceptor.core.columns import PROBLEM
from preceptor_training.algorithms.mtl_bim.networks import State
from preceptor_training.algorithms.mtl_bim.world_model import WorldModel
from preceptor_training.algorithms.policy_module import PolicyModule


class Recurrent(PolicyModule):
    """Its memory is the recurrent state, the count of problems, and the last problem's action.

    That action, plus one, is known only on the call after the problem's own, and is -1 until then.
    """

    def __init__(self, model: WorldModel, number: int) -> None:
        super().__init__()
        course = model.corpus.courses[number]
        self.scaler, self.vae, self.shared = course.experience.scaler, model.vaes[number], model.shared
        self.spelling, self.sharpness, self.length = course.spelling, course.sharpness, course.length
        self.tutor = torch.eye(len(model.vaes))[number]
        self.memory_size = model.settings.memory + 2

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        recurrent, count, noted = memory.split([self.memory_size - 2, 1, 1], dim=1)
        problem, last = (level == PROBLEM)[:, None], action[:, None] + 1.0
        noted, count = torch.where(noted < 0, last, noted), count + problem
        previous = torch.where(problem, noted, last) == torch.arange(1.0, len(self.spelling) + 1)
        one = torch.ones_like(count)
        state = State(
            self.vae.encode(self.scaler(features)),
            recurrent,
            previous.float() @ self.spelling,
            (count[:, 0] / self.length).clamp(max=2),
            level,
            one * self.tutor,
            allowed.float() @ self.spelling > 0,
        )
        advanced = self.shared.remember(torch.cat([state.latent, state.context()], dim=1), recurrent)
        recurrent = torch.where(problem, advanced, recurrent)
        logits, _ = self.shared.act(state._replace(memory=recurrent), self.sharpness[level])
        after = torch.cat([recurrent, count, torch.where(problem, -1, noted)], dim=1)
        return logits @ self.spelling.T, after, one
