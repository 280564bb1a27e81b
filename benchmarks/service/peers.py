"""`/decide` beside MLServer and mosec, which run the same graph and log nothing.

python -m benchmarks.service.peers [--bundle FOLDER] [--only ours,tracked] [--connections 64]
python -m benchmarks.service.peers --tune mosec
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack

from benchmarks.service import ours, rivals
from benchmarks.service.load import HEADING, Reading, Target, combine, table_row
from benchmarks.service.rivals import Peer
from benchmarks.service.workload import Workload, add_options
from preceptor_training.progress import say

# Each is run at the numbers of connections listed. The peers' settings are the best that --tune found.
OURS = {"ours": (64, 1), "tracked": (64, 1), "sqlite": (64, 1)}
PEERS = {
    "mlserver": (Peer("MLServer", "base64", 0, 64, 20), (64,)),
    "mlserver-unbatched": (Peer("MLServer", "base64", 0, 1), (64, 1)),
    "mosec": (Peer("mosec", "bytes", 1, 32, 1), (64, 1)),
    "mosec-named": (Peer("mosec", "named", 1, 32, 1), (64,)),
    "mosec-unbatched": (Peer("mosec", "bytes", 1, 1), (1,)),
}
TRIALS = {
    "mlserver": [
        *(Peer("MLServer", "tensor", 0, *batching) for batching in ((1, 0), (32, 10))),
        *(Peer("MLServer", "base64", 0, *batching) for batching in ((1, 0), (16, 1), (64, 20))),
        *(Peer("MLServer", "base64", workers, 32, 10) for workers in (0, 1, 2)),
    ],
    "mosec": [
        *(Peer("mosec", payload, 1, 32, 1) for payload in ("named", "array")),
        *(Peer("mosec", "bytes", 1, *batching) for batching in ((1, 0), (16, 1), (32, 1), (64, 1))),
        *(Peer("mosec", "bytes", 2, batch, 1) for batch in (16, 32)),
    ],
}
# A ratio of one figure between two runs, and what is asked of it.
RATIOS = [
    ("rate", "ours", "mlserver", 64, "at least 3"),
    ("rate", "ours", "mlserver-unbatched", 64, "at least 3"),
    ("rate", "ours", "mosec", 64, None),
    ("rate", "ours", "mosec-named", 64, None),
    ("rate", "tracked", "ours", 64, "at least 0.7"),
    ("p50", "ours", "mosec", 1, "at most 1"),
    ("p50", "sqlite", "mosec", 1, None),
]
Run = tuple[str, int]


def start(stack: ExitStack, workload: Workload, runs: list[Run], peers: dict[str, Peer]) -> dict[str, Target]:
    names, targets = dict.fromkeys(name for name, _ in runs), {}
    shared = stack.enter_context(ours.start_stores()) if names.keys() & {"ours", "tracked"} else None
    for name in names:
        if name in peers:
            targets[name] = stack.enter_context(rivals.start(peers[name], workload))
        else:
            stores = None if name == "sqlite" else shared
            deployment = ours.deploy(stack, workload, stores, tracked=name == "tracked")
            bodies = workload.tracked() if name == "tracked" else workload.named()
            targets[name] = ours.aim(deployment, deployment.serve(), bodies, stores)
        say(f"Started {name} as process {targets[name].pid}")
    for name, target in targets.items():
        if name in peers:
            target.load(64, 1)
        else:
            ours.warm(target)
    return targets


def report(readings: dict[Run, list[Reading]]) -> None:
    print(HEADING, *(table_row(*run, found) for run, found in readings.items()), "", sep="\n")
    for figure, name, other, connections, target in RATIOS:
        pair = [readings.get((each, connections)) for each in (name, other)]
        if all(pair):
            first, second = (getattr(combine(found), figure) for found in pair)
            wanted = f" (target: {target})" if target else ""
            print(f"{figure} at {connections}, {name} / {other}: {first / second:.2f}{wanted}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_options(parser)
    levels = OURS | {name: at for name, (_, at) in PEERS.items()}
    parser.add_argument("--only", type=lambda text: text.split(","), help=",".join(levels))
    parser.add_argument("--connections", type=int, choices=(64, 1), help="by default, both")
    parser.add_argument("--tune", choices=TRIALS, help="compare this peer's settings, at 64 connections")
    options = parser.parse_args()

    peers = {name: peer for name, (peer, _) in PEERS.items()}
    if options.tune:
        peers = {str(peer): peer for peer in TRIALS[options.tune]}
        levels = dict.fromkeys(peers, (64,))
    if unknown := set(options.only or ()) - set(levels):
        parser.error(f"--only: there is no {', '.join(unknown)}")
    runs = [
        (name, connections)
        for connections in ([options.connections] if options.connections else [64, 1])
        for name in options.only or levels
        if connections in levels[name]
    ]
    workload, readings = Workload(options.bundle), defaultdict(list)
    with ExitStack() as stack:
        targets = start(stack, workload, runs, peers)
        say(f"Measuring {workload.bundle.version}")
        for _ in range(options.repeats):
            for name, connections in runs:
                readings[name, connections].append(targets[name].load(connections, options.seconds))
                say(table_row(name, connections, readings[name, connections][-1:]))
        report(readings)


if __name__ == "__main__":
    main()
