"""Wall time and peak memory of every command, endpoint and client, at three sizes.

python -m benchmarks.timings
python -m benchmarks.timings --sizes papers,tenfold --only 'export|trajectories'
python -m benchmarks.timings --groups operating,endpoints,clients --postgres
"""

import argparse
import re
import secrets
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc

from benchmarks.timings import clients, commands, endpoints
from benchmarks.timings.deployment import Site
from benchmarks.timings.inputs import CAP, SIZES
from benchmarks.timings.measuring import Reading
from benchmarks.timings.rows import Cell, Row, heading, line
from preceptor_training.progress import say

# Retraining goes last, since a promotion would change the policy that the other rows are served by.
GROUPS = {
    "offline": commands.OFFLINE,
    "learning": commands.LEARNING,
    "operating": commands.OPERATING,
    "endpoints": endpoints.ENDPOINTS,
    "clients": clients.CLIENTS,
    "retraining": commands.RETRAINING,
}
FAILED = "failed"


def measure(row: Row, sites: dict[str, Site], cap: float) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for size, site in sites.items():
        if size not in row.sizes:
            cells[size] = ""
        elif any(isinstance(cell, Reading) and cell.capped for cell in cells.values()):
            cells[size] = "not run"
        else:
            try:
                with site.tidied():
                    cells[size] = row.measure(site, cap)
            except Exception:  # one broken row should not cost the rest of a long run
                say(f"{row.name} failed at size {size}:\n{format_exc(limit=-1)}")
                cells[size] = FAILED
    return cells


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)

    def add_list(option: str, known: list[str]) -> None:
        def names(listed: str) -> list[str]:
            if unknown := set(listed.split(",")) - set(known):
                parser.error(f"{option} has no {min(unknown)}; choose from {','.join(known)}")
            return [name for name in known if name in listed.split(",")]

        parser.add_argument(option, type=names, default=known, help=f"some of {','.join(known)}")

    add_list("--sizes", list(SIZES))
    add_list("--groups", list(GROUPS))
    parser.add_argument("--only", type=re.compile, default="", help="rows whose name has this pattern")
    parser.add_argument("--cap", type=float, default=CAP, help=f"seconds for one cell; {CAP} by default")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="by default, a new one")
    parser.add_argument("--postgres", action="store_true", help="Postgres and Redis, in place of SQLite")
    parser.add_argument("--cpu", action="store_true", help="show CPU time, for a machine that is busy")
    return parser.parse_args()


def main() -> None:
    options, start, failed = read_options(), time.monotonic(), False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows = [row for group in options.groups for row in GROUPS[group] if options.only.search(row.name)]
    clock, database = "CPU" if options.cpu else "Wall", "Postgres and Redis" if options.postgres else "SQLite"
    print(f"{clock} time and peak memory, on {database}, with seed {options.seed}.\n")
    print(heading(options.sizes), flush=True)
    with TemporaryDirectory(prefix="preceptor-timings-") as folder, ExitStack() as stack:
        sites = {
            size: Site(stack, Path(folder, size), SIZES[size], options.seed, options.postgres)
            for size in options.sizes
        }
        for row in rows:
            if set(row.sizes) & sites.keys():
                cells = measure(row, sites, options.cap)
                print(line(row, cells, options.cpu), flush=True)
                failed |= FAILED in cells.values()
    say(f"The table took {(time.monotonic() - start) / 60:.1f} minutes")
    sys.exit(failed)


if __name__ == "__main__":
    main()
