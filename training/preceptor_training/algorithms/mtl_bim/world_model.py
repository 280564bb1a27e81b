"""Trains the VAEs, the RSSM and the reward model jointly on every domain.

    loss = L_R + 0.2 L_VAE + 0.2 L_P + bisimulation * L_bisim + 0.1 L_std + L_reference

`losses` defines the first four, which are the paper's; it gives no weights for them. The last two are our
own. They fit the reward's posterior standard deviation and the reference policy, which the actor needs in
imagined states.
"""

from copy import deepcopy
from math import ceil

import torch
from torch import Tensor, nn

from preceptor.core.columns import NONE
from preceptor_training.algorithms.mtl_bim import losses
from preceptor_training.algorithms.mtl_bim.corpus import Corpus
from preceptor_training.algorithms.mtl_bim.networks import RSSM, VAE, Gaussian, ModelState, RewardModel
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.reinforcement.experience import subsample
from preceptor_training.progress import track

VALIDATE_EVERY = 25  # updates
MOST_HELD_OUT = 200  # episodes of a domain
BISIMULATION_PAIRS = 96
PRETEST_DROPOUT = 0.2  # the share of episodes that hide it, so that the model can be served without it
# Reconstruction spends latents on irrelevant features, so it must not outweigh the reward.
LOSS_WEIGHTS = {"reward": 1, "std": 0.1, "reference": 1, "vae": 0.2, "transition": 0.2}
MANIFEST_KEYS = {"std": "doubt", "reference": "anchor"}  # the released names of these two losses


class WorldModel(nn.Module):
    """A VAE for each domain, and the RSSM and reward model that all share."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        super().__init__()
        self.corpus, self.settings = corpus, settings
        experiences = (domain.experience for domain in corpus.domains)
        self.vaes = [VAE(e.features[subsample(e.free_rows[e.top_level])], settings) for e in experiences]
        # Torch finds the VAEs' parameters through this. `vaes` is a plain list, so that its items are typed.
        self.vae_modules = nn.ModuleList(self.vaes)
        self.rssm = RSSM(len(corpus.actions), len(corpus.domains), settings)
        self.reward_model = RewardModel(self.rssm.state_size, len(corpus.actions), settings.width)

    def observe(self, episodes: list[Tensor]) -> tuple[Tensor, ModelState, Tensor]:
        """Encode these episodes of each domain, and return their corpus rows, model states and L_VAE."""
        parts, vae_loss, sequences = [], torch.zeros(()), 0
        for domain, vae, chosen in zip(self.corpus.domains, self.vaes, episodes, strict=True):
            rows, sequence, position = domain.sample(chosen)
            scaled = domain.experience.features[rows - domain.offset]
            if self.training:  # an unknown input is scaled to zero, and the pretest is the last input
                scaled[:, -1] *= (torch.rand(len(chosen)) >= PRETEST_DROPOUT)[sequence]
            mean, std = posterior = vae.encode(scaled)
            latent = mean + std * torch.randn_like(mean) if self.training else mean
            vae_loss = vae_loss + losses.vae_loss(scaled, vae.decode(latent), posterior) / len(episodes)
            parts.append((rows, sequence + sequences, position, latent))
            sequences += len(chosen)
        rows, sequence, position, latent = map(torch.cat, zip(*parts, strict=True))
        batch = self.corpus.rows.take(rows)
        context = batch.previous_action, batch.time, batch.level, torch.eye(len(episodes))[batch.domain]
        state = ModelState(latent, torch.empty(0), *context, batch.allowed)
        return rows, self.rssm.observe(state, sequence, position), vae_loss

    def loss(self, episodes: list[Tensor]) -> dict[str, Tensor]:
        """Return each unweighted loss on these episodes of each domain."""
        rows, state, vae_loss = self.observe(episodes)
        batch, (reward, std, log_reference) = self.corpus.rows.take(rows), self.reward_model(state)
        parts = {
            "reward": losses.masked_mse(reward - batch.reward, batch.reward_known),
            "std": losses.masked_mse(std - batch.reward_std, batch.reward_known),
            "reference": -(batch.reference * log_reference).sum(dim=1).mean(),
            "vae": vae_loss,
        }
        if self.settings.world_model:
            successors = torch.stack([batch.next_problem, batch.next_step])
            level, source = (successors != NONE).nonzero().T
            prior = self.rssm.transition(state.take(source), batch.action[source], level)
            parts["transition"] = losses.transition_loss(prior, self._encode(successors[level, source]))
        if self.settings.bisimulation:
            parts["bisimulation"] = self._bisimulation_loss(state, reward)
        return parts

    @torch.no_grad()
    def _encode(self, rows: Tensor) -> Tensor:
        latents, domains = torch.empty(len(rows), self.settings.latents), self.corpus.rows.domain[rows]
        for domain, vae in zip(self.corpus.domains, self.vaes, strict=True):
            own = domains == domain.number
            latents[own] = vae.encode(domain.experience.features[rows[own] - domain.offset]).mean
        return latents

    def _bisimulation_loss(self, state: ModelState, rewards: Tensor) -> Tensor:
        """Return L_bisim on random pairs of states that share a level and an allowed action.

        The paper pairs a state of one domain with a state of the other. Here both may be of the same domain,
        so the loss also applies to a single tutor.
        """
        pairs, actions = torch.randint(len(rewards), (2, BISIMULATION_PAIRS)), rewards.shape[1]
        both_allow = state.allowed[pairs].all(dim=0) & (state.level[pairs].diff(dim=0) == 0).T
        with torch.no_grad():
            each = state.take(pairs.flatten().repeat_interleave(actions))
            priors = self.rssm.transition(each, torch.eye(actions).repeat(pairs.numel(), 1), each.level)
            priors = Gaussian(*(part.view(*pairs.shape, actions, -1) for part in priors))
            distance = losses.bisimulation_metric(rewards[pairs], priors, both_allow)
        return losses.bisimulation_loss(state.latent[pairs], distance, both_allow.any(dim=1))


def sample_episodes(episodes: list[Tensor], count: int) -> list[Tensor]:
    """Draw `count` of each domain's episodes, with replacement."""
    return [each[torch.randint(len(each), (count,))] for each in episodes]


