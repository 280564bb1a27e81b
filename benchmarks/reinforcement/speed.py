"""The cost of `preceptor train mtl-bim` on both full classes, and our CQL's update rate beside d3rlpy's."""

import resource
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reinforcement.scoring import CLASSES, SEEDS
from preceptor_training.algorithms.reinforcement import cql
from preceptor_training.algorithms.reinforcement.q_learning import TARGET_EVERY, QLearner, replay_buffer
from preceptor_training.simulation.playing import simulate


def training() -> None:
    def preceptor(*arguments: object) -> None:
        subprocess.run([sys.executable, "-m", "preceptor", *map(str, arguments)], check=True)

    with TemporaryDirectory() as name:
        folders = [Path(name, world.tutor.name) for world, _ in CLASSES]
        for folder, (_, students) in zip(folders, CLASSES, strict=True):
            preceptor("simulate", folder.name, "--students", students, "--seed", SEEDS[0], "--out", folder)
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        preceptor("train", "mtl-bim", *folders, "--out", Path(name, "bundle"))
        after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"train mtl-bim: {wall:.0f} s, {used:.0f} CPU-s, peak {after.ru_maxrss / 2**20:.2f} GB")


def updates() -> None:
    from benchmarks.reinforcement.rival import Rival

    def rate(run: Callable[[int], object]) -> float:
        run(TARGET_EVERY)
        started = time.process_time()
        run(5 * TARGET_EVERY)
        return 5 * TARGET_EVERY / (time.process_time() - started)

    dataset = simulate(*CLASSES[0], SEEDS[0])
    print("| Width | Batch | Ours, updates a CPU-second | d3rlpy | Ratio |\n|---|---|---|---|---|")
    for width, batch in [(64, 256), (64, 32), (256, 256)]:
        settings = cql.Settings(width=width, batch=batch)
        rival = Rival(dataset, 0, settings.components, settings.conservatism, width, batch_size=batch)
        returns = rival.experience.residual_return(settings.dropout_penalty)
        learner = QLearner(replay_buffer(rival.experience, rival.axes, returns, settings.discount), settings)
        ours = rate(lambda count, q=learner: [q.update(TARGET_EVERY) for _ in range(count // TARGET_EVERY)])
        theirs = rate(rival.fit)
        print(f"| {width} | {batch} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    options = ArgumentParser(description=__doc__)
    options.add_argument("part", choices=["training", "updates"])
    {"training": training, "updates": updates}[options.parse_args().part]()
