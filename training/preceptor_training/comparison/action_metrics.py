"""The paper's metrics for predicted actions, and its tests of whether methods differ."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scikit_posthocs import posthoc_conover_friedman
from scipy.stats import friedmanchisquare, t
from sklearn import metrics

METRICS = ["accuracy", "recall", "precision", "F1", "AUC", "APR", "Jaccard", "log loss"]
RANKED = ["AUC", "Jaccard", "log loss"]
ALPHA = 0.05


def score(action: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Return each metric. All but accuracy and log loss are one-against-rest macro averages."""
    taken, guess = np.unique(action), probabilities.argmax(axis=1)
    macro = {"labels": taken, "average": "macro", "zero_division": 0}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(action, guess, **macro)
    against_rest = (action[:, None] == taken, probabilities[:, taken])
    values = [
        metrics.accuracy_score(action, guess),
        recall,
        precision,
        f1,
        metrics.roc_auc_score(*against_rest) if len(taken) > 1 else np.nan,
        metrics.average_precision_score(*against_rest) if len(taken) > 1 else np.nan,
        metrics.jaccard_score(action, guess, **macro),
        metrics.log_loss(action, probabilities, labels=range(probabilities.shape[1])),
    ]
    return dict(zip(METRICS, map(float, values), strict=True))


class Ranking(NamedTuple):
    """The methods' ranks on one metric, with Friedman's test and the post hoc tests of each pair."""

    ranks: pd.Series  # each method's mean rank; 1 is best
    chi_square: float
    p: float
    pairs: pd.DataFrame  # p for each pair; all 1 unless Friedman's test rejects


def rank(scores: pd.DataFrame, metric: str) -> Ranking | None:
    """Rank the methods over the splits. Return None for fewer than three methods or two splits."""
    table = scores.pivot(index="split", columns="method", values=metric).dropna()
    if table.shape[0] < 2 or table.shape[1] < 3:
        return None
    ranks = table.rank(axis=1, ascending=metric == "log loss")
    pairs = pd.DataFrame(1.0, index=table.columns, columns=table.columns)
    if ranks.nunique(axis=1).max() == 1:
        return Ranking(ranks.mean(), 0, 1, pairs)
    chi_square, p = friedmanchisquare(*ranks.T.to_numpy())
    if p < ALPHA:
        # Conover's error term shrinks to nothing as the folds agree, however few they are and however small
        # the differences. So a pair's p is never below Friedman's, nor below that of its own differences.
        pairs = _corrected_t_test(table).clip(lower=p)
        if ranks.nunique().max() > 1:
            pairs = np.maximum(pairs, posthoc_conover_friedman(ranks, p_adjust="holm"))
    return Ranking(ranks.mean(), float(chi_square), float(p), pairs)


def _corrected_t_test(table: pd.DataFrame) -> pd.DataFrame:
    """Return p for each two columns, by Nadeau and Bengio's (2003) corrected resampled t-test."""
    scores, folds = table.to_numpy(), len(table)
    differences = scores[:, :, None] - scores[:, None, :]
    error = np.sqrt(differences.var(axis=0, ddof=1) * (1 / folds + 1 / (folds - 1))).clip(1e-12)
    p = 2 * t.sf(np.abs(differences.mean(axis=0)) / error, folds - 1)
    return pd.DataFrame(p, index=table.columns, columns=table.columns)
