"""Fits each tutor's advantages by Bayesian ridge, with a transfer prior from the other tutors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from preceptor.core.columns import LEVELS, STEP
from preceptor_training.algorithms.mtl_bim.redistribution import basis_functions, residuals
from preceptor_training.algorithms.mtl_bim.redistribution.basis_functions import AdvantageBasis
from preceptor_training.algorithms.mtl_bim.redistribution.covariates import Covariates
from preceptor_training.algorithms.mtl_bim.redistribution.residuals import OutcomeResiduals
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.reinforcement.advantages import centre, temperature
from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.stats import bayesian_ridge
from preceptor_training.stats.bayesian_ridge import GroupPrior, RidgePosterior, model_average
from preceptor_training.stats.ridge import ridge

ENSEMBLE = 16  # the posterior draws from which standard deviations are computed
TRANSFER = 0.5  # the prior mean of a tutor's advantages is this share of the other tutors'
# For each action by name, its advantage over a whole episode, as weights of the transferable basis functions.
TransferPrior = dict[str, Tensor]


class RewardTargets(NamedTuple):
    """What the reward model is to fit, for every row of an experience, in standard deviations of return."""

    reward: Tensor  # [rows, actions]
    std: Tensor  # the reward's posterior standard deviation
    known: Tensor  # which of those entries are targets
    reference: Tensor  # the reference policy
    temperature: Tensor  # one for each level


class AdvantageRegression:
    """Estimates the effect of one level's actions on one outcome, as the sum of two regressions.

    The outcome's residual is split into `progress`, a generalised advantage estimate with little noise, and
    the `remainder`. Each is regressed on the basis functions.
    """

    def __init__(self, basis: AdvantageBasis, outcome: OutcomeResiduals, rng: np.random.Generator) -> None:
        self.basis, self.rng, self.noise_scale = basis, rng, outcome.noise_scale[basis.rows, None]
        parts = torch.stack([outcome.progress, outcome.remainder], dim=1)[basis.rows]
        known = parts[:, 1].isfinite()
        parts -= parts[known].mean(dim=0).nan_to_num()
        self.gram, moments = basis.normal_equations(parts)
        progress_moment, self.remainder_moment = moments.T
        progress_noise, self.remainder_noise = parts[known].square().mean(dim=0).nan_to_num().tolist()
        self.prior = basis.prior._replace(scale=basis.prior.scale * outcome.outcome_std)
        noise = float(parts.sum(dim=1).square().nanmean().nan_to_num()) + 1e-4
        gram, moment = self.gram / noise, moments.sum(axis=1) / noise
        self.total_evidence = bayesian_ridge.log_bayes_factor(gram, moment, self.prior)

        zeros = np.zeros(len(self.gram))
        self.progress = RidgePosterior(zeros, zeros[None])
        if progress_noise > 1e-8:
            scale = basis.prior.scale * min(outcome.outcome_std, 4 * progress_noise**0.5)
            gram, moment = self.gram / progress_noise, progress_moment / progress_noise
            self.progress = model_average(gram, moment, basis.prior._replace(scale=scale), rng)
        self.fit_remainder(transferred=zeros)

    def fit_remainder(self, transferred: np.ndarray) -> None:
        """Regress the remainder on the basis, plus a coefficient each for the progress and transferred fits.

        The prior mean is TRANSFER * `transferred`. `posterior` becomes this fit plus the progress fit.
        """
        extra, prior_mean = np.column_stack([self.progress.mean, transferred]), TRANSFER * transferred
        cross = self.gram @ extra
        gram = np.block([[self.gram, cross], [cross.T, extra.T @ cross]])
        moment = self.remainder_moment - self.gram @ prior_mean
        moment, noise = np.append(moment, moment @ extra), self.remainder_noise + 1e-4
        extra_prior = GroupPrior(np.array([1, 0.7]), np.array(["progress", "transferred"]), np.zeros(2, bool))
        prior = GroupPrior(*(np.append(own, more) for own, more in zip(self.prior, extra_prior, strict=True)))
        # Where the whole residual shows an effect, the remainder must be free to correct the progress fit.
        remainder = model_average(gram / noise, moment / noise, prior, self.rng, floor=self.total_evidence)
        mean, draws = (fit[..., :-2] + fit[..., -2:] @ extra.T + prior_mean for fit in remainder)
        self.posterior = RidgePosterior(self.progress.mean + mean, self.progress.draws + draws)

    def advantages(self, member: int | None = None) -> Tensor:
        """Return the advantages [rows, actions] under the posterior mean, or under one ensemble member."""
        mean, draws = self.posterior
        weights = mean if member is None else draws[member * len(draws) // ENSEMBLE]
        return self.noise_scale * self.basis.advantages(weights)


class AdvantageModel:
    """One tutor's regressions. Each level has one for the return, and one for drop-out if there was any."""

    def __init__(self, experience: Experience, settings: Settings, rng: np.random.Generator) -> None:
        self.experience, top = experience, Covariates(experience, experience.top_level)
        returns = residuals.return_residuals(top, settings.progress)
        penalised = settings.dropout_penalty and experience.returns.dropped_out.any()
        dropout = residuals.dropout_residuals(top, settings.dropout_penalty) if penalised else None
        self.regressions: dict[int, list[AdvantageRegression]] = {}
        self.transfer_inputs: dict[int, Tensor] = {}
        for level in experience.free_rows:
            covariates = top if level == top.level else Covariates(experience, level)
            parent = residuals.parents(top)[covariates.rows]
            scores, time = top.prognostic_scores[parent], top.time[parent]
            small = AdvantageBasis(covariates, basis_functions.small_groups(covariates, scores, time))
            basis = AdvantageBasis(top, basis_functions.all_groups(top)) if covariates is top else small
            self.regressions[level] = [AdvantageRegression(basis, returns, rng)]
            if dropout:
                self.regressions[level].append(AdvantageRegression(small, dropout, rng))
            inputs = torch.cat(list(basis_functions.transferable_groups(scores, time).values()), dim=1)
            self.transfer_inputs[level] = inputs[experience.free[covariates.rows]]

    def transfer_prior(self) -> TransferPrior:
        """Project the top level's advantages on to the transferable basis functions."""
        level, names = self.experience.top_level, self.experience.tutor.action_names
        fit = self.regressions[level][0]
        advantages = fit.basis.advantages(fit.posterior.mean) / self.experience.decision_weight(level)
        weights = _project(self.transfer_inputs[level], advantages)
        return {name: weights[:, n] for n, name in enumerate(names) if fit.basis.contrasts[n].any()}

    def transfer_from(self, priors: Sequence[TransferPrior], level: int) -> None:
        """Refit a level with the mean of those priors that share at least two action names with it."""
        fit, inputs = self.regressions[level][0], self.transfer_inputs[level]
        basis, names = fit.basis, self.experience.tutor.action_names
        advantages, sources = torch.zeros(len(inputs), len(names)), 0
        for prior in priors:
            shared = [n for n, name in enumerate(names) if name in prior and basis.contrasts[n].any()]
            if len(shared) > 1:
                values = inputs @ torch.stack([prior[names[n]] for n in shared], dim=1)
                advantages[:, shared] += values - values.mean(dim=1, keepdim=True)
                sources += 1
        if sources:
            advantages *= self.experience.decision_weight(level) / sources
            weights = _project(basis.columns * basis.transferable, advantages @ basis.contrasts)
            fit.fit_remainder(weights.T.flatten().double().numpy())

    def transfer_to_steps(self) -> None:
        """Use each problem action that permits only one step action as the prior for that step action."""
        if len(self.regressions) > 1:
            steps, prior = self.experience.tutor.actions, self.transfer_prior()
            # The weights are doubled, since `decision_weight` counts a problem's steps as half of it.
            self.transfer_from([{steps[a][0]: 2 * prior[a] for a in prior if len(steps[a]) == 1}], STEP)

    def reward_targets(self, settings: Settings) -> RewardTargets:
        """Return the advantages over the logging policy as rewards, with each level's temperature."""
        experience, temperatures = self.experience, torch.ones(len(LEVELS))
        reward, variance = torch.zeros(2, *experience.allowed.shape)
        for level, rows in experience.free_rows.items():
            reward[rows] = mean = self._advantages(level)
            draws, thinned = [], slice(None, None, max(len(rows) // 5000, 1))
            for member in range(ENSEMBLE):
                draw = self._advantages(level, member)
                variance[rows] += (draw - mean).square() / ENSEMBLE
                draws.append(draw[thinned].clone())
            sample = mean[thinned], torch.stack(draws), experience.allowed[rows[thinned]]
            temperatures[level] = temperature(*sample, experience, settings)
        known = experience.allowed & experience.free[:, None]
        reference = experience.reference_policy(settings.exploration)
        return RewardTargets(reward, variance.sqrt(), known, reference, temperatures)

    def _advantages(self, level: int, member: int | None = None) -> Tensor:
        total = torch.stack([fit.advantages(member) for fit in self.regressions[level]]).sum(dim=0)
        return centre(total, self.experience.propensities[self.experience.free_rows[level]])


def _project(inputs: Tensor, targets: Tensor) -> Tensor:
    return torch.from_numpy(ridge(inputs.numpy(), targets.numpy(), 1e-3 * len(inputs))).float()


def redistributed_rewards(
    experiences: Sequence[Experience], settings: Settings, seed: int
) -> list[RewardTargets]:
    """Fit each tutor alone, refit it with the others' transfer priors, and return its advantages."""
    rng = np.random.default_rng(seed)
    models = [AdvantageModel(experience, settings, rng) for experience in experiences]
    priors = [model.transfer_prior() for model in models]
    for number, model in enumerate(models):
        model.transfer_from(priors[:number] + priors[number + 1 :], model.experience.top_level)
        model.transfer_to_steps()
    return [model.reward_targets(settings) for model in models]


def terminal_rewards(experience: Experience, settings: Settings) -> RewardTargets:
    """Return the paper's reward: the return on an episode's last decision, and zero before it."""
    returns = np.where(experience.returns.dropped_out, -settings.dropout_penalty, experience.returns.values)
    reward = (experience.successor < 0) * torch.tensor(returns, dtype=torch.float32)[experience.episode]
    taken = torch.eye(experience.allowed.shape[1], dtype=torch.bool)[experience.action]
    kl_weight = settings.kl_penalty * experience.decision_weight(experience.top_level)
    temperatures = torch.full((len(LEVELS),), kl_weight + 1e-3)
    known, reference = taken & reward.isfinite()[:, None], experience.reference_policy(settings.exploration)
    return RewardTargets(taken * reward.nan_to_num()[:, None], 0 * taken, known, reference, temperatures)
