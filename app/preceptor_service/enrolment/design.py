"""A study's design, which never changes once it is open."""

from bisect import bisect_right
from hashlib import blake2b
from typing import Annotated, Literal

from pydantic import Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName

Cut = Annotated[float, Field(strict=True, gt=0, lt=1)]


class Design(Strict, frozen=True):
    name: TutorName
    tutor: TutorName
    conditions: dict[Label, Label] = Field(
        min_length=2, max_length=20, description="Each one's policy version"
    )
    unit: Literal["student", "class"] = Field("student", description="A class is a `cohort`")
    consent: Literal["required", "assumed"] = Field(
        "required", description="Whether a student with no consent on record is left out of exports"
    )
    cuts: tuple[Cut, ...] = Field((0.4, 0.6, 0.8), max_length=20, description="Pretest scores between strata")


class Study(Design):
    """A design with the secret seed of its randomisation."""

    seed: str

    def stratum(self, pretest: float | None) -> str:
        if self.unit == "class":
            return "class"
        return "no pretest" if pretest is None else f"pretest {bisect_right(sorted(self.cuts), pretest) + 1}"

    def condition(self, stratum: str, slot: int) -> str:
        """Return a slot's condition. Each permuted block of a stratum holds every condition once."""
        block, place = divmod(slot, len(self.conditions))
        return sorted(self.conditions, key=lambda name: self.random_key(stratum, block, name))[place]

    def random_key(self, *subject: object) -> bytes:
        """Return a pseudorandom sort key. It is a keyed hash, so no library's upgrade can change it."""
        return blake2b(repr(subject).encode(), key=self.seed.encode()).digest()
