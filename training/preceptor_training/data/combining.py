"""Several datasets of one tutor, such as semesters, as one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import without_copies
from preceptor_training.progress import say


def combine(datasets: Sequence[Dataset]) -> Dataset:
    """The tutor with the most features stands for all; the others' rows leave its extra ones unknown.

    One id in two datasets may be one student, so it stays one for splitting, but has an episode in each.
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
    names = dict.fromkeys(dataset.tutor.name for dataset in datasets)
    return [combine([dataset for dataset in datasets if dataset.tutor.name == name]) for name in names]
