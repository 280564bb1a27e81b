"""The process behind `/trajectories`: reads a selection on stdin, and writes the export to stdout."""

import os
import sys


def main() -> None:
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # Arrow's own keeps what it frees
    if hasattr(os, "nice"):
        os.nice(10)  # students' decisions come first

    from preceptor_service.storage.standalone import transact
    from preceptor_service.trajectories.exports import export
    from preceptor_service.trajectories.selection import Selection

    transact(export, Selection.model_validate_json(sys.stdin.read()), sys.stdout.buffer)


main()
