"""The service on a large log: its rate, memory and start time, and a long export beside `/decide`.

python -m benchmarks.service.scale rate [--students 100000]     # needs about 10 GB under TMPDIR
python -m benchmarks.service.scale export [--students 20000] [--format csv]
"""

import argparse
import os
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryFile

import pyarrow.parquet
from redis import Redis

from benchmarks.service import ours
from benchmarks.service.filling import DECISIONS, fill
from benchmarks.service.load import HEADING, Target, combine, family, peak_megabytes, table_row
from benchmarks.service.workload import TUTOR, Workload, add_options
from preceptor_training.progress import say
from tests.support.deployments import Deployment, Service
from tests.support.servers import postgres_program

STUDENTS = {"rate": 100_000, "export": 20_000}
WHILE_FILLING = ["-c", "wal_level=minimal", "-c", "max_wal_senders=0", "-c", "fsync=off"]


def prepare(stack: ExitStack, workload: Workload, students: int) -> tuple[Deployment, ours.Stores, dict]:
    """A full log, as vacuumed as an old one would be, on a Postgres that has its usual settings again."""
    postgres, _ = stores = stack.enter_context(ours.start_stores())

    def restart(settings: list[str]) -> None:
        postgres.stop()
        os.sync()
        postgres.settings = settings
        postgres.start()

    usual = postgres.settings
    restart(usual + WHILE_FILLING)
    deployment = ours.deploy(stack, workload, stores)
    states = fill(deployment, workload.named(), students)
    subprocess.run([postgres_program("vacuumdb"), "--quiet", "--analyze", deployment.url], check=True)
    restart(usual)
    return deployment, stores, states


def serve(
    deployment: Deployment, workload: Workload, stores: ours.Stores, states: dict, students: int
) -> tuple[Service, Target]:
    with Redis.from_url(stores[1].url) as redis:
        redis.mset(states)
    service = deployment.serve()
    target = ours.aim(deployment, service, workload.named(), stores)
    target.students = students
    return service, target


def start_seconds(deployment: Deployment) -> float:
    """From the command to its first decision."""
    body = {"tutor": TUTOR.name, "student": "early", "features": dict.fromkeys(TUTOR.features)}
    start = time.perf_counter()
    service = deployment.serve()
    service.post("/decide", body | {"request_id": str(start)})
    seconds = time.perf_counter() - start
    service.stop()
    return seconds


def rebuilds(service: Service) -> int:
    lines = service.http.get("/metrics").text.splitlines()
    return int(sum(float(line.split()[1]) for line in lines if line.startswith("preceptor_cache_rebuilds")))


def rate(stack: ExitStack, workload: Workload, options: argparse.Namespace) -> None:
    deployment, stores, states = prepare(stack, workload, options.students)
    service, full = serve(deployment, workload, stores, states, options.students)
    # Stores of its own, so that the full log's checkpoints and buffers are not the empty one's.
    others = stack.enter_context(ours.start_stores())
    new = ours.deploy(stack, workload, others)
    empty = ours.aim(new, new.serve(), workload.named(), others)
    ours.warm(empty)
    full.load(64, options.seconds)

    say(f"Measuring {workload.bundle.version}")
    name, readings = f"{options.students * DECISIONS:,} decisions", defaultdict(list)
    for _ in range(options.repeats):
        for label, target in (("empty log", empty), (name, full)):
            readings[label].append(target.load(64, options.seconds))
    if rebuilds(service):
        raise SystemExit("the copied cache entries were not accepted, so the runs were not warm")
    with Redis.from_url(stores[1].url) as redis:
        redis.flushall()
    readings[f"{name}, Redis just flushed"].append(full.load(64, options.seconds))
    starts = sorted(start_seconds(deployment) for _ in range(options.repeats))

    print(HEADING, *(table_row(label, 64, found) for label, found in readings.items()), "", sep="\n")
    ratio = combine(readings[name]).rate / combine(readings["empty log"]).rate
    print(f"rate, full / empty: {ratio:.2f} (target: at least 0.8)")
    print(f"states rebuilt from the log after the flush: {rebuilds(service):,}")
    print(f"worker's peak memory: {peak_megabytes(full.pid):.0f} MB (target: under 300)")
    print(f"start to first decision: {starts[0]:.2f} to {starts[-1]:.2f} s (target: under 2)")


def download(service: Service, kind: str) -> tuple[int, int, float, float]:
    """Rows, bytes, seconds, and the peak memory of the worker plus that of its export process."""
    start, peaks, lines, sampled = time.perf_counter(), {}, 0, 0.0
    query = {"tutor": TUTOR.name, "format": kind}
    with TemporaryFile() as file, service.http.stream("GET", "/trajectories", params=query) as reply:
        reply.raise_for_status()
        for chunk in reply.iter_raw():
            file.write(chunk)
            lines += chunk.count(b"\n")
            if time.perf_counter() > sampled + 0.5:
                sampled = time.perf_counter()
                for pid in family(service.process.pid):
                    peaks[pid] = max(peaks.get(pid, 0), peak_megabytes(pid))
        size, seconds = file.tell(), time.perf_counter() - start
        rows = pyarrow.parquet.read_metadata(file).num_rows if kind == "parquet" else lines - (kind == "csv")
    return rows, size, seconds, sum(peaks.values())


def export(stack: ExitStack, workload: Workload, options: argparse.Namespace) -> None:
    deployment, stores, states = prepare(stack, workload, options.students)
    service, target = serve(deployment, workload, stores, states, options.students)
    target.load(64, 1)

    say(f"Measuring {workload.bundle.version}")
    table = [table_row("alone", count, [target.load(count, options.seconds)]) for count in (1, 64)]
    with ThreadPoolExecutor(1) as pool:
        exporting = pool.submit(download, service, options.format)
        time.sleep(2)  # for the export process to start reading
        for count in (1, 64):
            reading = target.load(count, options.seconds)
            label = "the export ended first" if exporting.done() else "during the export"
            table.append(table_row(label, count, [reading]))
        print(HEADING, *table, "", sep="\n", flush=True)
        rows, size, seconds, peak = exporting.result()
    if rows < options.students * DECISIONS:
        raise SystemExit(f"the export has only {rows:,} rows")
    print(f"{rows:,} rows, {size / 1e6:,.0f} MB of {options.format}, in {seconds:.0f} s")
    worker = peak_megabytes(target.pid)
    print(f"peak memory: {peak:.0f} MB, of which the worker has {worker:.0f} (target: under 300)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=STUDENTS)
    add_options(parser)
    parser.add_argument("--students", type=int, help=f"each has {DECISIONS} decisions in the log")
    parser.add_argument("--format", choices=("csv", "jsonl", "parquet"), default="csv")
    options = parser.parse_args()
    options.students = options.students or STUDENTS[options.part]
    with ExitStack() as stack:
        {"rate": rate, "export": export}[options.part](stack, Workload(options.bundle), options)


if __name__ == "__main__":
    main()
