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


def orthonormal_basis(X, intercept):
    """Columns with a mean square of 1."""
    design = with_ones(X, intercept)
    lengths = np.linalg.norm(design, axis=0)
    varies = lengths > 0
    if intercept:
        varies[1:] &= np.ptp(X, axis=0) > 0
    left, values, _ = np.linalg.svd(design[:, varies] / lengths[varies], full_matrices=False)
    return left[:, values > 1e-9 * values.max(initial=0)] * np.sqrt(len(X))


def linear_program_loss(X, y, quantile, weights=None, intercept=True):
    """The least summed pinball loss, by HiGHS on an orthonormal basis of the columns."""
    weights = np.ones(len(y)) if weights is None else weights
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    basis = orthonormal_basis(X, intercept)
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


def column_scales(X, weights, intercept=True):
    """Each column's weighted standard deviation, or without an intercept its root mean square."""
    centred = X - np.average(X, axis=0, weights=weights) * intercept
    return np.sqrt(np.average(centred**2, axis=0, weights=weights)) * (
        np.ptp(X if weights is None else X[weights > 0], axis=0) > 0 if intercept else 1
    )


def quantile_lasso(X, y, quantile, penalties, weights=None, intercept=True, positive=False):
    """The least mean pinball loss plus Σ penalties × |slope|, by HiGHS, at its own solution."""
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    X, y = (values - np.median(values, axis=0) * intercept for values in (X, y))
    lengths, scale = np.sqrt(shares @ X**2) + 1e-100, shares @ np.abs(y) or 1.0
    Z, (n, p) = X / lengths, X.shape
    limits = n * penalties / lengths
    result = linprog(
        -y / scale,
        A_ub=np.vstack([Z.T, -Z.T * (not positive)]),
        b_ub=np.tile(np.minimum(limits, 1e9), 2),
        A_eq=np.ones((1, n)) * intercept,
        b_eq=[0],
        bounds=np.outer(n * shares, [quantile - 1, quantile]),
    )
    assert result.status == 0, "HiGHS failed"
    parts = -result.ineqlin.marginals * scale
    coef = (parts[:p] - parts[p:] * (not positive)) / lengths
    residuals = y - X @ coef + result.eqlin.marginals[0] * scale * intercept
    return pinball_loss(residuals, quantile, shares) + penalties @ np.abs(coef)
