"""Every policy, as served from its bundle, on simulated classes of the papers' sizes or a multiple."""

from benchmarks.reinforcement.scoring import CLASSES, Scores, parser
from preceptor_training.algorithms.bundling import train
from preceptor_training.simulation.choosers import constants
from preceptor_training.simulation.playing import simulate

POLICIES = ["mtl-bim", "linear", "dqn", "cql", "expert", "constants", "d3rlpy-dqn", "d3rlpy-cql"]
# The best points of `tuning`; for d3rlpy, with the number of updates.
TUNED = {"dqn": {"components": 4}, "cql": {"discount": 1}}
RIVALS = {
    "d3rlpy-dqn": ({"components": 16, "alpha": 0, "gamma": 0.98, "learning_rate": 1e-3}, 1000),
    "d3rlpy-cql": ({"components": 16, "alpha": 0.1, "gamma": 1, "learning_rate": 1e-3}, 1500),
}

if __name__ == "__main__":
    options = parser(__doc__, students=1500)
    options.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    options.add_argument("--times", type=int, default=1, help="multiplies the classes' sizes")
    given = options.parse_args()
    scores = Scores(given.scored)
    for seed in given.seeds:
        datasets = [simulate(world, given.times * students, seed) for world, students in CLASSES]
        for policy in given.policies:
            ours = policy not in ("constants", *RIVALS)
            bundle = ours and train(policy, datasets, TUNED.get(policy), seed).bundle
            for (world, _), dataset in zip(CLASSES, datasets, strict=True):
                if bundle:
                    scores.add(policy, world, seed, bundle)
                elif policy in RIVALS:
                    from benchmarks.reinforcement.rival import Rival

                    config, updates = RIVALS[policy]
                    scores.add(
                        policy, world, seed, Rival(dataset, seed, batch_size=128, **config).fit(updates)
                    )
                else:
                    for name in constants(world.tutor):
                        scores.add(f"always {name}", world, seed, name)
        del datasets, dataset
    scores.print_table(against="mtl-bim")
