"""`constant`: the same action whenever it is allowed, and a uniform draw where it is not."""

from collections.abc import Sequence

from pydantic import Field

from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.rules.rule import Rule
from preceptor_training.data.dataset import Dataset


class Settings(BaseSettings):
    action: str | None = Field(None, description="The problem-level action")
    step: str | None = Field(None, description="The step-level action; by default a uniform draw")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    tutors = [dataset.tutor for dataset in datasets]
    for tutor in tutors:
        if settings.action not in tutor.actions:
            setting = option("settings", {"action": "NAME"})
            raise InvalidInput(f"constant needs {setting}, with one of {some(list(tutor.actions))}")
    steps = sorted({step for tutor in tutors for step in tutor.step_actions})
    if settings.step is not None and settings.step not in steps:
        raise InvalidInput(f"{settings.step} is no step-level action; there are {some(steps) or 'none'}")
    rule = Rule(stages=[(0, (settings.action,))], steps=(settings.step,))
    return Trained({tutor.name: rule for tutor in tutors})
