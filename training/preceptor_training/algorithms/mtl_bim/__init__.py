"""`mtl-bim`: multi-task learning with bisimulation metrics. One policy serves any number of tutors.

The source is "A Unified Batch Hierarchical Reinforcement Learning Framework for Pedagogical Policy Induction
with Deep Bisimulation Metrics". It adds deep bisimulation (Zhang et al., 2021) to Dreamer (Hafner et al.,
2020), and calls each tutor a domain. Training has three stages:

1. `redistribution`, which is our own, turns each return into a reward for every decision.
2. `world_model` trains the `networks` (VAEs, RSSM and reward model) on the weighted sum of the `losses`
   L_VAE, L_P, L_R and L_bisim, with batches from the `corpus`.
3. `actor_critic` trains the critic on the paper's L_V. Its actor maximises the imagined return less a KL
   penalty, in place of the paper's L_pi.

`recurrent_policy` is what a bundle holds. docs/methods/reinforcement.md lists every departure from the paper.
"""

from collections.abc import Iterator, Sequence

from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.mtl_bim.actor_critic import Actor, fit_actor
from preceptor_training.algorithms.mtl_bim.corpus import Corpus
from preceptor_training.algorithms.mtl_bim.recurrent_policy import RecurrentPolicy
from preceptor_training.algorithms.mtl_bim.redistribution import advantage_model
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.mtl_bim.world_model import fit_world_model
from preceptor_training.algorithms.reinforcement.experience import Experience, TutorFit, collect
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    experiences = [Experience(dataset, seed) for dataset in datasets]
    groups = [experiences] if settings.sharing else [[each] for each in experiences]
    return collect(fit for group in groups for fit in _train_jointly(group, settings, seed))


def _train_jointly(experiences: list[Experience], settings: Settings, seed: int) -> Iterator[TutorFit]:
    if settings.redistribute:
        say("Spreading returns over decisions")
        rewards = advantage_model.redistributed_rewards(experiences, settings, seed)
    else:
        rewards = [advantage_model.terminal_rewards(each, settings) for each in experiences]
    model, losses = fit_world_model(Corpus(experiences, rewards), settings)
    actor = Actor(model)
    if settings.world_model:
        fit_actor(model, actor)
    for domain in model.corpus.domains:
        yield domain.experience, RecurrentPolicy(model, actor, domain), {"held_out_losses": losses}
