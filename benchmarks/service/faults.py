"""How quickly the service meets a fault, a cure, a promotion and overload. Tests check its answers."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count

from benchmarks.service.load import peak_megabytes
from benchmarks.service.ours import aim, deploy, start_stores
from benchmarks.service.workload import TUTOR, Workload, add_options
from preceptor.core.bundle import MANIFEST_FILE, Bundle
from tests.support.deployments import Service

FLOOD = 4000  # connections; about twice what a worker's queue holds
STUDENTS = count()


def ask(service: Service) -> tuple[int, str | None, float]:
    """A new student's first decision, on a new connection: the status, the policy and the seconds."""
    request = {"tutor": TUTOR.name, "student": f"f{next(STUDENTS)}", "request_id": "p1"}
    request["features"] = dict.fromkeys(TUTOR.features)
    start = time.perf_counter()
    reply = service.http.post("/decide", json=request, headers={"Connection": "close"})
    return reply.status_code, reply.json().get("policy"), time.perf_counter() - start


def watch(service: Service, seconds: float) -> list[tuple[float, int, str | None, float]]:
    start, seen = time.perf_counter(), []
    while time.perf_counter() - start < seconds:
        answer = ask(service)
        seen.append((time.perf_counter() - start, *answer))
    return seen


def outage(service: Service, name: str, fault: Callable[[], None], cure: Callable[[], None]) -> None:
    fault()
    during = watch(service, 2.5)
    cure()
    after = watch(service, 1.5)
    statuses, slowest = sorted({status for _, status, _, _ in during}), max(took for *_, took in during)
    last_failure = max((at for at, status, _, _ in after if status != 200), default=0)
    print(
        f"{name}: {statuses} within {slowest:.2f} s; last failure {last_failure:.2f} s after the cure",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    options = parser.parse_args()
    workload = Workload(options.bundle)
    with ExitStack() as stack:
        postgres, redis = stores = stack.enter_context(start_stores())
        deployment = deploy(stack, workload, stores)
        service, pair = deployment.serve(), deployment.serve(workers=2)
        print(f"Measuring {workload.bundle.version}", flush=True)
        watch(pair, 1)
        files = workload.bundle.files
        version = deployment.add(Bundle(files | {MANIFEST_FILE: files[MANIFEST_FILE] + b"\n"}))
        seen = watch(pair, 2.5)
        last_old = max((at for at, _, policy, _ in seen if policy != version), default=0)
        failed = sum(status != 200 for _, status, _, _ in seen)
        print(
            f"Promotion, two workers: last old answer after {last_old:.2f} s; {failed} of {len(seen)} failed"
        )
        pair.stop()

        for name, server in (("Postgres", postgres), ("Redis", redis)):
            outage(service, f"{name} stopped", server.stop, server.start)
            outage(service, f"{name} hung", server.hang, server.resume)
        flood = aim(deployment, service, workload.named(), stores).load(FLOOD, options.seconds)
        print(
            f"{FLOOD} connections: {flood.answered:,} served and {flood.failed:,} refused, "
            f"p99 {flood.p99:.0f} ms; peak memory {peak_megabytes(service.process.pid):.0f} MB"
        )


if __name__ == "__main__":
    main()
