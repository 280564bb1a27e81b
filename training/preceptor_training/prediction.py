"""Runs a bundle over a dataset, through the fold that the service uses."""

import pandas as pd

from preceptor.core.bundle import Bundle
from preceptor.core.fold import Replay, replay
from preceptor.core.runtime import Policy
from preceptor_training.data.dataset import Dataset


def predict(bundle: Bundle, dataset: Dataset) -> Replay:
    return replay(Policy(bundle, dataset.tutor), dataset.decisions, len(dataset.episodes))


def prediction_table(bundle: Bundle, dataset: Dataset) -> pd.DataFrame:
    probabilities, clusters, _ = predict(bundle, dataset)
    chances = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in dataset.tutor.action_names])
    return dataset.table[["student", "action"]].join(chances).assign(cluster=clusters.argmax(axis=1))
