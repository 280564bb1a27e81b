"""One domain's policy as it is served: its encoder, then the shared recurrent state and actor."""

import torch
from torch import Tensor

from preceptor.core.columns import PROBLEM
from preceptor_training.algorithms.mtl_bim.actor_critic import Actor
from preceptor_training.algorithms.mtl_bim.corpus import Domain
from preceptor_training.algorithms.mtl_bim.networks import ModelState
from preceptor_training.algorithms.mtl_bim.world_model import WorldModel
from preceptor_training.algorithms.policy_module import PolicyModule


class RecurrentPolicy(PolicyModule):
    """The memory holds the RSSM's deterministic state, the count of problems, and the last problem's action.

    That action is stored plus one, so that zero means none. It arrives only with the decision after the
    problem's own, and -1 stands in for it until then.
    """

    def __init__(self, model: WorldModel, actor: Actor, domain: Domain) -> None:
        super().__init__()
        self.scaler, self.vae = domain.experience.scaler, model.vaes[domain.number]
        self.rssm, self.actor, self.inverse_temperature = model.rssm, actor, domain.inverse_temperature
        self.action_map, self.mean_problems = domain.action_map, domain.mean_problems
        self.domain = torch.eye(len(model.vaes))[domain.number]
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
        recurrent, count, problem_action = memory.split([self.memory_size - 2, 1, 1], dim=1)
        problem, last_action = (level == PROBLEM)[:, None], action[:, None] + 1.0
        problem_action, count = torch.where(problem_action < 0, last_action, problem_action), count + problem
        previous, ones = torch.where(problem, problem_action, last_action), torch.ones_like(count)
        one_hot = previous == torch.arange(1.0, len(self.action_map) + 1)
        state = ModelState(
            latent=self.vae.encode(self.scaler(features)).mean,
            recurrent=recurrent,
            previous_action=one_hot.float() @ self.action_map,
            time=(count[:, 0] / self.mean_problems).clamp(max=2),
            level=level,
            domain=ones * self.domain,
            allowed=allowed.float() @ self.action_map > 0,
        )
        recurrent = torch.where(problem, self.rssm.advance(state.recurrent_input(), recurrent), recurrent)
        logits, _ = self.actor(state._replace(recurrent=recurrent), self.inverse_temperature[level])
        memory = torch.cat([recurrent, count, torch.where(problem, -1, problem_action)], dim=1)
        return logits @ self.action_map.T, memory, ones
