"""Progress goes to stderr: a bar on a terminal, and a plain line for each stage elsewhere."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Sequence[Item], stage: str) -> Iterable[Item]:
    if sys.stderr.isatty():
        import rich.progress
        from rich.console import Console
        from rich.markup import escape

        return rich.progress.track(items, escape(stage), console=Console(stderr=True))
    say(stage)
    return items
