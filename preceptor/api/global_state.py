"""Undoes what libraries do to the caller's interpreter when they are first imported."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserved() -> Iterator[None]:
    """Restore the warning filters, which SciPy adds to, and `random`, which several libraries draw from."""
    state = random.getstate()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        random.setstate(state)
