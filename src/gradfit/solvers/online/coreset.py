"""A bounded number of weighted rows that represent all the rows of a stream.

Rows are thinned by systematic sampling with unequal probabilities, and each survivor's weight is
divided by its probability (Horvitz and Thompson 1952). The loss of any coefficients is then
unbiased, however far the fit drifts later. The weights are also calibrated (Deville and Särndal
1992) to keep the gradient at the present fit, so sampling costs little while the fit stays near.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fit
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.online.stream import Chunk, centred_coef

# The rows nearest to a fit hold its curvature, so the sampling gets denser towards the fit, down to
# this share of the weight.
NEAR_SHARE = 0.01
# The calibration equations get this ridge. Less meets them better, with larger changes of weight.
CALIBRATION_RIDGE = 1e-3
# One calibration multiplies or divides a weight by this much at most.
LARGEST_FACTOR = 3.0


def thinned(
    held: Chunk, rows: Rows, fits: Sequence[Fit], count: int, random: np.random.Generator
) -> Chunk:
    """Keep about `count` of the held rows. `rows` views them under the fits' mean weights."""
    centred, criteria = rows.materialise(), [fit.criterion for fit in fits]
    whitened = centred.X @ find_basis(rows).transform.T
    all_residuals = [centred.y - centred.X @ centred_coef(fit, rows) for fit in fits]
    importance = sum(map(_importance, criteria, all_residuals, held.weights.T, strict=True))
    leverages = np.einsum("ij,ij->i", whitened, whitened)
    chances = _inclusion_probabilities(importance * np.sqrt(1 + leverages), count)
    kept = _systematic_sample(chances, np.argsort(all_residuals[len(fits) // 2]), random)
    calibrated = []
    for criterion, residuals, weights in zip(criteria, all_residuals, held.weights.T, strict=True):
        scores = criterion.derivatives(residuals)[:, None] * whitened
        terms = np.column_stack([np.ones(rows.n), whitened, scores, criterion.values(residuals)])
        calibrated.append(_calibrated(weights[kept] / chances[kept], terms[kept], weights @ terms))
    return Chunk(held.X[kept], held.y[kept], np.column_stack(calibrated))


def _importance(criterion: LossFunction, residuals: Floats, weights: Floats) -> Floats:
    """Add up each row's shares of the weight, the gradient, the loss and the curvature."""
    order, nearer = np.argsort(np.abs(residuals)), np.empty(len(weights))
    nearer[order] = weights[order].cumsum() / weights.sum()
    near = 1 / (nearer + NEAR_SHARE)
    parts = np.ones(len(near)), criterion.derivatives(residuals), criterion.values(residuals)
    shares = np.abs([*parts, near]) * weights
    totals = shares.sum(axis=1, keepdims=True)
    return np.asarray((shares / np.where(totals > 0, totals, 1)).sum(axis=0))


def _inclusion_probabilities(sizes: Floats, count: int) -> Floats:
    """Return chances that add up to `count`, in proportion to `sizes` but never above 1."""
    ascending = np.sort(sizes)
    thresholds = ascending.cumsum()[::-1][:count] / np.arange(count, 0, -1)
    return np.minimum(sizes / thresholds.min(), 1.0)


def _systematic_sample(chances: Floats, order: Indices, random: np.random.Generator) -> Indices:
    """Return the ascending positions of a sample that is spread evenly along `order`."""
    start = random.random()
    passed = np.floor(start + np.append(0, chances[order].cumsum()))
    return np.sort(order[np.diff(passed) > 0])


def _calibrated(weights: Floats, terms: Floats, totals: Floats) -> Floats:
    """Make the least relative changes to the weights that give the terms these weighted totals."""
    units = np.abs(weights[:, None] * terms).max(axis=0)
    units[units == 0] = np.inf
    parts = weights[:, None] * terms / units
    products = parts.T @ parts
    root = inverse_root(products + np.diag(CALIBRATION_RIDGE * products.diagonal()))
    changes = parts @ (root @ (totals / units - parts.sum(axis=0)) @ root)
    return weights * np.clip(1 + changes, 1 / LARGEST_FACTOR, LARGEST_FACTOR)
