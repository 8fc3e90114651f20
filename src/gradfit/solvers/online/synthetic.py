"""Synthetic rows that let a stream go on from a model made by `fit`, whose own rows are gone.

They have its columns' means and covariances, and normal residuals with its loss. They come in pairs
that mirror each other about the means, so that each fit is the optimum of its own rows.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import UNRESOLVED, inverse_root
from gradfit.solvers.online.base import Chunk
from gradfit.solvers.solve import Fit, Fitted

# The power by which residuals crowd towards the fit, with weights that make up for it. A higher one
# follows small changes of the fit more closely, and large ones less.
CROWDING = 2.5


def as_if_normal(
    fitted: Fitted, weight: float, intercept: bool, count: int, random: np.random.Generator
) -> Chunk:
    """About `count` rows, with a column of weights for each fit that adds up to `weight`."""
    assert fitted.gram is not None
    products, ones = fitted.gram[:-1, :-1], int(intercept)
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
    X, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return X, y, weights


def _normal_grid(level: float, count: int) -> tuple[Floats, Floats]:
    """Values of a standard normal that are densest at its quantile `level`, and their shares."""
    steps = np.linspace(-1, 1, count + 1)
    edges = level + np.where(steps < 0, -level, 1 - level) * np.abs(steps) ** CROWDING
    middles = (edges[:-1] + edges[1:]) / 2
    return np.array(list(map(NormalDist().inv_cdf, middles))), np.diff(edges)


def _residuals_like(fit: Fit, normal: Floats, shares: Floats) -> Floats:
    """The values, shifted and scaled to a mean slope of zero and the fit's mean loss."""
    criterion = fit.criterion

    def balanced(scale: float) -> Floats:
        shift = _root(lambda at: shares @ criterion.slopes(scale * (normal + at)), 10.0)
        return scale * (normal + shift)

    exponent = _root(lambda at: shares @ criterion.values(balanced(10**at)) - fit.loss, 100)
    return balanced(10**exponent)


def _root(rising: Callable[[float], Floats | float], reach: float) -> float:
    """Where the function passes zero within ± `reach`, by bisection to four decimals."""
    low, high = -reach, reach
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high
