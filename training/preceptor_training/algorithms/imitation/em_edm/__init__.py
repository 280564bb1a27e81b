"""`em-edm`: a mixture of EDM policies, one for each strategy that students follow.

    maximise  sum_i log sum_j nu_j prod_t pi_j(a_it | s_it)

Here i is an episode, j a cluster, and nu the prior over clusters. This is the mixture's log likelihood, in
place of the paper's eq. 4, which sums log responsibilities. The paper's Algorithm 1 is `em.run_em`, with
`em.e_step` and `em.m_step`. Around it:

- `model_selection` chooses K and initialises EM, using the fast mixtures of `linear_mixture`.
- `filtering` serves the mixture, weighting the policies by the student's earlier choices alone.
- `gate` and `habit` are not in the paper. They help students who choose never or seldom.

Islam et al. (2024), "A Generalized Apprenticeship Learning Framework for Modeling Heterogeneous Student
Pedagogical Strategies", EDM 2024.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from preceptor.core.columns import POLICY
from preceptor.core.errors import InvalidInput
from preceptor_training.algorithms.imitation import edm
from preceptor_training.algorithms.imitation.choices import Choices, gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.em_edm.em import run_em
from preceptor_training.algorithms.imitation.em_edm.filtering import MixtureModule
from preceptor_training.algorithms.imitation.em_edm.gate import fit_gate
from preceptor_training.algorithms.imitation.em_edm.habit import add_habit
from preceptor_training.algorithms.imitation.em_edm.model_selection import select_mixture
from preceptor_training.algorithms.imitation.ensemble import held_out_likelihood, mean_log_loss
from preceptor_training.algorithms.imitation.imitator import Imitation, ImitationModule, for_each_tutor
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.cross_fitting import FOLDS

NEGLIGIBLE_SWITCHING = 1e-4


class Settings(edm.Settings):
    clusters: int | None = Field(None, ge=1, le=20, description="K; by default held-out students choose it")
    max_clusters: int = Field(8, ge=1, le=20, description="The largest K to try")
    sticky: bool | None = Field(None, description="Whether strategies switch; by default cross-validated")
    habit: bool = Field(True, description="Mix in behaviour cloning with history, where it helps")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return for_each_tutor(datasets, settings, lambda demos: _learn(demos, settings, seed))


def _learn(demos: Demonstrations, settings: Settings, seed: int) -> Imitation:
    # With one cluster this is `edm`, which is also what a mixture must beat.
    fits = [edm.fit(choices, settings) for choices in gather_choices(demos, seed)]
    module: PolicyModule = ImitationModule.of(demos, fits)
    results: dict[str, Any] = {"clusters": 1, "prior": [1.0], "switching": 0.0, "gate": False}
    results |= {"search": [], "habit": {}}

    # A policy's random actions do not reveal a student's strategy, so its levels are not clustered.
    unclustered = [fit for fit in fits if demos.choosers[fit.choices.level] == POLICY]
    single_fits = [fit for fit in fits if demos.choosers[fit.choices.level] != POLICY]
    levels = [fit.choices for fit in single_fits]
    cluster_counts = _cluster_counts(demos, levels, settings)
    if not single_fits:
        summary = ["Strategies: 1 (a policy made every choice, so the log shows no student's strategy)"]
        return Imitation(module, mean_log_loss(fits), results, summary)

    predicted = single_predicted = held_out_likelihood(single_fits)[0].numpy()
    if cluster_counts:
        folds = demos.dataset.folds(FOLDS, seed)
        start, results["search"] = select_mixture(
            single_fits, folds, cluster_counts, settings.sticky, seed, allow_one=settings.clusters is None
        )
        if start.clusters > 1:
            mixture_fits, posterior, predicted = run_em(levels, start, settings)
            gate = fit_gate(demos.dataset, levels, posterior, folds)
            mixture = {"prior": posterior.prior[0].tolist(), "switching": float(posterior.switching[0])}
            module = MixtureModule.of(demos, unclustered + mixture_fits, gate=gate, **mixture)
            results |= mixture | {"clusters": start.clusters, "gate": gate is not None}
    gain = float(predicted.sum() - single_predicted.sum())
    if settings.habit:
        module, results["habit"], habit_gain = add_habit(module, demos, predicted, settings, seed)
        gain += habit_gain
    log_loss = mean_log_loss(fits) - gain / int(demos.imitated.sum())
    return Imitation(module, log_loss, results, describe(results))


def _cluster_counts(demos: Demonstrations, levels: list[Choices], settings: Settings) -> list[int]:
    """Return the values of K above one to try. A cluster needs two students, so that one can be held out."""
    most = max(len({student for choices in levels for student in choices.student.tolist()}) // 2, 1)
    if settings.clusters is None:
        return list(range(2, min(most, settings.max_clusters) + 1))
    if settings.clusters > most:
        raise InvalidInput(
            f"clusters={settings.clusters} needs {2 * settings.clusters} students with choices of their own "
            f"or the tutor's, and the demonstrations of {demos.dataset.tutor.name} have fewer"
        )
    return [settings.clusters] if settings.clusters > 1 else []


def describe(results: dict[str, Any]) -> list[str]:
    """Put one tutor's results into a few lines for people."""
    if results["clusters"] == 1:
        tried = "more did not predict held-out students better" if results["search"] else "no more were tried"
        lines = [f"Strategies: 1 ({tried})"]
    else:
        shares = ", ".join(f"{share:.0%}" for share in results["prior"])
        lasts = "lasts the whole episode"
        if results["switching"] > NEGLIGIBLE_SWITCHING:
            lasts = f"is redrawn about every {1 / results['switching']:,.0f} choices"
        lines = [
            f"Strategies: {results['clusters']}, with shares {shares}",
            f"A strategy {lasts}",
            f"A student's first state {'hints' if results['gate'] else 'does not hint'} at their strategy",
        ]
    return lines + [
        f"At {level} level, predictions give {share:.0%} of their weight to habit: a single policy that "
        "also sees how often the student chose each action before"
        for level, share in results["habit"].items()
    ]
