"""Principal component analysis, and the varimax rotation of its loadings."""

import numpy as np


def principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit principal axes as columns, and the variance along each, largest first.

    The caller centres the columns, since some centre them within groups. The results have the input's type.
    """
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    return axes[:, ::-1].astype(centred.dtype, order="C"), variances[::-1].clip(0).astype(centred.dtype)


def varimax(loadings: np.ndarray) -> np.ndarray:
    """Return the rotation that ties each factor to its own group of features, strongest factor first."""
    from statsmodels.multivariate.factor_rotation import rotate_factors  # it takes a second to import

    with np.errstate(divide="ignore"):  # it takes the logarithm of a gradient that may be zero
        rotated, rotation = rotate_factors(loadings.astype(np.float64), "varimax")
    return rotation[:, np.argsort(-(rotated**2).sum(axis=0))].astype(loadings.dtype)
