"""A bounded number of weighted rows that stand in for all the rows of a stream.

Rows are thinned by systematic sampling with unequal probabilities, and each survivor's weight is
divided by its probability (Horvitz and Thompson 1952). The loss of any coefficients is then
unbiased, however far the fit drifts later. The weights are also calibrated (Deville and Särndal
1992) to keep the gradient at the present fit, so sampling costs little while the fit stays near.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import find_basis, inverse_root
from gradfit.solvers.online.base import Chunk, plane_of
from gradfit.solvers.solve import Fit

# The rows nearest to a fit hold its curvature, so the sampling gets denser towards the fit, down to
# this share of the weight.
NEAR_SHARE = 0.01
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
    order, nearer = np.argsort(np.abs(residuals)), np.empty(len(weights))
    nearer[order] = weights[order].cumsum() / weights.sum()
    near = 1 / (nearer + NEAR_SHARE)
    parts = np.ones(len(near)), fit.criterion.slopes(residuals), fit.criterion.values(residuals)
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
