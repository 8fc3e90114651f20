"""A bounded number of weighted rows that stand in for all the rows of a stream.

Rows are thinned by systematic sampling with unequal probabilities, and each survivor's weight is
divided by its probability (Horvitz and Thompson 1952). The loss of any coefficients is then
unbiased, however far the fit drifts later. The weights are also calibrated (Deville and Särndal
1992) to keep the gradient at the present fit, so sampling costs little while the fit stays near.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.fitting import Fit, Fitted
from gradfit.rows import Rows
from gradfit.solvers.basis import UNRESOLVED, find_basis, inverse_root
from gradfit.streaming.base import Chunk, plane_of

# This share of the weight, nearest to a fit, holds its curvature and is sampled more densely.
NEAR_SHARE = 0.2
# The ridge on the calibration equations. Less meets them better, with larger changes of weight.
CALIBRATION_RIDGE = 1e-3
# The most that one calibration multiplies or divides a weight by.
LARGEST_FACTOR = 3.0


def thinned(
    held: Chunk, rows: Rows, fits: Sequence[Fit], count: int, random: np.random.Generator
) -> Chunk:
    """About `count` of the held rows, which have a column of weights for each fit.

    `rows` are the same rows, with the mean of those weights.
    """
    X, y, weights = held
    centred = rows.sample(rows.n, 0)
    whitened = centred.X @ find_basis(rows).lines.T
    residuals = [centred.y - centred.X @ plane_of(fit, rows) for fit in fits]
    sizes = sum(map(_importance, fits, residuals, weights.T, strict=True))
    sizes = sizes * np.sqrt(1 + np.einsum("ij,ij->i", whitened, whitened))
    chances = _inclusion_probabilities(sizes, count)
    kept = _systematic_sample(chances, np.argsort(residuals[len(fits) // 2]), random)
    calibrated = []
    for fit, own, weight in zip(fits, residuals, weights.T, strict=True):
        slopes, losses = fit.criterion.slopes(own), fit.criterion.values(own)
        terms = np.column_stack([np.ones(len(y)), whitened, slopes[:, None] * whitened, losses])
        calibrated.append(_calibrated(weight[kept] / chances[kept], terms[kept], weight @ terms))
    return X[kept], y[kept], np.column_stack(calibrated)


def _importance(fit: Fit, residuals: Floats, weights: Floats) -> Floats:
    """Each row's shares of the weight, the gradient, the loss and the curvature, added up."""
    sizes = np.abs(residuals)
    near = sizes <= np.quantile(sizes, NEAR_SHARE, weights=weights, method="inverted_cdf")
    parts = np.ones(len(sizes)), fit.criterion.slopes(residuals), fit.criterion.values(residuals)
    shares = np.abs([*parts, near]) * weights
    totals = shares.sum(axis=1, keepdims=True)
    return np.asarray((shares / np.where(totals > 0, totals, 1)).sum(axis=0))


def _inclusion_probabilities(sizes: Floats, count: int) -> Floats:
    """They add up to `count`, and are proportional to `sizes` except where that would pass 1."""
    ascending = np.sort(sizes)
    thresholds = ascending.cumsum()[::-1][:count] / np.arange(count, 0, -1)
    return np.minimum(sizes / thresholds.min(), 1.0)


def _systematic_sample(chances: Floats, order: Indices, random: np.random.Generator) -> Indices:
    """The ascending positions of a sample that is spread evenly along `order`."""
    start = random.random()
    passed = np.floor(start + np.append(0, chances[order].cumsum()))
    return np.sort(order[np.diff(passed) > 0])


def _calibrated(weights: Floats, terms: Floats, totals: Floats) -> Floats:
    """The weights after the least relative changes that give the terms these weighted totals."""
    units = np.abs(weights[:, None] * terms).max(axis=0)
    units[units == 0] = np.inf
    parts = weights[:, None] * terms / units
    products = parts.T @ parts
    root = inverse_root(products + np.diag(CALIBRATION_RIDGE * products.diagonal()))
    changes = parts @ (root @ (totals / units - parts.sum(axis=0)) @ root)
    return weights * np.clip(1 + changes, 1 / LARGEST_FACTOR, LARGEST_FACTOR)


def as_if_normal(
    fitted: Fitted, weight: float, intercept: bool, count: int, random: np.random.Generator
) -> Chunk:
    """Synthetic rows for a model from `fit`, whose own rows are gone.

    They have its columns' means and covariances, and normal residuals with its loss. They come in
    pairs that mirror each other about the means, so that each fit is the optimum of its own rows.
    """
    assert fitted.gram is not None
    products, ones = fitted.gram[:-1, :-1], int(intercept)
    means = products[0, ones:] * ones
    covariance = products[ones:, ones:] - np.outer(means, means)
    factor = inverse_root(covariance, fitted.redundant, UNRESOLVED) @ covariance
    pairs = max(count // (2 * len(fitted.fits)), 2 * len(products))
    draws = np.linalg.qr(random.normal(size=(pairs, len(factor))))[0] * np.sqrt(pairs) @ factor
    X = fitted.centres[ones:] + means + np.vstack([draws, -draws])
    normal = np.array([NormalDist().inv_cdf((k + 0.5) / pairs) for k in range(pairs)])
    y = [
        fit.intercept + X @ fit.coef + np.tile(_residuals_like(fit, normal), 2)
        for fit in fitted.fits
    ]
    weights = np.eye(len(y)).repeat(len(X), axis=0) * weight / len(X)
    return np.tile(X, (len(y), 1)), np.concatenate(y), weights


def _residuals_like(fit: Fit, normal: Floats) -> Floats:
    """The values, shifted and scaled to a mean slope of zero and the fit's mean loss."""
    criterion = fit.criterion

    def balanced(scale: float) -> Floats:
        shift = _root(lambda at: criterion.slopes(scale * (normal + at)).mean(), 10.0)
        return scale * (normal + shift)

    return balanced(
        10 ** _root(lambda at: criterion.values(balanced(10**at)).mean() - fit.loss, 100)
    )


def _root(rising: Callable[[float], float], reach: float) -> float:
    """Where the function passes zero within ± `reach`, by bisection to four decimals."""
    low, high = -reach, reach
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high
