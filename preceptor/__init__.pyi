from .api.datasets import Dataset as Dataset
from .api.datasets import load_dataset as load_dataset
from .core.errors import InvalidInput as InvalidInput
from .core.tutor import Tutor as Tutor
