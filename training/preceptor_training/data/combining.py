"""Combines several datasets of one tutor, such as semesters, into one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import without_copies
from preceptor_training.progress import say


def combine(datasets: Sequence[Dataset]) -> Dataset:
    """Concatenate datasets under the tutor that has the most features. A feature that one lacks is unknown.

    An id in two datasets is treated as one student when splitting, with a separate episode in each.
    """
    if len(datasets) == 1:
        return datasets[0]
    before = sum(len(dataset.episodes) for dataset in datasets)
    datasets = without_copies(datasets)
    if copies := before - sum(len(dataset.episodes) for dataset in datasets):
        say(f"{copies:,} episodes are in more than one dataset, and count once")
    tutor = max((dataset.tutor for dataset in datasets), key=lambda tutor: len(tutor.features))
    features = np.full((sum(map(len, datasets)), len(tutor.features)), np.nan, dtype=np.float32)
    tables, start = [], 0
    for number, dataset in enumerate(datasets, 1):
        tutor.check_provides(dataset.tutor, f"dataset {number}")
        columns = [tutor.features.index(name) for name in dataset.tutor.features]
        features[start : start + len(dataset), columns] = dataset.decisions.features
        tables.append(dataset.table.assign(episode=f"{number}/" + dataset.table["episode"]))
        start += len(dataset)
    return make_dataset(tutor, pd.concat(tables), features)


def one_per_tutor(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Combine the datasets that share a tutor's name."""
    names = dict.fromkeys(dataset.tutor.name for dataset in datasets)
    return [combine([dataset for dataset in datasets if dataset.tutor.name == name]) for name in names]
