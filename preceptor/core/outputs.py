"""Atomic writes of files and folders, which appear whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from preceptor.core.errors import InvalidInput


@contextmanager
def staged_file(target: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `target` if the block succeeds."""
    if target.is_dir():
        raise InvalidInput(f"{target} is a folder; name a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".staging-") as staging:
        yield Path(staging, target.name)
        Path(staging, target.name).replace(target)


def check_replaceable(target: Path, patterns: tuple[str, ...]) -> None:
    """Allow a new or empty folder, or earlier output of this kind: nothing but files named by `patterns`.

    A file must match the first pattern, so that a folder of the user's own files is never taken for output.
    """
    if not target.exists():
        return
    if target.is_dir():
        entries = list(target.iterdir())
        ours = all(any(entry.match(pattern) for pattern in patterns) for entry in entries)
        if ours and (not entries or any(target.glob(patterns[0]))):
            return
    raise InvalidInput(f"{target} already holds other data, which would be lost; choose another folder")


@contextmanager
def staged_folder(target: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `target` if the block succeeds."""
    check_replaceable(target, patterns)
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".staging-") as staging:
        folder = Path(staging, "new")
        folder.mkdir()
        yield folder
        if target.exists():
            target.rename(Path(staging, "old"))
        folder.rename(target)
