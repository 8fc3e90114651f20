"""A bounded number of weighted rows that represent all the rows of a stream.

Rows are thinned by systematic sampling with unequal probabilities, and each survivor's weight is
divided by its probability (Horvitz and Thompson 1952). The loss of any coefficients is then
unbiased, however far the fit drifts later. The weights are also calibrated (Deville and Särndal
1992) to keep the gradient at the present fit, so sampling costs little while the fit stays near.

A stream may go on from a model made by `fit`, whose rows are gone. Synthetic rows then represent
them, with the same means and covariances, and normal residuals with the same loss. They come in
pairs that mirror each other about the means, so that each fit is the optimum of its own rows.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows import Rows, centre_coef
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.basis import UNRESOLVED, find_basis
from gradfit.solvers.linalg.cholesky import inverse_root

# The rows nearest to a fit hold its curvature, so the sampling gets denser towards the fit, down to
# this share of the weight.
NEAR_SHARE = 0.01
# The calibration equations get this ridge. Less meets them better, with larger changes of weight.
CALIBRATION_RIDGE = 1e-3
# One calibration multiplies or divides a weight by this much at most.
LARGEST_FACTOR = 3.0
# Residuals crowd towards the fit by this power, with weights that make up for it. A higher one
# follows small changes of the fit more closely, and large ones less.
CROWDING = 2.5
# The residuals' shift, and the logarithm of their scale, are found to within this.
RESOLUTION = 1e-4


class StreamChunk(NamedTuple):
    X: Floats
    y: Floats
    weights: Floats  # Rows that a stream holds have a column of weights for each quantile.


def centred_coef(fit: Fit, rows: Rows) -> Floats:
    return centre_coef(rows, fit.full_coef(rows.has_intercept))


def thinned(
    held: StreamChunk, rows: Rows, fits: Sequence[Fit], count: int, random: np.random.Generator
) -> StreamChunk:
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
    return StreamChunk(held.X[kept], held.y[kept], np.column_stack(calibrated))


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


def synthetic_rows(
    fitted: Fitted,
    gram: Floats,
    weight: float,
    intercept: bool,
    count: int,
    random: np.random.Generator,
) -> StreamChunk:
    """Make about `count` rows, with a column of weights for each fit that adds up to `weight`."""
    products, ones = gram[:-1, :-1], int(intercept)
    means = products[0, ones:] * ones
    covariance = products[ones:, ones:] - np.outer(means, means)
    factor = inverse_root(covariance, fitted.redundant, UNRESOLVED) @ covariance
    pairs = max(count // (2 * len(fitted.fits)), 2 * len(products))
    parts = []
    for fit, column in zip(fitted.fits, np.eye(len(fitted.fits)), strict=True):
        normal, shares = _normal_grid(fit.criterion.quantile, pairs)
        roots = np.sqrt(shares)[:, None]
        draws = np.linalg.qr(roots * random.normal(size=(pairs, len(factor))))[0] / roots @ factor
        residuals, weights = _residuals_like(fit, normal, shares), np.outer(shares, column)
        for X in fitted.centres[ones:] + means + np.array([draws, -draws]):
            parts.append((X, fit.intercept + X @ fit.coef + residuals, weight / 2 * weights))
    return StreamChunk._make(map(np.concatenate, zip(*parts, strict=True)))


def _normal_grid(level: float, count: int) -> tuple[Floats, Floats]:
    """Return normal values that are densest at the quantile `level`, and their probabilities."""
    steps = np.linspace(-1, 1, count + 1)
    edges = level + np.where(steps < 0, -level, 1 - level) * np.abs(steps) ** CROWDING
    middles = (edges[:-1] + edges[1:]) / 2
    return np.array(list(map(NormalDist().inv_cdf, middles))), np.diff(edges)


def _residuals_like(fit: Fit, normal: Floats, shares: Floats) -> Floats:
    """Shift and scale the values to a mean derivative of zero, and to the fit's mean loss."""
    criterion = fit.criterion

    def balanced(scale: float) -> Floats:
        shift = _root(lambda at: shares @ criterion.derivatives(scale * (normal + at)), 10.0)
        return scale * (normal + shift)

    exponent = _root(lambda at: shares @ criterion.values(balanced(10**at)) - fit.loss, 100)
    return balanced(10**exponent)


def _root(rising: Callable[[float], Floats | float], reach: float) -> float:
    """Return where the function passes zero, or else the nearer end of ± `reach`."""
    cells = 2 ** math.ceil(math.log2(2 * reach / RESOLUTION))
    width = 2 * reach / cells
    below = bisect_left(range(1, cells), 0.0, key=lambda k: float(rising(k * width - reach)))
    return (below + 1) * width - reach
