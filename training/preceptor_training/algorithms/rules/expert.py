"""`expert`: worked examples first, then faded ones, then problem solving, by a count of problems.

Within a faded example it alternates tell and elicit. If its action is not allowed, it takes the nearest
allowed one.
"""

from collections.abc import Sequence

from pydantic import Field

from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.rules.rule import Rule
from preceptor_training.data.dataset import Dataset


class Settings(BaseSettings):
    example: str = Field("WE", description="The action that it starts with")
    faded: str = Field("FWE", description="The action that follows; a tutor without it goes on with examples")
    practice: str = Field("PS", description="The action that it ends with")
    examples: int = Field(3, ge=0, le=10**6, description="How many problems are examples")
    fading: int = Field(5, ge=0, le=10**6, description="How many problems are faded")
    tell: str = Field("tell", description="The step-level action that shows a step")
    elicit: str = Field("elicit", description="The step-level action that asks for it")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    tutors = [dataset.tutor for dataset in datasets]
    actions = sorted({name for tutor in tutors for name in tutor.actions})
    steps = sorted({name for tutor in tutors for name in tutor.step_actions})
    # Not every tutor fades or has steps, so those names are checked only if the user gave them.
    given = settings.model_dump(exclude_defaults=True)
    checks = [(key, list(tutor.actions)) for tutor in tutors for key in ("example", "practice")]
    checks += [pair for pair in [("faded", actions), ("tell", steps), ("elicit", steps)] if pair[0] in given]
    for key, known in checks:
        if (name := getattr(settings, key)) not in known:
            setting = option("settings", {key: "NAME"})
            raise InvalidInput(
                f"there is no action {name}; use {setting}, with one of {some(known) or 'none'}"
            )

    example, faded, practice = settings.example, settings.faded, settings.practice
    stages = [
        (0, (example, faded, practice)),
        (settings.examples, (faded, example, practice)),
        (settings.examples + settings.fading, (practice, faded, example)),
    ]
    rule = Rule(stages, steps=(settings.tell, settings.elicit), alternate=True)
    return Trained({tutor.name: rule for tutor in tutors})
