"""Trains the VAEs, the recurrent state-space model and the reward head together, on every tutor."""

from copy import deepcopy
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn

from preceptor.core.columns import NONE, PROBLEM
from preceptor_training.algorithms.mtl_bim import losses
from preceptor_training.algorithms.mtl_bim.corpus import Corpus, Course
from preceptor_training.algorithms.mtl_bim.networks import VAE, Gaussian, Shared, State
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.reinforcement.experience import some_rows
from preceptor_training.progress import track

CHECK_EVERY = 25  # updates
MOST_HELD_OUT = 200  # episodes of a tutor
PAIRS = 96
PRETEST_DROPOUT = 0.2  # the share of episodes that hide it, so that memory learns to stand in for it
# Reconstruction spends latents on loud features, so it must not outweigh the reward.
WEIGHTS = {"reward": 1, "doubt": 0.1, "anchor": 1, "vae": 0.2, "transition": 0.2}


class Batch(NamedTuple):
    rows: Tensor  # in the corpus
    state: State
    vae_loss: Tensor


class WorldModel(nn.Module):
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        super().__init__()
        self.corpus, self.settings = corpus, settings
        samples = (
            each.features[some_rows(each.levels[min(each.levels)])]
            for each in (course.experience for course in corpus.courses)
        )
        self.vaes = [VAE(sample, settings) for sample in samples]
        self.registered = nn.ModuleList(self.vaes)
        self.shared = Shared(len(corpus.actions), len(corpus.courses), settings)

    def observe(self, episodes: list[Tensor]) -> Batch:
        """States for some episodes of each tutor, with latents sampled while training."""
        parts, vae_loss, members = [], torch.zeros(()), 0
        for course, vae, chosen in zip(self.corpus.courses, self.vaes, episodes, strict=True):
            rows, member, place = course.draw(chosen)
            scaled = course.experience.features[rows - course.offset]
            if self.training:  # an unknown input is scaled to zero, and the pretest is the last
                scaled[:, -1] *= (torch.rand(len(chosen)) >= PRETEST_DROPOUT)[member]
            posterior = Gaussian(vae.encode(scaled), vae.log_spread.exp())
            latent = posterior.sample() if self.training else posterior.mean
            vae_loss = vae_loss + losses.vae_loss(scaled, vae.decode(latent), posterior) / len(episodes)
            parts.append((rows, member + members, place, latent))
            members += len(chosen)
        rows, member, place, latent = map(torch.cat, zip(*parts, strict=True))
        facts = self.corpus.rows(rows)
        tutor = torch.eye(len(episodes))[facts.tutor]
        state = State(latent, latent, facts.previous, facts.time, facts.level, tutor, facts.allowed)

        problem, seen = facts.level == PROBLEM, torch.cat([latent, state.context()], dim=1)
        padded = torch.zeros(int(place.max()), members, seen.shape[1])
        memories = [torch.zeros(members, self.settings.memory)]
        for turn in padded.index_put((place[problem] - 1, member[problem]), seen[problem]):
            memories.append(self.shared.remember(turn, memories[-1]))
        return Batch(rows, state._replace(memory=torch.stack(memories)[place, member]), vae_loss)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        facts, verdict = self.corpus.rows(batch.rows), self.shared.judge(batch.state)
        parts = {
            "reward": losses.masked_square(verdict.reward - facts.reward, facts.known),
            "doubt": losses.masked_square(verdict.doubt - facts.doubt, facts.known),
            "anchor": -(facts.anchor * verdict.log_anchor).sum(dim=1).mean(),
            "vae": batch.vae_loss,
        }
        if self.settings.world_model:
            after = torch.stack([facts.next_problem, facts.next_step])
            level, source = (after != NONE).nonzero().T
            expected = self.shared.expect(batch.state(source), facts.action[source], level)
            parts["transition"] = losses.transition_loss(expected, self._latents(after[level, source]))
        if self.settings.bisimulation:
            parts["bisimulation"] = self._bisimulation(batch.state, verdict.reward)
        return parts

    @torch.no_grad()
    def _latents(self, rows: Tensor) -> Tensor:
        latents, tutors = torch.empty(len(rows), self.settings.latents), self.corpus.rows.tutor[rows]
        for course, vae in zip(self.corpus.courses, self.vaes, strict=True):
            own = tutors == course.number
            latents[own] = vae.encode(course.experience.features[rows[own] - course.offset])
        return latents

    def _bisimulation(self, state: State, rewards: Tensor) -> Tensor:
        """Pairs are drawn across tutors, and count where they share a level and an action."""
        pairs, actions = torch.randint(len(rewards), (2, PAIRS)), rewards.shape[1]
        both_allow = state.allowed[pairs].all(dim=0) & (state.level[pairs].diff(dim=0) == 0).T
        with torch.no_grad():
            each = state(pairs.flatten().repeat_interleave(actions))
            expected = self.shared.expect(each, torch.eye(actions).repeat(2 * PAIRS, 1), each.level)
            following = Gaussian(*(part.view(2, PAIRS, actions, -1) for part in expected))
            distance = losses.bisimulation_distance(rewards[pairs], following, both_allow)
        return losses.bisimulation_loss(state.latent[pairs], distance, both_allow.any(dim=1))


def pick(episodes: list[Tensor], count: int) -> list[Tensor]:
    return [each[torch.randint(len(each), (count,))] for each in episodes]


def _split(course: Course) -> tuple[Tensor, Tensor]:
    """Episodes to train on, and those of a tenth of the students to stop on."""
    held = torch.tensor(course.experience.dataset.folds(10, seed=0) == 0)
    return (~held).nonzero()[:, 0], held.nonzero()[:MOST_HELD_OUT, 0]


def fit_world_model(corpus: Corpus, settings: Settings) -> tuple[WorldModel, dict[str, float]]:
    """The model as it stood when it best fitted held-out students, and its losses on them."""
    model = WorldModel(corpus, settings)
    fitting, held = map(list, zip(*map(_split, corpus.courses), strict=True))
    updates = min(settings.epochs * ceil(max(map(len, fitting)) / settings.batch), settings.most_updates)
    weights = WEIGHTS | {"bisimulation": settings.bisimulation}
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    best: dict[str, float] = {}
    least, kept = torch.inf, model.state_dict()
    for update in track(range(1, updates + 1), "Learning the world model"):
        parts = model.train().losses(model.observe(pick(fitting, settings.batch)))
        optimiser.zero_grad()
        torch.stack([weights[name] * loss for name, loss in parts.items()]).sum().backward()
        optimiser.step()
        if settings.preset != "paper":
            schedule.step()
        if update % CHECK_EVERY == 0 or update == updates:
            with torch.no_grad():
                found = {name: float(loss) for name, loss in model.eval().losses(model.observe(held)).items()}
            # The bisimulation target moves with the model, so its loss is no measure of fit.
            total = sum(weight * found.get(name, 0) for name, weight in WEIGHTS.items())
            if total < least or settings.preset == "paper":
                least, best, kept = total, found | {"update": update}, deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return model.eval(), best
