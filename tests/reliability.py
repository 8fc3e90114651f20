"""Seeded random fits of every kind, each held against an independent optimum.

`python -m tests.reliability` runs 10,000 of them, and `test_reliability.py` a slice.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import gradfit
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.rows.checks import relative_weights
from gradfit.solvers.solve import solve, solve_small
from tests.oracles import column_scales, linear_program_loss, orthonormal_basis, quantile_lasso
from tests.partitions import in_blocks
from tests.problems import random_problem

KINDS = (
    ["quantile"] * 8
    + ["squared"] * 4
    + ["quantile lasso", "elastic net"] * 3
    + ["huber", "uniform"]
)
STORAGE = ["dense"] * 3 + ["float32", "CSR", "CSC", "blocks"]
# How far a converged fit may be above the oracle. A smooth descent's gap is an estimate.
EXACT, SMOOTH = 2e-9, 1e-7


class Outcome(NamedTuple):
    seed: int
    kind: str
    storage: str
    shape: tuple[int, int]
    gap: float
    converged: bool
    excess: float  # Over the oracle's objective, relatively, and beyond what rounding explains.

    @property
    def is_wrong(self):
        return self.converged and self.excess > (
            SMOOTH if self.kind in ("huber", "uniform") else EXACT
        )


def _loss(kind, residuals, quantile, width):
    """Values and slopes."""
    if kind in ("squared", "elastic net"):
        return residuals**2, 2 * residuals
    if kind == "huber":
        slopes = np.clip(residuals, -width, width)
        return slopes * (residuals - slopes / 2), slopes
    values = np.maximum(quantile * residuals, (quantile - 1) * residuals)
    if kind == "uniform":
        inside = np.maximum(width - abs(residuals), 0)
        return values + inside**2 / (4 * width), quantile - 0.5 + np.clip(
            residuals / width, -1, 1
        ) / 2
    return values, quantile - (residuals < 0)


def _least_squares(X, y, shares, intercept):
    """By projections on an orthonormal basis, repeated in extended precision."""
    basis, _ = np.linalg.qr(orthonormal_basis(X, intercept) * np.sqrt(shares)[:, None])
    residuals = (y.astype(np.longdouble) - np.median(y) * intercept) * np.sqrt(shares)
    for _ in range(3):
        residuals -= basis @ (residuals @ basis)
    return float(residuals @ residuals)


def _descended(kind, X, residuals, shares, intercept, quantile, width):
    """The loss after SciPy's L-BFGS has gone on from the fit."""
    basis, residuals = orthonormal_basis(X, intercept), residuals.astype(float)
    first = shares @ _loss(kind, residuals, quantile, width)[0] or 1.0

    def objective(step):
        values, slopes = _loss(kind, residuals - width * basis @ step, quantile, width)
        return shares @ values / first, -width * (shares * slopes) @ basis / first

    if not basis.size:
        return first
    start, options = np.zeros(basis.shape[1]), {"ftol": 0, "gtol": 0, "maxiter": 200}
    return first * minimize(objective, start, jac=True, method="L-BFGS-B", options=options).fun


def _by_coordinates(X, residuals, shares, intercept, coef, absolute, squared):
    """The elastic net's objective after coordinate descent has gone on from the fit."""
    X, residuals, coef = X - intercept * shares @ X, residuals.astype(float), coef.copy()
    residuals -= intercept * shares @ residuals
    squares = shares @ X**2
    for j in list(np.flatnonzero((np.ptp(X, axis=0) > 0) | (not intercept) * (squares > 0))) * 30:
        pull = (shares * residuals) @ X[:, j] + squares[j] * coef[j]
        new = np.sign(pull) * max(abs(pull) - absolute[j], 0) / (squares[j] + squared[j])
        residuals, coef[j] = residuals - (new - coef[j]) * X[:, j], new
    return shares @ residuals**2 + 2 * absolute @ abs(coef) + squared @ coef**2


