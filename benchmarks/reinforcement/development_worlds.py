"""The worlds on which the learners' defaults were tuned."""

import numpy as np

from benchmarks.reinforcement.world import World

FADING = {"example": ("tell",), "faded": ("ask", "tell"), "solve": ("ask",)}

WORLDS = [
    # The best action is linear in the skill and one trait.
    World("straight", lambda s: [0.7 * s.skill + 0.6 * s.traits[2], -0.7 * s.skill - 0.6 * s.traits[2]], 40),
    # One action suits middling students, and the other suits both ends.
    World(
        "band",
        lambda s: [3 * np.exp(-(s.skill**2)) - 1.5, 1.5 - 3 * np.exp(-(s.skill**2))],
        100,
        problems=16,
        shown=(12, 5, 5, 5, 2, 2),
    ),
    # The best action depends on the product of two traits, and progress hardly shows.
    World(
        "crossed",
        lambda s: [1.6 * np.tanh(s.traits[0] * s.traits[2]), -1.6 * np.tanh(s.traits[0] * s.traits[2])],
        30,
        shown=(1, 6, 3, 6, 0, 1),
    ),
    # An action wears out when repeated, which no feature shows.
    World(
        "variety",
        lambda s: [0.7 - 2.1 * (s.previous == n) + 0.3 * (n - 1) * s.skill for n in range(3)],
        10,
        {"a": (), "b": (), "c": ()},
        shown=(3, 1, 1, 1, 0, 1),
    ),
    # Two features of 150 show the trait that matters.
    World(
        "needle",
        lambda s: [s.traits[1], -s.traits[1]],
        150,
        problems=10,
        shown=(4, 4, 2, 4, 0, 1),
        feature_noise=0.5,
    ),
    # Two levels: examples, then faded examples, then problems.
    World(
        "fading",
        lambda s: [-0.9 * np.tanh(s.skill), 1 - 0.8 * np.minimum(s.skill**2, 2.5), 0.9 * np.tanh(s.skill)],
        60,
        FADING,
        problems=10,
        step_gains=lambda s: [0.6 * np.tanh(s.skill), -0.6 * np.tanh(s.skill)],
        shown=(10, 4, 4, 4, 2, 2),
    ),
    # One action pays now and costs later; it is best for strong students, and at the end.
    World(
        "tiring",
        lambda s: [3 + 0.8 * s.traits[0] - 3.5 * s.fatigue, -3.5 * s.fatigue + 0.5],
        25,
        lookahead=lambda s: [2.5 + 0.8 * s.traits[0], 3.5 * (1 - 0.6 ** round(11 * (1 - s.time)))],
        noise=0.6,
    ),
    # A good tutor made the log and noted no probabilities; the first action drives weak students away.
    World(
        "taught",
        lambda s: [0.3 + 0.8 * s.traits[0], -0.8 * s.traits[0]],
        50,
        shown=(6, 8, 3, 3, 2, 1),
        logging=lambda s: [1.5 * s.traits[0], 0.0],
        dropout=lambda s: [0.06 * (s.skill < -0.5), 0.002],
    ),
]