def fit_world_model(corpus: Corpus, settings: Settings) -> tuple[WorldModel, dict[str, float]]:
    """Return the model at the update that best fitted a held-out tenth of the students, and its losses."""
    model = WorldModel(corpus, settings)
    folds = [torch.tensor(domain.experience.dataset.folds(10, seed=0)) for domain in corpus.domains]
    training = [(fold > 0).nonzero()[:, 0] for fold in folds]
    held_out = [(fold == 0).nonzero()[:MOST_HELD_OUT, 0] for fold in folds]
    updates = min(settings.epochs * ceil(max(map(len, training)) / settings.batch), settings.most_updates)
    weights = LOSS_WEIGHTS | {"bisimulation": settings.bisimulation}
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    best_total, best_losses, best_state = torch.inf, {}, model.state_dict()
    for update in track(range(1, updates + 1), "Learning the world model"):
        parts = model.train().loss(sample_episodes(training, settings.batch))
        optimiser.zero_grad()
        torch.stack([weights[name] * loss for name, loss in parts.items()]).sum().backward()
        optimiser.step()
        if settings.preset != "paper":
            schedule.step()
        if update % VALIDATE_EVERY == 0 or update == updates:
            with torch.no_grad():
                validation = {name: float(loss) for name, loss in model.eval().loss(held_out).items()}
            # The bisimulation target moves with the model, so its loss is no measure of fit.
            total = sum(weight * validation.get(name, 0) for name, weight in LOSS_WEIGHTS.items())
            if total < best_total or settings.preset == "paper":
                best_total, best_losses = total, validation | {"update": update}
                best_state = deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model.eval(), {MANIFEST_KEYS.get(name, name): loss for name, loss in best_losses.items()}
