"""Trains the critic and the actor on trajectories that the world model imagines from real states.

    critic  L_V = (V(s) - imagined return from s)^2
    actor   pi(a | s) = reference(a | s) * exp(Q(s, a) / temperature) / Z(s)
            Q(s, a) = R(s, a) - pessimism * std(s, a) + F(s, a)
            L_F = (F(s, a) - foresight * V(s'))^2, with both terms centred over the allowed actions

L_V is the paper's, without its factor of 1/2. Returns are undiscounted over problems, and discounted by
STEP_DISCOUNT over steps. The paper's actor loss, L_pi = -E[sum of V(s_t)], is not implemented: it ascends
imagined values, and so exploits the model's errors. Our actor does KL-regularised policy iteration instead.
It maximises E_pi[Q] - temperature * KL(pi, reference) in closed form, and learns only the future value F.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Adam

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor_training.algorithms.mtl_bim.losses import masked_mse
from preceptor_training.algorithms.mtl_bim.networks import ModelState, TwoLevelMLP, concatenate
from preceptor_training.algorithms.mtl_bim.world_model import WorldModel, sample_episodes
from preceptor_training.algorithms.policy_module import masked_log_softmax
from preceptor_training.algorithms.reinforcement.advantages import centre, uniform_policy
from preceptor_training.algorithms.reinforcement.experience import subsample
from preceptor_training.progress import track

START_STATES = 600  # for each level, in a round
HORIZONS = {PROBLEM: 20, STEP: 3}
STEP_DISCOUNT = 0.5  # a step's value is a weighted mean reward of the next few steps
MOST_STEP_WEIGHT = 5  # a cap is needed because the problems' reward scale may be nearly zero
ACTOR_STATES = 3000  # the imagined states of each level at which every action is tried
UPDATES, BATCH = 50, 256


class Critic(nn.Module):
    """The value function V(s)."""

    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        self.network = TwoLevelMLP(model.rssm.state_size, model.settings.width, 1, depth=2)

    def forward(self, state: ModelState) -> Tensor:
        return 3 * self.network(state.features(), state.level)[:, 0]

    def loss(self, state: ModelState, returns: Tensor) -> Tensor:
        return nn.functional.mse_loss(self(state), returns)


class Actor(nn.Module):
    """The policy for both levels and every domain. Until F is trained, it acts on rewards alone."""

    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        self.reward_model, self.settings = model.reward_model, model.settings
        width, actions = model.settings.width // 2, len(model.corpus.actions)
        self.future_value = TwoLevelMLP(model.rssm.state_size, width, actions)

    def forward(self, state: ModelState, inverse_temperature: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and each action's pessimistic reward."""
        reward, std, log_reference = self.reward_model(state)
        reward = reward - self.settings.pessimism * std
        q = reward + self.future_value(state.features(), state.level)
        if self.settings.redistribute:  # advantages average zero under the reference policy
            reward = centre(reward, log_reference.exp())
        return log_reference + inverse_temperature[:, None] * q, reward

    def loss(self, state: ModelState, next_values: Tensor) -> Tensor:
        errors = self.future_value(state.features(), state.level) - self.settings.foresight * next_values
        return masked_mse(centre(errors, uniform_policy(state.allowed)), state.allowed)


