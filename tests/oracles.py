"""Independent answers to hold gradfit against."""

import mpmath
import numpy as np
from scipy.optimize import linprog


def pinball_loss(residuals, quantile, weights=None):
    """The summed loss."""
    losses = np.maximum(quantile * residuals, (quantile - 1) * residuals)
    return float(losses.sum() if weights is None else weights @ losses)


def with_ones(X, intercept=True):
    X = np.asarray(X, float)
    return np.column_stack([np.ones(len(X)), X - X.mean(axis=0)]) if intercept else X


def linear_program_loss(X, y, quantile, weights=None, intercept=True):
    """The least summed pinball loss, by HiGHS on an orthonormal basis of the columns."""
    weights = np.ones(len(y)) if weights is None else weights
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    design = with_ones(X, intercept)
    lengths = np.linalg.norm(design, axis=0)
    varies = lengths > 0
    if intercept:
        varies[1:] &= np.ptp(X, axis=0) > 0
    left, values, _ = np.linalg.svd(design[:, varies] / lengths[varies], full_matrices=False)
    basis = left[:, values > 1e-9 * values.max(initial=0)] * np.sqrt(len(y))
    residuals = y - np.median(y) * intercept
    if not basis.size:
        return pinball_loss(residuals, quantile, weights)
    bounds = np.outer(weights / weights.mean(), [quantile - 1, quantile])
    best = np.inf
    for _ in range(2):  # The second solve, on residuals, removes HiGHS's tolerance.
        scale = np.abs(residuals).mean() or 1.0
        result = linprog(
            -residuals / scale,
            A_eq=basis.T,
            b_eq=np.zeros(basis.shape[1]),
            bounds=bounds,
            method="highs-ipm",
        )
        if result.status == 0:
            residuals = residuals + basis @ result.eqlin.marginals * scale
            best = min(best, pinball_loss(residuals, quantile, weights))
    assert np.isfinite(best), "HiGHS failed"
    return best


def precise_least_squares(design, y):
    """The exact solution for these doubles, by 80-digit arithmetic."""
    with mpmath.workdps(80):
        A, b = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        return np.array([float(value) for value in mpmath.lu_solve(A.T * A, A.T * b)])
