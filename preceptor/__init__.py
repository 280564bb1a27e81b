"""Decide what a tutoring system shows a student next, and learn a better policy from the log.

These names are the public API. Each is loaded when it is first used, so that `import preceptor` is instant.
"""

import lazy_loader

from preceptor.api import global_state as _global_state

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with _global_state.preserved():
        globals()[name] = _load(name)  # so that later uses skip this function
    return globals()[name]
