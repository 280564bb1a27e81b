"""One level's rows, each with a summary of its past: the terms in which credit is assigned."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.forecasts import forecast
from preceptor_training.algorithms.reinforcement.experience import Experience, some_rows
from preceptor_training.algorithms.reinforcement.returns import background
from preceptor_training.stats.pca import principal_axes

FEWEST_FACTORS, MOST_FACTORS = 6, 16
FACTOR_VARIANCE = 0.6  # a weaker component is taken for one feature's noise
MOST_FEATURES = 200  # beyond it, principal components stand in for the features


def standardised(values: Tensor) -> Tensor:
    return (values - values.mean(dim=0)) / (values.std(dim=0, correction=0) + 1e-6)


def varimax(loadings: Tensor) -> Tensor:
    """The rotation under which each factor is a cluster of features, so that few factors tend to matter."""
    rotation = torch.eye(loadings.shape[1])
    for _ in range(50):
        turned = loadings @ rotation
        left, _, right = torch.linalg.svd(loadings.T @ (turned**3 - turned * turned.square().mean(dim=0)))
        rotation = left @ right
    return rotation


@dataclass(frozen=True)
class History:
    """Every tensor has a row for each of the level's rows, forced or free."""

    experience: Experience
    level: int

    @cached_property
    def rows(self) -> Tensor:
        return (self.experience.level == self.level).nonzero()[:, 0]

    @cached_property
    def episode(self) -> Tensor:
        return self.experience.episode[self.rows]

    @cached_property
    def folds(self) -> Tensor:
        return torch.tensor(self.experience.folds)[self.episode]

    @cached_property
    def position(self) -> Tensor:
        return torch.arange(len(self.rows)) - torch.searchsorted(self.episode, self.episode)

    @cached_property
    def last(self) -> Tensor:
        return self.position.roll(-1) == 0

    @cached_property
    def turns(self) -> tuple[Tensor, ...]:
        """The rows at each position but the first."""
        return self.position.argsort(stable=True).split(self.position.bincount().tolist())[1:]

    @cached_property
    def length(self) -> float:
        return len(self.rows) / int(self.last.sum())

    @cached_property
    def time(self) -> Tensor:
        """From 0 to about 1. An episode's own length would give its future away."""
        return (self.position / self.length).clamp(max=2)[:, None]

    @cached_property
    def axes(self) -> tuple[Tensor, Tensor]:
        sample = self.experience.features[some_rows(self.rows)]
        axes, variances = principal_axes((sample - sample.mean(dim=0)).numpy())
        return torch.from_numpy(axes), torch.from_numpy(variances)

    @cached_property
    def features(self) -> Tensor:
        features = self.experience.features[self.rows]
        return features if features.shape[1] <= MOST_FEATURES else features @ self.axes[0][:, :MOST_FEATURES]

    @cached_property
    def factor_axes(self) -> Tensor:
        axes, variances = self.axes
        count = int((variances > FACTOR_VARIANCE).sum().clamp(FEWEST_FACTORS, MOST_FACTORS))
        axes, spread = axes[:, :count], variances[:count].sqrt()
        return axes / spread.clamp(min=0.3) @ varimax(axes * spread)

    @cached_property
    def factors(self) -> Tensor:
        factors = (self.experience.features @ self.factor_axes)[self.rows]
        return factors - factors.mean(dim=0)

    @cached_property
    def background(self) -> Tensor:
        return torch.tensor(background(self.experience.dataset), dtype=torch.float32)[self.episode]

    @cached_property
    def previous(self) -> Tensor:
        """The level's last action less the logging policy's mean, with zeros at an episode's start."""
        taken = torch.eye(self.experience.allowed.shape[1])[self.experience.action[self.rows]]
        taken = taken[:, taken.any(dim=0)]
        return (taken - taken.mean(dim=0)).roll(1, dims=0) * (self.position > 0)[:, None]

    def average(self, values: Tensor, rate: float = 0) -> Tensor:
        """The mean so far within an episode, in which the newest row has at least the weight `rate`."""
        mean = values.clone()
        for count, rows in enumerate(self.turns, 2):
            mean[rows] = torch.lerp(mean[rows - 1], values[rows], max(rate, 1 / count))
        return mean

    @cached_property
    def outset(self) -> Tensor:
        """The part of `evidence` that no action of the episode can have changed."""
        time, first = self.time - 0.5, self.features[torch.arange(len(self.rows)) - self.position]
        return torch.cat([3 * self.background, 3 * time, first, self.background * time], dim=1)

    @cached_property
    def evidence(self) -> Tensor:
        """What the rest of an episode is forecast from. Larger columns are shrunk less."""
        time, features = self.time - 0.5, self.features
        shown = [3 * self.average(self.previous, 0.3), features, self.average(features), features * time]
        return torch.cat([self.outset, *shown], dim=1)

    @cached_property
    def standing(self) -> Tensor:
        """How a student stands, as forecasts: of the test score now, if there are tests, and of the return.

        What suits a student mostly depends on these, and they are far easier to learn than advantages are.
        """
        episodes = self.experience.dataset.episodes
        pre, post, result = (
            torch.tensor(values, dtype=torch.float32)[self.episode]
            for values in (*episodes[["pretest", "posttest"]].to_numpy().T, self.experience.returns.standard)
        )
        score = torch.lerp(torch.where(pre.isnan(), post, pre), post, self.time[:, 0].clamp(max=1))
        inputs = torch.cat([self.features, 3 * self.time], dim=1)
        forecasts = [forecast(inputs, result, self.folds)]
        if not score.isnan().all():
            # The pretest is an input too, but says far more of the score than the others, so is shrunk less.
            pretest = self.background[:, :1]
            inputs = torch.cat([inputs, pretest, pretest * self.time], dim=1)
            forecasts.insert(0, forecast(inputs, score, self.folds))
        return standardised(torch.stack(forecasts, dim=1).mean(dim=2))
