"""Off-policy evaluation: whether a policy would do better than a baseline, estimated from a log."""

from pathlib import Path

from preceptor.api.policies import as_dataset, read_policy
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.returning import Ids
from preceptor_training.evaluation import evaluation
from preceptor_training.evaluation.result import Evaluation as Evaluation
from preceptor_training.prediction import PolicyLike


def evaluate(
    policy: PolicyLike | str | Path,
    data: Dataset | str | Path,
    against: PolicyLike | str | Path | None = None,
    *,
    alpha: float = 0.05,
    ids: Ids = "auto",
) -> Evaluation:
    """Estimate a policy's gain over a baseline, with an interval and a verdict.

    Students whom either policy was trained on are left out. A function holds no record of them, so give it
    data that played no part in fitting or choosing it.

    Args:
        policy: A trained policy, a bundle's folder, or a function. A function gets a DataFrame of what was
            known before each decision. It returns an action for each row, or a DataFrame of probabilities
            with a column for each action.
        data: The log, or its folder. Keep unfinished episodes in it, since they show drop-out.
        against: The policy to beat, in any of the same forms. By default it is whatever made the log.
        alpha: The error rate of the two-sided interval.
        ids: Whether an id that training had too is the "same" student or a "different" one. With "auto",
            the call is refused where the data cannot tell.
    """
    candidate, baseline = read_policy(policy), None if against is None else read_policy(against)
    return evaluation.evaluate(candidate, as_dataset(data), baseline, alpha, ids)
