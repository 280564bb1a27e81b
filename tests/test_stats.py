import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from preceptor.core.grouping import by_position, positions
from preceptor_training.stats.cross_fitting import cross_fit, student_folds
from preceptor_training.stats.pca import principal_axes, varimax
from preceptor_training.stats.ridge import CrossFittedRidge, out_of_fold, ridge

pytestmark = pytest.mark.parametrize("seed", range(3))


def sample(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(200, 6))
    targets = 3 + inputs @ rng.normal(size=(6, 2)) + rng.normal(size=(200, 2))
    return inputs, targets, student_folds(rng.integers(40, size=200), seed), rng.random(200)


def test_ridge_agrees_with_scikit_learn(seed):
    inputs, targets, folds, weights = sample(seed)
    expected = Ridge(7, fit_intercept=False).fit(inputs, targets).coef_.T
    np.testing.assert_allclose(ridge(inputs, targets, 7), expected)

    model = CrossFittedRidge(np.c_[np.ones(200), inputs], folds, weights, np.arange(7) > 0, penalty=7)
    split, params = PredefinedSplit(folds), {"sample_weight": weights}
    expected = cross_val_predict(Ridge(7), inputs, targets, cv=split, params=params)
    np.testing.assert_allclose(model.predict(targets), expected, atol=1e-5)


def test_tuning_shrinks_noise_and_keeps_signal(seed):
    inputs, targets, folds, noise = sample(seed)
    target = np.where(noise < 0.2, np.nan, targets[:, 0])
    assert np.corrcoef(out_of_fold(inputs, target, folds), targets[:, 0])[0, 1] > 0.6
    assert out_of_fold(inputs, noise, folds).std() < noise.std() / 4


def test_no_row_is_predicted_from_its_own_fold(seed):
    folds = sample(seed)[2]
    seen = cross_fit(lambda fitting, held: np.c_[folds[held], np.isin(folds[held], folds[fitting])], folds)
    np.testing.assert_array_equal(seen, np.c_[folds, np.zeros(200)])


def test_folds_keep_students_whole_and_strata_even(seed):
    student, strata = np.arange(200) % 50, np.arange(50) < 10
    folds = student_folds(student, seed, strata=strata)
    assert pd.Series(folds).groupby(student).nunique().eq(1).all()
    assert np.bincount(folds[:10]).tolist() == [2] * 5


def test_principal_axes_agree_with_scikit_learn(seed):
    inputs = sample(seed)[0] * np.arange(1, 7)
    axes, variances = principal_axes(inputs - inputs.mean(axis=0))
    expected = PCA().fit(inputs)
    np.testing.assert_allclose(np.abs(axes.T), np.abs(expected.components_), atol=1e-8)
    np.testing.assert_allclose(variances, expected.explained_variance_ * 199 / 200)


def test_varimax_undoes_a_rotation_of_simple_loadings(seed):
    simple = np.repeat(np.diag([2.0, 1.0]), 4, axis=0)
    turned = simple @ np.linalg.qr(np.random.default_rng(seed).normal(size=(2, 2)))[0]
    np.testing.assert_allclose(np.abs(turned @ varimax(turned)), simple, atol=1e-3)


def test_positions_count_within_interleaved_groups(seed):
    group = np.random.default_rng(seed).integers(9, size=60)
    expected = pd.Series(group).groupby(group).cumcount().to_numpy()
    np.testing.assert_array_equal(positions(group), expected)
    assert [set(expected[rows]) for rows in by_position(group)] == [{n} for n in range(expected.max() + 1)]
