"""Datasets from a folder, a DataFrame or a file."""

from pathlib import Path

from preceptor_training.data.dataset import Dataset as Dataset
from preceptor_training.data.folder import read_dataset


def load_dataset(path: str | Path) -> Dataset:
    """Read a dataset folder, as `Dataset.save`, `preceptor import` and `preceptor export` write it.

    Args:
        path: The folder. A tutor's TOML file gives a dataset with no rows.
    """
    return read_dataset(Path(path))
