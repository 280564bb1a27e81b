"""Trains the value and the actor on episodes that the world model imagines onwards from real states.

Problems follow the logged episode's length and masks. Steps are short rollouts, closed by the value.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor_training.algorithms.mtl_bim.losses import masked_square
from preceptor_training.algorithms.mtl_bim.networks import BOUND, State, joined
from preceptor_training.algorithms.mtl_bim.world_model import WorldModel, pick
from preceptor_training.algorithms.policy_module import masked_log_softmax
from preceptor_training.algorithms.reinforcement.advantages import centre
from preceptor_training.algorithms.reinforcement.experience import some_rows
from preceptor_training.progress import track

STARTS = 600  # for each level, in a round
HORIZONS = {PROBLEM: 20, STEP: 3}
STEP_DISCOUNT = 0.5  # a step's value is the mean reward of the next few steps
MOST_STEPS = 5  # in rewards of a problem, which may themselves be next to nothing
COMPARED = 3000  # imagined states at which every action is tried
UPDATES, BATCH = 50, 256


class Dreamer:
    """A state goes with a row of the corpus, which says what problem comes next."""

    def __init__(self, model: WorldModel) -> None:
        self.model, self.shared, self.facts = model, model.shared, model.corpus.rows
        courses = model.corpus.courses
        self.sharpness = torch.stack([course.sharpness for course in courses])
        self.permits = torch.stack([course.permits for course in courses])
        # A problem action's free steps, in what they are worth as the problem's own reward.
        steps = torch.stack([each.steps * each.unit[STEP] / each.unit[PROBLEM] for each in courses])
        self.steps = steps.clamp(max=MOST_STEPS)

    def choose(self, state: State) -> tuple[Tensor, Tensor]:
        logits, rewards = self.shared.act(state, self.sharpness[state.tutor.argmax(dim=1), state.level])
        return masked_log_softmax(logits, state.allowed).exp(), rewards

    def follow(self, state: State, rows: Tensor, action: Tensor, level: int, noise: Tensor) -> State:
        taken, levels = torch.eye(state.allowed.shape[1])[action], torch.full_like(action, level)
        expected = self.shared.expect(state, taken, levels)
        latent = (expected.mean + expected.spread * noise).clamp(-BOUND, BOUND)
        after = state._replace(latent=latent, previous=taken, level=levels)
        if level == STEP:
            opened = self.permits[state.tutor.argmax(dim=1), action]
            return after._replace(allowed=torch.where((state.level == STEP)[:, None], state.allowed, opened))
        rows = self.facts.next_problem[rows]
        after = after._replace(time=self.facts.time[rows], allowed=self.facts.allowed[rows])
        return after._replace(
            memory=self.shared.remember(torch.cat([latent, after.context()], 1), state.memory)
        )

    def within(self, state: State, rows: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """What the actor's steps under a problem action are worth."""
        steps = self.steps[state.tutor.argmax(dim=1), action]
        if not steps.any():
            return steps
        return steps * self.shared.worth(self.follow(state, rows, action, STEP, noise))

    def roll_out(self, state: State, rows: Tensor, level: int) -> tuple[State, Tensor, Tensor]:
        """The states that the actor passes through, their rows, and the return from each."""
        path, discount = [], STEP_DISCOUNT if level == STEP else 1
        for _ in range(HORIZONS[level]):
            chances, rewards = self.choose(state)
            action, noise = torch.multinomial(chances, 1)[:, 0], torch.randn_like(state.latent)
            reward = (chances * rewards).sum(dim=1)
            reward = (
                reward * (1 - discount) if level == STEP else reward + self.within(state, rows, action, noise)
            )
            goes_on = (self.facts.next_problem[rows] != NONE) | (level == STEP)
            path.append((state, rows, reward, goes_on))
            state = self.follow(state, rows, action, level, noise)(goes_on)
            rows = (rows if level == STEP else self.facts.next_problem[rows])[goes_on]
        returns = [self.shared.worth(state)]
        for _, _, reward, goes_on in reversed(path):
            returns.append(reward + discount * torch.zeros_like(reward).masked_scatter(goes_on, returns[-1]))
        return joined([p[0] for p in path]), torch.cat([p[1] for p in path]), torch.cat(returns[:0:-1])

    def futures(self, state: State, rows: Tensor, level: int) -> Tensor:
        """[states, actions]: what follows each open action, with the same luck for all of them."""
        source, action = state.allowed.nonzero().T
        each, rows, noise = state(source), rows[source], torch.randn_like(state.latent)[source]
        future = self.shared.worth(self.follow(each, rows, action, level, noise))
        if level == PROBLEM:
            future = future * (self.facts.next_problem[rows] != NONE) + self.within(each, rows, action, noise)
        return torch.zeros(state.allowed.shape).index_put((source, action), future)


def fit_actor(model: WorldModel) -> None:
    """Policy iteration: the value fits imagined returns, and the actor what the value says of each action."""
    dreamer, shared, settings = Dreamer(model), model.shared, model.settings
    critic, actor = (
        torch.optim.Adam(part.parameters(), settings.learning_rate, fused=True)
        for part in (shared.value, shared.actor)
    )
    episodes = [torch.arange(len(course.experience.first)) for course in model.corpus.courses]

    def value_loss(state: State, returns: Tensor) -> Tensor:
        return nn.functional.mse_loss(shared.worth(state), returns)

    def actor_loss(state: State, futures: Tensor) -> Tensor:
        even = state.allowed / state.allowed.sum(dim=1, keepdim=True)
        return masked_square(centre(shared.ahead(state) - settings.foresight * futures, even), state.allowed)

    for number in track(range(settings.rounds), "Training the actor in imagination"):
        for optimiser in (critic, actor):
            optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - number / settings.rounds)
        with torch.no_grad():
            rows, real, _ = model.observe(pick(episodes, 100))
            starts = {
                n: some_rows((real.level == n).nonzero()[:, 0], STARTS) for n in real.level.unique().tolist()
            }
            paths = {n: dreamer.roll_out(real(at), rows[at], n) for n, at in starts.items()}
        states, _, returns = zip(*paths.values(), strict=True)
        _descend(critic, value_loss, joined(list(states)), torch.cat(returns))
        with torch.no_grad():
            tried, futures = [], []
            for level, (state, rows, _) in paths.items():
                at = some_rows(torch.arange(len(rows)), COMPARED)
                tried.append(state(at))
                futures.append(dreamer.futures(tried[-1], rows[at], level))
        _descend(actor, actor_loss, joined(tried), torch.cat(futures))


def _descend(
    optimiser: torch.optim.Optimizer, loss: Callable[[State, Tensor], Tensor], states: State, targets: Tensor
) -> None:
    for rows in torch.randint(len(targets), (UPDATES, BATCH)):
        optimiser.zero_grad()
        loss(states(rows), targets[rows]).backward()
        optimiser.step()
