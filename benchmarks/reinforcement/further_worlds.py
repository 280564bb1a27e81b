"""Worlds that were written after the defaults were frozen. Tuning on them would spoil them as a check."""

import numpy as np

from benchmarks.reinforcement.world import World

WORLDS = [
    # Four actions, each best in one quadrant of two traits.
    World(
        "quadrants",
        lambda s: [
            0.8 * (x * np.sign(s.traits[0]) + y * np.sign(s.traits[2])) for x in (-1, 1) for y in (-1, 1)
        ],
        80,
        dict.fromkeys("abcd", ()),
        problems=8,
        shown=(4, 6, 2, 6, 1, 1),
    ),
    # The better action changes three times along one trait, over a long course.
    World(
        "waves",
        lambda s: [1.6 * np.cos(2 * s.traits[1]), -1.6 * np.cos(2 * s.traits[1])],
        20,
        problems=30,
        shown=(3, 2, 7, 2, 0, 1),
        feature_noise=0.5,
    ),
    # What suits a student early in the course is wrong for them late in it.
    World(
        "turnabout",
        lambda s: [2 * (2 * s.time - 1) * s.traits[0], 2 * (1 - 2 * s.time) * s.traits[0]],
        120,
        problems=14,
        shown=(8, 8, 4, 4, 2, 3),
    ),
    # Two levels, where most of the gain lies in steps that the problem level says nothing about.
    World(
        "coached",
        lambda s: [0.3 * s.skill, 0.0],
        35,
        {"alone": (), "coached": ("hint", "prompt", "show")},
        problems=6,
        step_gains=lambda s: [1.2 * s.traits[2], 0.6 - 0.6 * s.traits[2] ** 2, -1.2 * s.traits[2]],
        steps=4,
        lookahead=lambda s: [0.3 * s.skill, 1.0],
    ),
    # A tutor that is nearly always right made the log, so there is little to gain and much to lose.
    World(
        "veteran",
        lambda s: [s.traits[2] + 0.5 * s.traits[0], -s.traits[2] - 0.5 * s.traits[0]],
        15,
        shown=(2, 4, 1, 5, 0, 1),
        feature_noise=0.3,
        logging=lambda s: [2.5 * s.traits[2], 0.0],
        dropout=lambda s: [0.01, 0.01],
    ),
    # One action is better for everyone, among 150 features that do not matter.
    World("plain", lambda s: [0.6, -0.6], 150, problems=5, noise=1.3),
]
