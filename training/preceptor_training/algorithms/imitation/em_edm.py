"""`em-edm`: a mixture of EDM policies, one for each strategy (Islam et al., 2024).

It maximises sum_i log sum_j nu_j prod_t pi_j(a_t | s_t) by soft EM, and predicts by the causal filter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from preceptor.core.columns import LEVELS, POLICY
from preceptor.core.errors import InvalidInput
from preceptor_training.algorithms.imitation.candidates import Candidate
from preceptor_training.algorithms.imitation.choices import FOLDS, Choices, gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.descent import fit_pooled, held_out_likelihood
from preceptor_training.algorithms.imitation.gate import Gate, fit_gate
from preceptor_training.algorithms.imitation.habit import SHORT_EPISODE, WithHabit, habit_share
from preceptor_training.algorithms.imitation.history import WithHistory, past_choices
from preceptor_training.algorithms.imitation.learning import Learnt, imitate, mixture_of
from preceptor_training.algorithms.imitation.sample import Sample
from preceptor_training.algorithms.imitation.search import choose, search, standard_error
from preceptor_training.algorithms.imitation.settings import OccupancySettings
from preceptor_training.algorithms.imitation.strategies import Strategies, fit_strategies
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say

SELDOM = 1e-4  # a chance of switching that hardly any episode would meet


class Settings(OccupancySettings):
    clusters: int | None = Field(None, ge=1, le=20, description="K; by default held-out students choose it")
    max_clusters: int = Field(8, ge=1, le=20, description="The largest K to try")
    sticky: bool | None = Field(None, description="Whether strategies switch; by default as for K")
    habit: bool = Field(True, description="Mix in a BC that sees past choices, where that predicts better")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return imitate(datasets, settings, lambda shown: _learn(shown, settings, seed))


def _learn(shown: Demonstrations, settings: Settings, seed: int) -> Learnt:
    graph, total, predicted, results = _mixture(shown, settings, seed)
    if predicted and settings.habit:
        graph, results["habit"], gain = _with_habit(graph, shown, predicted, settings, seed)
        total += gain
    summary = (
        describe(results) if predicted else ["Strategies: 1 (a policy's draws say nothing of a student)"]
    )
    return Learnt(graph, -total / int(shown.imitated.sum()), results, summary)


def _mixture(
    shown: Demonstrations, settings: Settings, seed: int
) -> tuple[PolicyModule, float, list[np.ndarray], dict[str, Any]]:
    """Also its held-out log likelihood: in all, and of each choice at each level that moves the posterior."""
    levels = gather_choices(shown, seed)
    fits = dict(
        zip((level.level for level in levels), fit_pooled(levels, settings, settings.occupancy), strict=True)
    )
    total = float(held_out_likelihood(levels, list(fits.values())).sum())
    # Only choices that will move the served posterior can tell strategies apart.
    heard = [level for level in levels if shown.choosers[level.level] != POLICY]
    sizes = _sizes(shown, heard, settings)
    results: dict[str, Any] = {
        "clusters": 1,
        "prior": [1.0],
        "switching": 0.0,
        "gate": False,
        "search": [],
        "habit": {},
    }
    graph: PolicyModule = mixture_of(shown, fits)
    if not heard:
        return graph, total, [], results

    pooled = [fits[level.level] for level in heard]
    predicted = held_out_likelihood(heard, pooled)[0].numpy()
    if sizes:
        folds = shown.dataset.folds(FOLDS, seed)
        sample = Sample.of(heard, pooled, folds, seed)
        candidates = search(sample.levels, sample.pooled, sample.folds, sizes, settings.sticky)
        chosen = choose(candidates[1:] if settings.clusters else candidates)
        results["search"] = [
            _record(candidate, chosen, sum(map(len, sample.levels))) for candidate in candidates
        ]
    if sizes and chosen.clusters > 1:
        found = fit_strategies(heard, sample.extend(chosen, heard), settings)
        gate = _gate(shown, heard, found, folds)
        fits |= {level.level: fit for level, fit in zip(heard, found.fits, strict=True)}
        graph = mixture_of(shown, fits, prior=found.prior, switching=found.switching, gate=gate)
        total, predicted = total + found.predicted.sum() - predicted.sum(), found.predicted
        results |= {
            "clusters": chosen.clusters,
            "prior": found.prior.tolist(),
            "switching": found.switching,
            "gate": gate is not None,
        }
    return graph, float(total), np.split(predicted, np.cumsum([len(level) for level in heard])[:-1]), results


def _sizes(shown: Demonstrations, heard: list[Choices], settings: Settings) -> list[int]:
    """The numbers of strategies to try beyond one. Each needs two students, so that one can be held out."""
    students = shown.dataset.episodes["student"].to_numpy()
    most = max(len({student for level in heard for student in students[np.unique(level.episode)]}) // 2, 1)
    if settings.clusters is None:
        return list(range(2, min(most, settings.max_clusters) + 1))
    if settings.clusters > most:
        raise InvalidInput(
            f"clusters={settings.clusters} needs {2 * settings.clusters} students with choices of their own "
            f"or the tutor's, and the demonstrations of {shown.dataset.tutor.name} have fewer"
        )
    return [settings.clusters] if settings.clusters > 1 else []


def _gate(shown: Demonstrations, levels: list[Choices], found: Strategies, folds: np.ndarray) -> Gate | None:
    episode = np.concatenate([level.episode for level in levels])
    membership = pd.DataFrame(found.responsibilities.T.numpy()).groupby(episode).mean()
    return fit_gate(
        shown.dataset, membership.reindex(range(len(folds)), fill_value=0).to_numpy(), found.prior, folds
    )


def _with_habit(
    graph: PolicyModule, shown: Demonstrations, predicted: list[np.ndarray], settings: Settings, seed: int
) -> tuple[PolicyModule, dict[str, float], float]:
    say("Checking whether past choices say more")
    torch.manual_seed(seed)  # so that it is the very model that `bc` with history would be
    levels = [
        level
        for level in gather_choices(shown, seed, past_choices(shown))
        if shown.choosers[level.level] != POLICY
    ]
    short = sum(map(len, predicted)) <= SHORT_EPISODE * len(shown.dataset.episodes)
    fits, shares, total = {}, {}, 0.0
    for level, fit, mixed in zip(levels, fit_pooled(levels, settings, 0), predicted, strict=True):
        share, gain = habit_share(mixed, level.log_likelihood(fit.held_out)[0].numpy(), level.episode, short)
        if share:
            fits[level.level], shares[level.level], total = fit, share, total + gain
    if shares:
        graph = WithHabit(graph, WithHistory(mixture_of(shown, fits)), shares)
    return graph, {LEVELS[level]: share for level, share in shares.items()}, total


def _record(candidate: Candidate, chosen: Candidate, rows: int) -> dict[str, Any]:
    return {
        "clusters": candidate.clusters,
        "sticky": bool(candidate.switching),
        "log_loss": round(-float(candidate.held_out.sum()) / rows, 5),
        "standard_error": round(standard_error(candidate.held_out - chosen.held_out) / rows, 5),
    }


def describe(results: dict[str, Any]) -> list[str]:
    if results["clusters"] == 1:
        tried = "more did not predict held-out students better" if results["search"] else "no more were tried"
        lines = [f"Strategies: 1 ({tried})"]
    else:
        shares = ", ".join(f"{share:.0%}" for share in results["prior"])
        switching, hint = results["switching"], "hints" if results["gate"] else "does not hint"
        kept = (
            f"is redrawn about every {1 / switching:,.0f} choices"
            if switching > SELDOM
            else "lasts the whole episode"
        )
        lines = [
            f"Strategies: {results['clusters']}, with shares {shares}",
            f"A strategy {kept}",
            f"A student's first state {hint} at their strategy",
        ]
    return lines + [
        f"At {level} level, {share:.0%} of a prediction comes from a BC that sees past choices"
        for level, share in results["habit"].items()
    ]