def outcome(seed):
    X, y, weights, quantile, intercept = random_problem(seed)
    random, intercept = np.random.default_rng([seed, 1]), bool(intercept)
    kind, storage = str(random.choice(KINDS)), str(random.choice(STORAGE[: 6 + intercept]))
    given = X.astype(np.float32) if storage == "float32" else X
    X = given.astype(float)
    given = {"CSR": sparse.csr_array, "CSC": sparse.csc_array}.get(storage, np.asarray)(given)
    options = {"fit_intercept": intercept, "n_jobs": 1}
    if kind in ("quantile", "quantile lasso", "uniform"):
        options |= {"quantile": quantile, "smoothing": "uniform" if kind == "uniform" else None}
    options["loss"] = "huber" if kind == "huber" else "squared"
    alpha, ratio = 0.0, random.choice([0, 0.5, 1]) if kind == "elastic net" else 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gradfit.ConvergenceWarning)
        if kind in ("quantile lasso", "elastic net"):
            first = gradfit.path(given, y, weights, alphas=1, l1_ratio=ratio, **options).alphas[0]
            alpha = first * 10 ** random.uniform(-4, 0)
        if storage == "blocks":
            rows = in_blocks(X, y, weights)
        else:
            rows = rows_for(given, y, weights, intercept=intercept, n_jobs=1)
        asked = Spec.of(alpha=alpha, l1_ratio=ratio, **options)
        # An estimator tries this first, and `gradfit.fit` does not.
        quick = storage in ("dense", "float32") and seed % 2
        fitted = (
            solve_small(given, y, relative_weights(weights, "weights"), asked) if quick else None
        )
        (fit,) = (fitted or solve(rows, asked, shortest=True)).fits

    scales, own = (
        column_scales(X, weights, intercept),
        np.ones(len(y)) if weights is None else weights,
    )
    X, y, shares = X[own > 0], y[own > 0], own[own > 0] / own.sum()
    absolute, squared = alpha * ratio * scales, alpha * (1 - ratio) * scales**2
    residuals = y - X.astype(np.longdouble) @ fit.coef - fit.intercept
    width = fit.criterion.width
    values, slopes = _loss(kind, residuals, quantile, width)
    found = shares @ values + (1 + (kind == "elastic net")) * absolute @ abs(fit.coef)
    found = float(found + squared @ fit.coef**2)
    match kind:
        case "quantile":
            best = linear_program_loss(X, y, quantile, shares, intercept)
        case "quantile lasso":
            best = quantile_lasso(X, y, quantile, absolute, shares, intercept)
        case "squared":
            best = _least_squares(X, y, shares, intercept)
        case "elastic net":
            best = _by_coordinates(X, residuals, shares, intercept, fit.coef, absolute, squared)
        case _:
            best = _descended(kind, X, residuals, shares, intercept, quantile, width)
    # Doubles can hold a plane, and the oracle its residuals, only so well.
    blur = (
        (4 + X.shape[1])
        * np.finfo(float).eps
        * (abs(X) @ abs(fit.coef) + abs(fit.intercept) + abs(y))
    )
    steepest = np.maximum(abs(slopes), "quantile" in options)
    rounding = float(shares @ (blur * (steepest + blur * ("quantile" not in options))))
    scale = max(best, 1e-6 * shares @ _loss(kind, y, quantile, width)[0], 1e-80)
    return Outcome(
        seed, kind, storage, X.shape, fit.gap, fit.converged, (found - best - rounding) / scale
    )


def main(start=0, stop=10_000):
    wrong = uncertified = 0
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=[1]) as pool:
        for one in pool.map(outcome, range(start, stop), chunksize=25):
            wrong, uncertified = wrong + one.is_wrong, uncertified + (not one.converged)
            if one.is_wrong or not one.converged:
                print(one, flush=True)
    print(f"Of {stop - start:,} fits, {wrong} are wrong and {uncertified} are not certified.")
    return bool(wrong or uncertified >= max((stop - start) / 1000, 1))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
