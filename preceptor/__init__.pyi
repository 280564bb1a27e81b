from .core.errors import InvalidInput as InvalidInput
from .core.tutor import Tutor as Tutor
