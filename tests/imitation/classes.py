"""Small classes whose students follow known rules, and a quick way to run a module over them."""

import numpy as np
import pandas as pd
from scipy.special import expit

from preceptor.core.fold import replay
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.exporting import TorchPolicy
from preceptor_training.data.checking import make_dataset

TUTOR = Tutor(name="logic", features=("skill", "hints", "noise"), actions={"PS": (), "WE": ()})
QUICK = {"updates": 60, "width": 8}


def planted_class(students=20, choices=40, seed=0, *, slopes=(3, -3), switching=0.0, tell=0.0, **columns):
    """A student picks WE with chance expit(slope * skill). With `tell`, their hints reveal their slope."""
    rng = np.random.default_rng(seed)
    flips = (rng.random((students, choices)) < switching).cumsum(axis=1)
    strategy = ((np.arange(students)[:, None] + flips) % len(slopes)).ravel()
    skill, hints, noise = rng.normal(size=(3, len(strategy)))
    chance = expit(np.take(slopes, strategy) * skill)
    table = pd.DataFrame(
        {
            "student": np.repeat([f"s{seed}-{number}" for number in range(students)], choices),
            "action": np.where(rng.random(len(strategy)) < chance, "WE", "PS"),
            "chosen_by": "student",
            "skill": skill,
            "hints": np.exp(hints + tell * strategy),
            "noise": noise,
        }
        | {
            name: np.repeat(values, choices) if np.ndim(values) else values
            for name, values in columns.items()
        }
    )
    return make_dataset(TUTOR, table), strategy


def run(module, dataset):
    """What the exported module would serve, without the cost of exporting it."""
    return replay(TorchPolicy(module), dataset.decisions, len(dataset.episodes))


def log_loss(probabilities, dataset):
    return -np.log(probabilities[np.arange(len(dataset)), dataset.decisions.action]).mean()
