"""The result of an evaluation. Rewards are in the tutor's own units."""

from pathlib import Path

from pydantic import BaseModel, Field

from preceptor_training.evaluation.estimator import Reason, Verdict
from preceptor_training.evaluation.report import evaluation_report
from preceptor_training.evaluation.wording import interval_text


class Estimate(BaseModel):
    gain: float
    low: float
    high: float


class ActionShare(BaseModel):
    level: str
    action: str
    policy: float
    baseline: float


class Diagnostics(BaseModel):
    students: int
    students_left_out: int = Field(description="Students whom either bundle saw in training")
    ids_reused: int = Field(description="Ids that were in training, but belong to other students here")
    episodes: int
    decisions: int = Field(description="Decisions with more than one allowed action")
    decisions_left_out: int = Field(description="Decisions dropped by the cap on each student's number")
    rewards_winsorised: int = Field(description="Episodes whose reward lay far outside all the others'")
    lowest_value: float | None = Field(description="The lowest value that any policy could have")
    highest_value: float | None = Field(description="The highest value that any policy could have")
    completion: float = Field(description="The share of episodes whose final reward is known")
    still_working: int = Field(description="Episodes in progress, whose reward is not yet known")
    reward_sd: float
    estimated_probabilities: float = Field(description="The share of decisions with no logged probability")
    contradiction: str | None = Field(description="How the log contradicts its own probabilities")
    self_selected: float = Field(description="The share of decisions that students made themselves")
    untried: float = Field(description="The share of the policy's choices that the log never tried")
    drift: float = Field(description="The share of its choices that would change once the policy is deployed")
    disagreement: float = Field(description="The share of decisions where policy and baseline would differ")
    effective_sample_size: float = Field(
        description="In students, under importance weighting; the smaller of the policy's and the baseline's"
    )
    importance_sampling_value: float | None
    importance_sampling_baseline_value: float | None
    gain_if_leavers_did_badly: Estimate | None
    completion_gain: Estimate | None = Field(description="Always with a 95% interval")
    problem_level_gain: Estimate | None = Field(description="With step-level choices as logged")
    actions: list[ActionShare]


class Evaluation(BaseModel):
    """A policy's estimated gain over a baseline, with its interval, a verdict and diagnostics."""

    value: float
    baseline_value: float
    gain: float
    gain_low: float
    gain_high: float
    verdict: Verdict
    withheld: list[Reason] = Field(description="Why no verdict is given, whatever the interval")
    students_needed: int | None = Field(description="If inconclusive, the total size of log that would do")
    study_students_needed: int | None = Field(description="If inconclusive, the size of a randomised study")
    alpha: float
    tutor: str
    reward: str
    policy: str
    baseline: str | None = Field(description="The baseline's version; null for the logging policy")
    summary: str = ""
    notes: list[str] = Field([], description="The diagnostics in plain words")
    diagnostics: Diagnostics

    def save(self, folder: str | Path) -> Path:
        """Write the report as an HTML page with its tables as CSV, and return the page's path."""
        return evaluation_report(self).write(folder)

    def __repr__(self) -> str:
        gain = interval_text(self.gain, self.gain_low, self.gain_high, self.alpha)
        withheld = f"; verdict withheld: {', '.join(self.withheld)}" if self.withheld else ""
        return f"<Evaluation of {self.policy}: {self.verdict}, gain {gain}{withheld}>"

    def __str__(self) -> str:
        return "\n- ".join([self.summary + "\n", *self.notes])

    def _repr_html_(self) -> str:
        return evaluation_report(self, brief=True)._repr_html_()
