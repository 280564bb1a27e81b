"""Runs any policy over a dataset, through the fold that the service uses."""

import pandas as pd

from preceptor.core.bundle import Bundle
from preceptor.core.errors import InvalidInput
from preceptor.core.fold import Replay, replay
from preceptor.core.policy import Policy
from preceptor.core.runtime import BundlePolicy
from preceptor.core.tutor import Tutor
from preceptor_training.data.dataset import Dataset
from preceptor_training.function_policy import FunctionPolicy, PolicyFunction

PolicyLike = Bundle | Policy | PolicyFunction


def as_policy(policy: PolicyLike, tutor: Tutor) -> Policy:
    """Bind a bundle or a function to a tutor. A bundle that does not fit the tutor is refused."""
    if isinstance(policy, Bundle):
        return BundlePolicy(policy, tutor)
    if isinstance(policy, Policy):
        return policy
    if callable(policy):
        return FunctionPolicy(policy, tutor)
    raise InvalidInput(
        f"a policy is a trained one or a function of a DataFrame, not a {type(policy).__name__}; "
        "wrap a model as in `lambda rows: model.predict(rows[features])`"
    )


def predict(policy: PolicyLike, dataset: Dataset) -> Replay:
    """Return each row's action probabilities, given the logged history before it."""
    policy, decisions = as_policy(policy, dataset.tutor), dataset.decisions
    if not isinstance(policy, FunctionPolicy):
        return replay(policy, decisions, len(dataset.episodes))
    # A function sees a whole batch, so no batch may hold two rows of one student, even from two episodes.
    problems, students = dataset.table["problem"].to_numpy(), dataset.students[decisions.episode]
    return replay(policy, decisions, len(dataset.episodes), problems, students)


def prediction_table(policy: PolicyLike, dataset: Dataset) -> pd.DataFrame:
    probabilities, clusters, _ = predict(policy, dataset)
    columns = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in dataset.tutor.action_names])
    return dataset.table[["student", "action"]].join(columns).assign(cluster=clusters.argmax(axis=1))
