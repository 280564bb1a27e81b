"""Whether a tutor with 100 students gains from being trained with a full class of the other tutor."""

from benchmarks.reinforcement.scoring import CLASSES, Scores, full_classes, learn, parser
from preceptor_training.simulation.playing import simulate

if __name__ == "__main__":
    given = parser(__doc__).parse_args()
    scores = Scores(given.scored)
    for seed in given.seeds:
        for (world, _), other in zip(CLASSES, reversed(full_classes(seed)), strict=True):
            small = simulate(world, 100, seed + 1000)
            for label, algorithm, datasets in [
                ("shared", "mtl-bim", [small, other]),
                ("alone", "mtl-bim", [small]),
                ("linear", "linear", [small]),
            ]:
                scores.add(label, world, seed, learn(algorithm, datasets, seed)[world.tutor.name])
    scores.print_table(against="shared")
