"""Synthetic rows that let a stream go on from a model made by `fit`, whose own rows are gone.

They have its columns' means and covariances, and normal residuals with its loss. They come in pairs
that mirror each other about the means, so that each fit is the optimum of its own rows.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.basis import UNRESOLVED
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.online.stream import Chunk

# Residuals crowd towards the fit by this power, with weights that make up for it. A higher one
# follows small changes of the fit more closely, and large ones less.
CROWDING = 2.5
# The residuals' shift, and the logarithm of their scale, are found to within this.
RESOLUTION = 1e-4


def synthetic_rows(
    fitted: Fitted,
    gram: Floats,
    weight: float,
    intercept: bool,
    count: int,
    random: np.random.Generator,
) -> Chunk:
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
    return Chunk._make(map(np.concatenate, zip(*parts, strict=True)))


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
