"""The demo's folder, and the commands that it runs there, apart from any real deployment."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from preceptor.core.errors import InvalidInput, PreceptorError
from preceptor.core.options import option
from preceptor_training.progress import say

MARKER = ".preceptor-demo"
DATABASE = "demo.db"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not _is_setting(name)}
        self._env = inherited | {"PRECEPTOR_DATABASE_URL": f"sqlite:///{DATABASE}"}

    @contextmanager
    def start(
        self, *arguments: str, log: IO[str] | None = None, **env: str
    ) -> Iterator[subprocess.Popen[str]]:
        """Run `preceptor` with these arguments, for no longer than the block."""
        say(f"$ preceptor {' '.join(arguments)}")
        command = [sys.executable, "-P", "-m", "preceptor", *arguments]
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=self._env | env,
            stdout=log or subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.wait()  # after Ctrl-C, Popen itself waits only a quarter of a second

    def run(self, *arguments: str) -> str:
        with self.start(*arguments) as process:
            return finish(process)


def finish(process: subprocess.Popen[str]) -> str:
    """Wait for a command, and return what it printed."""
    printed = process.communicate()[0]
    if process.returncode:
        raise PreceptorError("the demo stopped, because one of its commands failed")
    return printed.strip()


@contextmanager
def claim(folder: Path) -> Iterator[Workspace]:
    """Lock a new folder or an earlier demo's, and empty its database. Files that a user added stay."""
    marker = folder / MARKER
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} holds files that are not the demo's; choose another {option('folder')}")
    folder.mkdir(parents=True, exist_ok=True)
    with marker.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(
                f"a demo is running in {folder}; stop it, or choose another {option('folder')}"
            ) from None
        for ending in ("", "-wal", "-shm"):
            (folder / f"{DATABASE}{ending}").unlink(missing_ok=True)
        yield Workspace(folder)


def _is_setting(name: str) -> bool:
    return name.upper().startswith("PRECEPTOR_")
