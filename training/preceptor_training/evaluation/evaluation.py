"""Off-policy evaluation of a bundle: its gain over a baseline, a verdict, and how far to trust them."""

import numpy as np

from preceptor.core.bundle import Bundle
from preceptor.core.columns import LEVELS, STEP
from preceptor.core.errors import InvalidInput
from preceptor.core.runtime import BundlePolicy
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import seen_by
from preceptor_training.data.returning import Ids, returning
from preceptor_training.data.working import still_working
from preceptor_training.evaluation import wording
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.intervals import Interval
from preceptor_training.evaluation.result import ActionShare, Diagnostics, Estimate, Evaluation
from preceptor_training.evaluation.sample_size import students_needed, study_students_needed
from preceptor_training.evaluation.turns import TurnLog


def evaluate(
    bundle: Bundle, dataset: Dataset, against: Bundle | None = None, alpha: float = 0.05, ids: Ids = "auto"
) -> Evaluation:
    """Compare `bundle` with `against`, or else with the logging policy, on students whom neither saw.

    The interval has level 1 - alpha. Pass unfinished episodes too: they are how drop-out is noticed.
    `ids` says whether an id that training had too is the same student.
    """
    if not 0 < alpha < 1:
        raise InvalidInput(f"alpha must lie between 0 and 1, not {alpha:g}")
    estimator, left_out, namesakes = _unseen_evidence(
        dataset, [bundle, against] if against else [bundle], ids
    )
    log, reward = estimator.log, estimator.outcomes.reward
    choices = log.probabilities_of(bundle)
    rival = None if against is None else log.probabilities_of(against)
    baseline = log.logging if rival is None else rival
    finding = estimator.compare(choices, rival, alpha)

    free, steps = log.dataset.free, log.rows.level == STEP
    apart = np.abs(choices - baseline).sum(axis=1) / 2
    differs, problems_alone = apart.max() > 0.01, None
    if all((apart[here] > 0.01).any() for here in (steps, ~steps)):
        ours, theirs = (np.where(steps[:, None], log.logging, each) for each in (choices, baseline))
        problems_alone = estimator.compare(ours, None if rival is None else theirs, alpha).gain
    value = np.clip(finding.baseline_value + finding.gain.estimate, reward.lowest, reward.highest)
    raw = log.dataset.episodes["reward"].to_numpy()
    result = Evaluation(
        value=value,
        baseline_value=finding.baseline_value,
        gain=finding.gain.estimate,
        gain_low=finding.gain.low,
        gain_high=finding.gain.high,
        verdict=finding.verdict,
        withheld=finding.withheld,
        students_needed=students_needed(estimator, finding, alpha) if differs else None,
        study_students_needed=study_students_needed(estimator, finding) if differs else None,
        alpha=alpha,
        tutor=dataset.tutor.name,
        reward=dataset.tutor.reward,
        policy=bundle.version,
        baseline=None if against is None else against.version,
        diagnostics=Diagnostics(
            students=int(log.student.max()) + 1,
            students_left_out=left_out,
            ids_reused=namesakes,
            episodes=len(log.student),
            decisions=int(free.sum()),
            decisions_left_out=estimator.decisions_left_out,
            rewards_winsorised=int((raw != log.dataset.returns)[estimator.finished].sum()),
            lowest_value=reward.lowest if np.isfinite(reward.lowest) else None,
            highest_value=reward.highest if np.isfinite(reward.highest) else None,
            completion=log.mean(estimator.finished),
            still_working=int(still_working(log.dataset).sum()),
            reward_sd=reward.spread,
            estimated_probabilities=log.share(log.estimated, free),
            contradiction=estimator.contradiction,
            self_selected=estimator.self_selected,
            untried=finding.unsupported,
            drift=finding.drift,
            disagreement=log.share(apart, free),
            effective_sample_size=min(each.effective_students for each in finding.sampling),
            importance_sampling_value=finding.sampling[0].value,
            importance_sampling_baseline_value=finding.sampling[1].value,
            gain_if_leavers_did_badly=_estimate(finding.pessimistic_gain),
            completion_gain=_estimate(finding.completion_gain),
            problem_level_gain=_estimate(problems_alone),
            actions=_action_shares(log, choices, baseline),
        ),
    )
    return result.model_copy(update={"summary": wording.summary(result), "notes": wording.notes(result)})


def _unseen_evidence(
    dataset: Dataset, bundles: list[Bundle], ids: Ids
) -> tuple[OffPolicyEstimator, int, int]:
    """The evidence, how many students are left out, and how many ids are taken for other people's."""
    students, namesakes = dataset.episodes["student"], 0
    by_content, by_id = np.zeros((2, len(students)), dtype=bool)
    for bundle in bundles:
        BundlePolicy(bundle, dataset.tutor)  # a bundle that does not fit is refused before any work
        by_content |= seen_by(bundle, dataset)
        known, reused = returning(bundle.entry(dataset.tutor.name), dataset, ids)
        by_id, namesakes = by_id | known, max(namesakes, reused)
    seen = students[by_content | by_id]
    if seen.empty:
        return OffPolicyEstimator(dataset), 0, namesakes
    left_out = seen.nunique()
    cause = f"{left_out:,} of the {students.nunique():,} students were seen in training"
    advice = "evaluate on a later class, or train on part of the students and evaluate on the rest"
    if left_out > students[by_content].nunique():
        advice += ", or pass --ids different if these are other people with the same ids"
    if left_out == students.nunique():
        raise InvalidInput(f"{cause}; {advice}")
    try:
        return OffPolicyEstimator(dataset.select(~students.isin(seen).to_numpy())), left_out, namesakes
    except InvalidInput as error:
        raise InvalidInput(f"{cause}; {advice}. Among the others, {error.message}") from None


def _estimate(found: Interval | None) -> Estimate | None:
    return None if found is None else Estimate(gain=found.estimate, low=found.low, high=found.high)


def _action_shares(log: TurnLog, choices: np.ndarray, baseline: np.ndarray) -> list[ActionShare]:
    shares = []
    for number, level in enumerate(LEVELS):
        rows = log.dataset.free & (log.rows.level == number)
        for action in np.flatnonzero(log.rows.allowed[rows].any(axis=0)):
            ours, theirs = log.share(choices[:, action], rows), log.share(baseline[:, action], rows)
            name = log.dataset.tutor.action_names[action]
            shares.append(ActionShare(level=level, action=name, policy=ours, baseline=theirs))
    return shares
