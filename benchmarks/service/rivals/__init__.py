"""Starts MLServer and mosec. The modules beside this one run in the peers' own environment."""

import json
import os
import subprocess
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks.service.load import Target
from benchmarks.service.workload import CACHE, TUTOR, Workload, encode
from preceptor.core.bundle import graph_file
from preceptor.core.columns import PROBLEM
from preceptor.core.fold import initial_states, policy_inputs
from preceptor.core.runtime import BundlePolicy
from tests.support.servers import free_port, wait_until

HERE = Path(__file__).parent
ALLOWED = TUTOR.mask(list(TUTOR.actions))


class Peer(NamedTuple):
    server: str
    payload: str  # named (our own body), array, bytes (float32), tensor (V2 protocol) or base64 (V2 too)
    workers: int  # for MLServer, 0 runs the model in the server's own process
    batch: int
    wait: int = 0  # milliseconds

    def __str__(self) -> str:
        batching = f"batches of {self.batch} within {self.wait} ms" if self.batch > 1 else "unbatched"
        return f"{self.server}: {self.payload}, workers {self.workers}, {batching}"


def environment() -> Path:
    """The folder of the peers' programs, with the same onnxruntime as ours."""
    wanted = (HERE / "requirements.txt").read_text() + f"onnxruntime=={version('onnxruntime')}\n"
    folder = CACHE / "peers"
    installed, pending = folder / "installed.txt", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pending.write_text(wanted)
        subprocess.run([folder / "bin/pip", "install", "-qr", pending], stdout=sys.stderr, check=True)
        pending.rename(installed)
    return folder / "bin"


@contextmanager
def start(peer: Peer, workload: Workload) -> Iterator[Target]:
    policy, port, programs = BundlePolicy(workload.bundle, TUTOR), free_port(), environment()
    settings = peer._asdict() | {
        "graph": str(workload.folder / graph_file(TUTOR.name)),
        "features": [TUTOR.inputs[column] for column in policy.columns],
        "allowed": ALLOWED.tolist(),
    }
    env = {"PEER_SETTINGS": json.dumps(settings), "PYTHONPATH": str(HERE), "ORT_DISABLE_TELEMETRY": "1"}
    with TemporaryDirectory() as scratch:
        if peer.server == "mosec":
            path = "/inference"
            command = [programs / "python", HERE / "with_mosec.py", "--log-level", "error"]
            command += ["--address", "127.0.0.1", "--port", str(port)]
        else:
            path, command = "/v2/models/policy/infer", [programs / "mlserver", "start", "."]
            _configure_mlserver(peer, port, Path(scratch))
        log, bodies = Path(scratch, "log"), _bodies(peer.payload, workload, policy)
        with log.open("wb") as sink:
            process = subprocess.Popen(command, cwd=scratch, env=os.environ | env, stdout=sink, stderr=sink)

        def answers() -> bool | None:
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return http.post(path, content=bodies[0], headers=json_type).is_success

        try:
            json_type, expected = {"Content-Type": "application/json"}, _expected(policy, workload)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
                wait_until(answers)
            yield Target(port, path, bodies, lambda replies: _check(replies, expected), process.pid)
        finally:
            process.terminate()
            process.wait(60)


def _configure_mlserver(peer: Peer, port: int, folder: Path) -> None:
    """Its access log, metrics and compression are off."""
    server = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "debug": False}
    server |= {"parallel_workers": peer.workers, "metrics_endpoint": None, "gzip_enabled": False}
    model = {"name": "policy", "implementation": "with_mlserver.BundlePolicy"}
    model |= {"max_batch_size": peer.batch, "max_batch_time": peer.wait / 1000}
    (folder / "settings.json").write_bytes(encode(server))
    (folder / "model-settings.json").write_bytes(encode(model))


def _bodies(payload: str, workload: Workload, policy: BundlePolicy) -> list[bytes]:
    def protocol(datatype: str, data: list) -> bytes:
        return encode(
            {"inputs": [{"name": "x", "shape": [1, len(data)], "datatype": datatype, "data": data}]}
        )

    if payload == "named":
        return workload.named()
    spell = {
        "array": encode,
        "bytes": np.ndarray.tobytes,
        "tensor": lambda row: protocol("FP32", list(row)),
        "base64": lambda row: protocol("BYTES", [b64encode(row.tobytes()).decode()]),
    }[payload]
    return [spell(row) for row in policy_inputs(workload.features, np.nan).take(policy.columns, axis=1)]


def _expected(policy: BundlePolicy, workload: Workload) -> np.ndarray:
    count = len(workload.features)
    level, allowed = np.full(count, PROBLEM), np.tile(ALLOWED, (count, 1))
    inputs = policy_inputs(workload.features, np.nan)
    return policy.step(initial_states(policy, count), inputs, level, allowed).probabilities


def _check(replies: list[bytes], expected: np.ndarray) -> None:
    """A peer's reply names no request, so each must match our own answer to one of the bodies."""
    parsed = (json.loads(reply) for reply in replies)
    found = {tuple(reply["outputs"][0]["data"] if isinstance(reply, dict) else reply) for reply in parsed}
    if any(np.abs(expected - row).max(axis=1).min() > 1e-4 for row in found):
        raise SystemExit("a peer's probabilities are not those of the policy")
