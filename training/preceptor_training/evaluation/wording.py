"""Puts an evaluation into plain words."""

from typing import TYPE_CHECKING

from preceptor_training.evaluation.estimator import FEWEST_FOR_VERDICT
from preceptor_training.evaluation.importance_sampling import FEWEST_EFFECTIVE
from preceptor_training.evaluation.intervals import HARMLESS_DRIFT
from preceptor_training.reports.report import cell

if TYPE_CHECKING:
    from preceptor_training.evaluation.result import Evaluation

UNITS = {"nlg": "NLG", "learning_efficiency": "score gained per hour", "logged": "logged reward per episode"}


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.6g}%"


def summary(result: "Evaluation") -> str:
    baseline = result.baseline or "the logging policy"
    finding = {
        "better": f"Better: {result.policy} beats {baseline}.",
        "worse": f"Worse: {result.policy} falls short of {baseline}.",
        "inconclusive": f"Inconclusive: this log cannot tell whether {result.policy} beats {baseline}.",
    }[result.verdict]
    gain = interval_text(result.gain, result.gain_low, result.gain_high, result.alpha)
    return (
        f"{finding} In {UNITS[result.reward]}, its value is {cell(result.value)} against "
        f"{cell(result.baseline_value)}: a gain of {gain}."
    )


def notes(result: "Evaluation") -> list[str]:
    """Describe the diagnostics, beginning with any reasons for withholding the verdict."""
    facts = result.diagnostics
    withheld = {
        "few_students": f"No verdict is given on fewer than {FEWEST_FOR_VERDICT} students with a reward.",
        "untried": (
            f"No verdict is given, because in {facts.untried:.0%} of choices the two differ in actions "
            "never or hardly ever tried in this log, and more of the same log will not help. Log a class "
            "under a policy that explores, or run a study. If the tutor forces some problems, say so in "
            "the allowed column."
        ),
        "self_selected": (
            f"No verdict is given, because students made {facts.self_selected:.0%} of the choices "
            "themselves, for reasons that the features may not show. Log a class whose actions are drawn "
            "at random."
        ),
        "wrong_probabilities": (
            f"No verdict is given, because the log contradicts its probabilities: {facts.contradiction}. "
            "The estimate and its interval rest on them, so trust neither. Each row must hold the chance, at "
            "that moment, of the action that was taken, and no row may be dropped for its action or result. "
            "If the true chances are lost, import the log without its probability column, and they will be "
            "estimated."
        ),
        "estimators_disagree": (
            "No verdict is given, because the estimate and importance sampling differ by more than their "
            "noise, so the model of the reward or the probabilities are wrong. A study can settle it."
        ),
        "completion": "Fewer students would finish under this policy, so it is not called better.",
    }
    lines = [withheld[reason] for reason in result.withheld]
    if facts.still_working:
        lines.append(
            f"{facts.still_working:,} episodes are still in progress. The interval allows for their ending "
            "badly, so it will be narrower on an export taken when they are over."
        )
    if result.study_students_needed:
        larger = (
            f"a log like this of about {needed:,} students, or " if (needed := result.students_needed) else ""
        )
        lines.append(
            f"To settle it with 80% power would take {larger}a study that divides about "
            f"{result.study_students_needed:,} students between the two. That assumes the estimated gain, "
            "shrunk for its noise, or a tenth of a standard deviation if that is larger."
        )
    if facts.disagreement < 0.001:
        lines.append("The policy acts as the baseline does, so there is no difference to find.")
    else:
        lines.append(
            f"The policy would choose differently from the baseline in {facts.disagreement:.0%} of decisions."
        )
    lines.append(
        f"The evidence is {facts.decisions:,} decisions for {facts.students:,} students, whose reward has a "
        f"standard deviation of {cell(facts.reward_sd)}."
    )
    if facts.students_left_out:
        lines.append(f"Another {facts.students_left_out:,} students were seen in training, and are left out.")
    if facts.ids_reused:
        lines.append(
            f"{facts.ids_reused:,} ids were in training too, and you said that they are other people's."
        )
    if facts.decisions_left_out:
        lines.append(
            f"Another {facts.decisions_left_out:,} decisions are left out, so that students with far more "
            "than their classmates do not outweigh them."
        )
    if facts.rewards_winsorised:
        lines.append(
            f"The reward of {facts.rewards_winsorised:,} of the episodes lay far outside the other students' "
            "range, and is pulled in towards it."
        )
    if facts.estimated_probabilities:
        lines.append(
            f"{facts.estimated_probabilities:.0%} of the decisions have no logged probability, so it was "
            "estimated. This is sound only if the choices depended on nothing but chance and what the log "
            "holds."
        )
    if "untried" not in result.withheld and facts.untried >= 0.001:
        lines.append(
            f"The log never tried {facts.untried:.1%} of the policy's choices; the interval is wider for it."
        )
    if facts.drift > HARMLESS_DRIFT:
        lines.append(
            f"Once deployed, the policy would make about {facts.drift:.0%} of its choices differently from "
            "how it makes them on this log, because its earlier choices change the features that it reads "
            "later. The interval allows for this. Check that a rule cannot get stuck on a feature that only "
            "another action updates."
        )
    if facts.completion_gain and facts.gain_if_leavers_did_badly:
        lines.append(
            f"{1 - facts.completion:.1%} of episodes have no final reward, so finishers are weighted to "
            "stand for all who started. The interval also covers the case that leavers did as badly as the "
            f"weakest finishers, where the gain is {cell(facts.gain_if_leavers_did_badly.gain)}. The share "
            f"who finish would change by {interval_text(**dict(facts.completion_gain), alpha=0.05)}."
        )
    if facts.problem_level_gain:
        gain = interval_text(**dict(facts.problem_level_gain), alpha=result.alpha)
        lines.append(
            "Step-level choices are many and share one reward, so they widen the interval. If only the "
            f"problem-level choices change, the gain is {gain}."
        )
    sample = f"The effective sample size under importance weighting is {cell(facts.effective_sample_size)}"
    if facts.effective_sample_size >= FEWEST_EFFECTIVE:
        lines.append(
            f"{sample}; as a check, it gives the policy a value of {cell(facts.importance_sampling_value)} "
            f"against {cell(facts.importance_sampling_baseline_value)}."
        )
    else:
        lines.append(
            f"{sample}, too small for a check. The estimate adds up the measured effects of single "
            "decisions, and leans on a model for how they combine. A classroom study can confirm it."
        )
    return lines


def interval_text(gain: float, low: float, high: float, alpha: float) -> str:
    return f"{cell(gain)} ({level(alpha)} interval {cell(low)} to {cell(high)})"
