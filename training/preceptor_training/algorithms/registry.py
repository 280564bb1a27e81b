"""The algorithms by name. This module is light, so that the command line can list them without torch."""

ALGORITHMS = {
    "em-edm": "preceptor_training.algorithms.imitation.em_edm",
    "edm": "preceptor_training.algorithms.imitation.edm",
    "bc": "preceptor_training.algorithms.imitation.bc",
    "gail": "preceptor_training.algorithms.imitation.gail",
    "airl": "preceptor_training.algorithms.imitation.airl",
    "mtl-bim": "preceptor_training.algorithms.mtl_bim",
    "linear": "preceptor_training.algorithms.reinforcement.linear",
    "dqn": "preceptor_training.algorithms.reinforcement.dqn",
    "cql": "preceptor_training.algorithms.reinforcement.cql",
    "cql-t": "preceptor_training.algorithms.reinforcement.cql_t",
    "expert": "preceptor_training.algorithms.rules.expert",
    "random": "preceptor_training.algorithms.rules.uniform",
    "constant": "preceptor_training.algorithms.rules.constant",
}
# These need only a tutor's definition.
RULES = ("random", "constant", "expert")