class Imagination:
    """Rolls the actor out in the world model, at one level at a time.

    Each imagined state goes with a row of the corpus, whose episode supplies the time and the allowed actions
    of the following problems, and says when they end. Steps never end: the critic bootstraps them.
    """

    def __init__(self, model: WorldModel, actor: Actor, critic: Critic) -> None:
        self.rssm, self.logged, self.actor, self.critic = model.rssm, model.corpus.rows, actor, critic
        domains = model.corpus.domains
        self.inverse_temperature = torch.stack([each.inverse_temperature for each in domains])
        self.step_masks = torch.stack([each.step_masks for each in domains])
        # These convert a step's value into the reward of all steps under a problem action, on its scale.
        weights = [each.mean_steps * each.reward_scale[STEP] / each.reward_scale[PROBLEM] for each in domains]
        self.step_weights = torch.stack(weights).clamp(max=MOST_STEP_WEIGHT)

    def step(self, state: ModelState, rows: Tensor, action: Tensor, noise: Tensor, level: int) -> ModelState:
        """Imagine the state of the next decision at `level`."""
        if level == PROBLEM:
            rows = self.logged.next_problem[rows]
            time, allowed = self.logged.time[rows], self.logged.allowed[rows]
        else:
            first_step = self.step_masks[self.logged.domain[rows], action]
            time, allowed = state.time, torch.where((state.level == STEP)[:, None], state.allowed, first_step)
        return self.rssm.imagine(state, action, noise, level, time, allowed)

    def steps_value(self, state: ModelState, rows: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """Return the value of the steps under a problem action. It links the two levels of the hierarchy."""
        weights = self.step_weights[self.logged.domain[rows], action]
        if not weights.any():
            return weights
        return weights * self.critic(self.step(state, rows, action, noise, STEP))

    def rollout(self, state: ModelState, rows: Tensor, level: int) -> tuple[ModelState, Tensor, Tensor]:
        """Return the states that the actor visits, their corpus rows, and their bootstrapped returns."""
        path, discount = [], STEP_DISCOUNT if level == STEP else 1
        for _ in range(HORIZONS[level]):
            logits, rewards = self.actor(state, self.inverse_temperature[self.logged.domain[rows], level])
            policy = masked_log_softmax(logits, state.allowed).exp()
            action, noise = torch.multinomial(policy, 1)[:, 0], torch.randn_like(state.latent)
            reward, next_rows = (policy * rewards).sum(dim=1), rows
            if level == PROBLEM:
                reward += self.steps_value(state, rows, action, noise)
                next_rows = self.logged.next_problem[rows]
            continues = next_rows != NONE
            path.append((state, rows, reward * (1 - discount) if level == STEP else reward, continues))
            state, rows = self.step(state, rows, action, noise, level).take(continues), next_rows[continues]
        returns = [self.critic(state)]
        for _, _, reward, continues in reversed(path):
            future = torch.zeros_like(reward).masked_scatter(continues, returns[-1])
            returns.append(reward + discount * future)
        return concatenate(p[0] for p in path), torch.cat([p[1] for p in path]), torch.cat(returns[:0:-1])

    def next_values(self, state: ModelState, rows: Tensor, level: int) -> Tensor:
        """Return V(s') after each allowed action, as [states, actions], on common random numbers."""
        source, action = state.allowed.nonzero().T
        each, rows, noise = state.take(source), rows[source], torch.randn_like(state.latent)[source]
        values = self.critic(self.step(each, rows, action, noise, level))
        if level == PROBLEM:
            values *= self.logged.next_problem[rows] != NONE
            values += self.steps_value(each, rows, action, noise)
        return torch.zeros(state.allowed.shape).index_put((source, action), values)


def fit_actor(model: WorldModel, actor: Actor) -> None:
    """Alternate policy evaluation and policy improvement in imagination, with the world model fixed."""
    critic, settings = Critic(model), model.settings
    imagination = Imagination(model, actor, critic)
    optimisers = [Adam(part.parameters(), fused=True) for part in (critic, actor.future_value)]
    episodes = [torch.arange(len(domain.experience.first_row)) for domain in model.corpus.domains]
    for number in track(range(settings.rounds), "Training the actor in imagination"):
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - number / settings.rounds)
        with torch.no_grad():
            rows, real, _ = model.observe(sample_episodes(episodes, 100))
            levels = real.level.unique().tolist()
            starts = {n: subsample((real.level == n).nonzero()[:, 0], START_STATES) for n in levels}
            paths = {n: imagination.rollout(real.take(at), rows[at], n) for n, at in starts.items()}
        _minimise(critic.loss, optimisers[0], [(states, returns) for states, _, returns in paths.values()])
        examples = []
        with torch.no_grad():
            for level, (states, rows, _) in paths.items():
                at = subsample(torch.arange(len(rows)), ACTOR_STATES)
                examples.append((states.take(at), imagination.next_values(states.take(at), rows[at], level)))
        _minimise(actor.loss, optimisers[1], examples)


def _minimise(loss: Callable, optimiser: Adam, examples: list[tuple[ModelState, Tensor]]) -> None:
    """Take gradient steps on minibatches of every level's states and targets."""
    states, targets = concatenate(pair[0] for pair in examples), torch.cat([pair[1] for pair in examples])
    for rows in torch.randint(len(targets), (UPDATES, BATCH)):
        optimiser.zero_grad()
        loss(states.take(rows), targets[rows]).backward()
        optimiser.step()
