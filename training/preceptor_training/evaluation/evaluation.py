"""Evaluates a policy on a log: its gain over a baseline, a verdict, and the diagnostics behind them."""

from typing import get_args

import numpy as np

from preceptor.core.bundle import Bundle
from preceptor.core.columns import LEVELS, STEP
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor_training.data.censoring import censored
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import seen_by
from preceptor_training.data.returning import Ids, returning
from preceptor_training.evaluation import wording
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.intervals import Interval
from preceptor_training.evaluation.result import ActionShare, Diagnostics, Estimate, Evaluation
from preceptor_training.evaluation.sample_size import students_needed, study_students_needed
from preceptor_training.evaluation.turns import TurnLog
from preceptor_training.prediction import PolicyLike, as_policy

NEGLIGIBLE = 0.01  # a total variation distance below which two policies act alike


def evaluate(
    policy: PolicyLike,
    dataset: Dataset,
    against: PolicyLike | None = None,
    alpha: float = 0.05,
    ids: Ids = "auto",
) -> Evaluation:
    """Compare `policy` with `against`, or else with the logging policy, on students whom neither saw."""
    if not 0 < alpha < 1:
        raise InvalidInput(f"{option('alpha')} must lie between 0 and 1, not {alpha:g}")
    if ids not in get_args(Ids):
        raise InvalidInput(f"{option('ids')} must be one of {', '.join(get_args(Ids))}, not {ids!r}")
    ours, theirs = as_policy(policy, dataset.tutor), None
    if against is not None:
        theirs = as_policy(against, dataset.tutor)
    bundles = [each for each in (policy, against) if isinstance(each, Bundle)]
    estimator, left_out, reused = _on_unseen_students(dataset, bundles, ids)
    log, reward = estimator.log, estimator.outcomes.reward
    target = log.probabilities_of(ours)
    baseline = log.logging if theirs is None else log.probabilities_of(theirs)
    found = estimator.compare(target, None if theirs is None else baseline, alpha)

    free, steps = log.dataset.free, log.rows.level == STEP
    distance = np.abs(target - baseline).sum(axis=1) / 2
    differs, problem_level = distance > NEGLIGIBLE, None
    if differs[steps].any() and differs[~steps].any():
        first, second = (np.where(steps[:, None], log.logging, each) for each in (target, baseline))
        problem_level = estimator.compare(first, None if theirs is None else second, alpha).gain
    raw = log.dataset.episodes["reward"].to_numpy()
    result = Evaluation(
        value=np.clip(found.baseline_value + found.gain.estimate, reward.lowest, reward.highest),
        baseline_value=found.baseline_value,
        gain=found.gain.estimate,
        gain_low=found.gain.low,
        gain_high=found.gain.high,
        verdict=found.verdict,
        withheld=found.withheld,
        students_needed=students_needed(estimator, found, alpha) if differs.any() else None,
        study_students_needed=study_students_needed(estimator, found) if differs.any() else None,
        alpha=alpha,
        tutor=dataset.tutor.name,
        reward=dataset.tutor.reward,
        policy=ours.version,
        baseline=None if theirs is None else theirs.version,
        diagnostics=Diagnostics(
            students=int(log.student.max()) + 1,
            students_left_out=left_out,
            ids_reused=reused,
            episodes=len(log.student),
            decisions=int(free.sum()),
            decisions_left_out=estimator.decisions_left_out,
            rewards_winsorised=int((raw != log.dataset.returns)[estimator.finished].sum()),
            lowest_value=reward.lowest if np.isfinite(reward.lowest) else None,
            highest_value=reward.highest if np.isfinite(reward.highest) else None,
            completion=log.mean(estimator.finished),
            still_working=int(censored(log.dataset).sum()),
            reward_sd=reward.sd,
            estimated_probabilities=log.share(log.estimated, free),
            contradiction=estimator.contradiction,
            self_selected=estimator.self_selected,
            untried=found.unsupported,
            drift=found.drift,
            disagreement=log.share(distance, free),
            effective_sample_size=min(each.effective_students for each in found.sampling),
            importance_sampling_value=found.sampling[0].value,
            importance_sampling_baseline_value=found.sampling[1].value,
            gain_if_leavers_did_badly=_estimate(found.pessimistic_gain),
            completion_gain=_estimate(found.completion_gain),
            problem_level_gain=_estimate(problem_level),
            actions=_action_shares(log, target, baseline),
        ),
    )
    result.summary, result.notes = wording.summary(result), wording.notes(result)
    if len(bundles) < 1 + (against is not None):
        result.notes.append("This holds only if these students played no part in making the function.")
    return result


def _on_unseen_students(
    dataset: Dataset, bundles: list[Bundle], ids: Ids
) -> tuple[OffPolicyEstimator, int, int]:
    """Return the estimator, how many students it leaves out, and how many training ids others reuse."""
    students = dataset.episodes["student"]
    by_content, by_id = np.zeros((2, len(students)), dtype=bool)
    for bundle in bundles:
        by_content |= seen_by(bundle, dataset)
        by_id |= returning(bundle.entry(dataset.tutor.name), dataset, confirm=ids == "auto")
    seen = students[by_content if ids == "different" else by_content | by_id]
    reused = students[by_id & ~students.isin(seen)].nunique()
    if not (left_out := seen.nunique()):
        return OffPolicyEstimator(dataset), 0, reused
    problem = (
        f"{left_out:,} of the {students.nunique():,} students were seen in training; "
        "evaluate on a later class, or train on part of the students and evaluate on the rest"
    )
    if left_out > students[by_content].nunique():
        problem += f", or pass {option('ids', 'different')} if these are other people with the same ids"
    if left_out == students.nunique():
        raise InvalidInput(problem)
    try:
        return OffPolicyEstimator(dataset.select(~students.isin(seen).to_numpy())), left_out, reused
    except InvalidInput as error:
        raise InvalidInput(f"{problem}. Among the others, {error.message}") from None


def _estimate(found: Interval | None) -> Estimate | None:
    return None if found is None else Estimate(gain=found.estimate, low=found.low, high=found.high)


def _action_shares(log: TurnLog, target: np.ndarray, baseline: np.ndarray) -> list[ActionShare]:
    shares = []
    for number, level in enumerate(LEVELS):
        rows = log.dataset.free & (log.rows.level == number)
        for action in np.flatnonzero(log.rows.allowed[rows].any(axis=0)):
            ours, theirs = log.share(target[:, action], rows), log.share(baseline[:, action], rows)
            name = log.dataset.tutor.action_names[action]
            shares.append(ActionShare(level=level, action=name, policy=ours, baseline=theirs))
    return shares
