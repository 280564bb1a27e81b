"""MTL-BIM and `linear` on the small worlds: those used for tuning, or the further ones written after it."""

from importlib import import_module

from benchmarks.reinforcement.scoring import Scores, learn, parser

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("family", choices=["development", "further"])
    options.add_argument("--students", type=int, default=800)
    options.add_argument("--worlds", nargs="+", help="by default, the whole family")
    given = options.parse_args()
    scores = Scores(given.scored)
    for seed in given.seeds:
        for world in import_module(f"benchmarks.reinforcement.{given.family}_worlds").WORLDS:
            if given.worlds and world.name not in given.worlds:
                continue
            dataset = world.dataset(given.students, seed)
            for algorithm in ("mtl-bim", "linear"):
                scores.add(algorithm, world, seed, learn(algorithm, [dataset], seed)[world.name])
    scores.print_table(against="mtl-bim")
