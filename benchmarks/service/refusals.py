"""What a worker spends on bodies that are built to be costly, beside reading one and accepting one.

python -m benchmarks.service.refusals
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from benchmarks.service.load import cpu_seconds, peak_megabytes
from benchmarks.service.workload import TUTOR
from preceptor_service.tutors.store import add_tutor
from tests.support.deployments import Deployment


def keys(count: int, prefix: object = "") -> dict[str, int]:
    return dict.fromkeys((f"{prefix}k{number}" for number in range(count)), 0)


def bodies() -> Iterator[tuple[str, str, bytes]]:
    def events(listed: list) -> bytes:
        return orjson.dumps({"tutor": TUTOR.name, "student": "ann", "events": listed})

    choice = {"type": "choice", "request_id": "p1", "action": "WE"}
    yield "Spaces", "/events", events([]).ljust(14_000_000)
    yield "Unknown keys", "/events", orjson.dumps(keys(1_200_000))
    yield "Unknown keys in one event", "/events", events([choice | keys(900_000)])
    yield "Unknown keys in each event", "/events", events([choice | keys(190, n) for n in range(5000)])
    yield "Unknown features", "/events", events([choice | {"features": keys(190, n)} for n in range(5000)])
    yield "A long list", "/events", events([0] * 7_000_000)
    yield "Empty lists", "/events", events([[[]] * 900] * 5000)
    yield "Nesting", "/events", b"[" * 14_000_000
    yield "Unknown keys", "/decide", orjson.dumps(keys(90_000))
    yield "Unknown keys", "/tokens", orjson.dumps(keys(90_000))
    features = dict.fromkeys(TUTOR.features, 0.5)
    valid = [choice | {"request_id": number, "features": features} for number in range(4000)]
    yield "4,000 valid choices", "/events", events(valid)


def main() -> None:
    print("| Body | Route | MB | Status | CPU ms | Peak MB so far |\n|---|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        deployment.call(add_tutor, "benchmark", TUTOR)
        service = deployment.serve()
        pid = service.process.pid
        for name, path, body in bodies():
            before = cpu_seconds([pid])
            status = service.http.post(path, content=body).status_code
            cost = f"{1000 * (cpu_seconds([pid]) - before):,.0f} | {peak_megabytes(pid):,.0f}"
            print(f"| {name} | `{path}` | {len(body) / 1e6:.0f} | {status} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
