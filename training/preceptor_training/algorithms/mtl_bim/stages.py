"""MTL-BIM from datasets to graphs: credit, then the world model, then the actor."""

from collections.abc import Sequence

from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.mtl_bim.corpus import Corpus
from preceptor_training.algorithms.mtl_bim.credit import raw, redistributed
from preceptor_training.algorithms.mtl_bim.imagination import fit_actor
from preceptor_training.algorithms.mtl_bim.serving import Recurrent
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.mtl_bim.world_model import fit_world_model
from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    experiences = [Experience.of(dataset, seed) for dataset in datasets]
    trained = Trained({})
    for group in [experiences] if settings.sharing else [[each] for each in experiences]:
        if settings.redistribute:
            say("Spreading returns over decisions")
            credits = redistributed(group, settings, seed)
        else:
            credits = [raw(experience, settings) for experience in group]
        model, held_out = fit_world_model(Corpus(group, credits), settings)
        if settings.world_model:
            fit_actor(model)
        for number, experience in enumerate(group):
            name = experience.tutor.name
            trained.modules[name] = Recurrent(model, number)
            trained.results[name] = {**experience.facts(), "held_out_losses": held_out}
            trained.summary.append(experience.describe())
    return trained
