"""What was known before each decision: the covariates of the baseline and of the advantage model."""

from functools import cached_property

import torch
from torch import Tensor

from preceptor.core.grouping import by_position, positions
from preceptor_training.algorithms.reinforcement.experience import Experience, subsample
from preceptor_training.algorithms.reinforcement.returns import pretreatment_covariates
from preceptor_training.stats.pca import principal_axes, varimax
from preceptor_training.stats.ridge import fold_average, out_of_fold

FEWEST_FACTORS, MOST_FACTORS = 6, 16
FACTOR_VARIANCE = 0.6  # a component with less variance is taken for one feature's noise
MOST_FEATURES = 200  # beyond this many, principal components replace the features


class Covariates:
    """The covariates of one level. Every tensor has a row for each of its decisions, forced or free.

    Ridge shrinks a larger column less, so columns that are known to matter are multiplied by 3.
    """

    def __init__(self, experience: Experience, level: int) -> None:
        self.experience, self.level = experience, level
        self.rows = (experience.level == level).nonzero()[:, 0]
        self.episode = experience.episode[self.rows]
        self.folds = experience.folds[self.episode.numpy()]
        self.pretreatment = torch.tensor(pretreatment_covariates(experience.dataset)).float()[self.episode]

        self.position = torch.from_numpy(positions(self.episode.numpy()))
        self.by_position = [torch.from_numpy(rows) for rows in by_position(self.episode.numpy())]
        self.last = self.position.roll(-1) == 0
        # Time is the position over the mean length, since an episode's own length would leak its future.
        self.time = (self.position / (len(self.rows) / int(self.last.sum()))).clamp(max=2)[:, None]

        taken = torch.eye(experience.allowed.shape[1])[experience.action[self.rows]]
        taken = taken[:, taken.any(dim=0)]
        self.previous_action = (taken - taken.mean(dim=0)).roll(1, dims=0) * (self.position > 0)[:, None]

        sample = experience.features[subsample(self.rows)]
        self.axes, variances = map(torch.from_numpy, principal_axes((sample - sample.mean(dim=0)).numpy()))
        count = int((variances > FACTOR_VARIANCE).sum().clamp(FEWEST_FACTORS, MOST_FACTORS))
        axes, std = self.axes[:, :count], variances[:count].sqrt()
        # Varimax ties each factor to a cluster of features, so that few factors tend to matter.
        rotation = torch.from_numpy(varimax((axes * std).numpy()))
        factors = (experience.features @ (axes / std.clamp(min=0.3) @ rotation))[self.rows]
        self.factors = factors - factors.mean(dim=0)

    @cached_property
    def features(self) -> Tensor:
        features = self.experience.features[self.rows]
        return features if features.shape[1] <= MOST_FEATURES else features @ self.axes[:, :MOST_FEATURES]

    def moving_average(self, values: Tensor, rate: float = 0) -> Tensor:
        """Return the running mean within each episode, in which the newest row weighs at least `rate`."""
        mean = values.clone()
        for count, rows in enumerate(self.by_position[1:], 2):
            mean[rows] = torch.lerp(mean[rows - 1], values[rows], max(rate, 1 / count))
        return mean

    def initial(self) -> Tensor:
        """Return the covariates that no action of the episode can have changed."""
        time, first = self.time - 0.5, self.features[torch.arange(len(self.rows)) - self.position]
        return torch.cat([3 * self.pretreatment, 3 * time, first, self.pretreatment * time], dim=1)

    def history(self) -> Tensor:
        """Return the initial covariates, with the recent actions and the features so far."""
        features, actions = self.features, 3 * self.moving_average(self.previous_action, 0.3)
        so_far = [actions, features, self.moving_average(features), features * (self.time - 0.5)]
        return torch.cat([self.initial(), *so_far], dim=1)

    def cross_fit(self, inputs: Tensor, target: Tensor) -> Tensor:
        """Return each row's ridge prediction of `target`, from a model that never saw its student."""
        return torch.from_numpy(out_of_fold(inputs.numpy(), target.numpy(), self.folds)).float()

    @cached_property
    def prognostic_scores(self) -> Tensor:
        """Standardised predictions of the present test score, if there are tests, and then of the return.

        The best action mostly depends on these, and they are far easier to learn than advantages are. The
        present test score is interpolated between the pretest and the posttest.
        """
        tests = self.experience.dataset.episodes[["pretest", "posttest"]].to_numpy()
        pre, post = torch.tensor(tests).float()[self.episode].T
        returns = torch.tensor(self.experience.returns.values).float()[self.episode]
        score = torch.lerp(torch.where(pre.isnan(), post, pre), post, self.time[:, 0].clamp(max=1))
        inputs, pretest = torch.cat([self.features, 3 * self.time], dim=1), self.pretreatment[:, :1]
        regressions = [(inputs, returns)]
        if not score.isnan().all():
            regressions.insert(0, (torch.cat([inputs, pretest, pretest * self.time], dim=1), score))
        fits = [torch.from_numpy(fold_average(x.numpy(), y.numpy(), self.folds)) for x, y in regressions]
        scores = torch.stack(fits, dim=1)
        return (scores - scores.mean(dim=0)) / (scores.std(dim=0, correction=0) + 1e-6)
