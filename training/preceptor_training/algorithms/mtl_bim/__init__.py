"""`mtl-bim`: one world model and one two-level actor for any number of tutors.

`credit` spreads each return over its decisions, `world_model` learns latents, dynamics and those rewards,
`imagination` trains the value and the actor, and `serving` is what a bundle holds.
"""

from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.mtl_bim.stages import train

__all__ = ["Settings", "train"]
