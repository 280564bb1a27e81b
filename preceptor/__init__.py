"""Decide what a tutoring system shows a student next, and learn a better policy from the log.

These names are the public API. Each is loaded when it is first used, so that `import preceptor` is instant.
"""

import warnings

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with warnings.catch_warnings():  # importing SciPy or statsmodels adds warning filters
        return _load(name)
