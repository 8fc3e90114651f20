"""The interior-point method for a program that has few more rows than columns.

Balanced duals lie in the null space of X', which has a basis N of only n − p columns. Newton's step
changes the fit by X(X'ΘX)⁻¹X'Θv for some v, and that equals v − Θ⁻¹N(N'Θ⁻¹N)⁻¹N'v. So each step
takes a system of order n − p, and the coefficients are found from the residuals at the end.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.products import transform_rows
from gradfit.solvers.linalg.cholesky import cholesky, inverse_root
from gradfit.solvers.quantile.interior_point import FINAL_BARRIER, MAX_STEPS
from gradfit.solvers.quantile.kernels import interior_point as kernels
from gradfit.solvers.quantile.program import PrimalDual, Program
from gradfit.solvers.quantile.uniqueness import INSIDE, SPANNED, null_direction, slacks

# The method pays while the rows exceed the columns by under this share of them.
MAX_SURPLUS = 0.6


def by_null_space(program: Program, start: Floats) -> PrimalDual | None:
    """Solve a plain program on orthonormal columns, or return None if it has too many rows."""
    rows, quantile = program.rows, program.quantile
    if not 0 < len(rows) - len(start) < MAX_SURPLUS * len(start):
        return None
    X, shares = rows.X, rows.weights / rows.weights.sum()
    null = _null_basis(X, shares, program.n_jobs)
    residuals, duals = _follow_path(
        null * np.sqrt(shares), rows.y - X @ start, rows.weights, quantile
    )
    coef = start
    for _ in range(2):  # The second round makes up for columns that are not quite orthonormal.
        coef = coef + (shares * (rows.y - residuals - X @ coef)) @ X
    # Other optima move only rows whose duals are on a bound, in a way that N does not see.
    loose = np.flatnonzero(slacks(duals, quantile) <= INSIDE)
    moves = null_direction(null[:, loose].T @ null[:, loose], SPANNED)
    return PrimalDual(coef, duals, flat=moves * np.sqrt(shares[loose]) @ X[loose])


def _null_basis(X: Floats, shares: Floats, n_jobs: int | None) -> Floats:
    """Return orthonormal rows that are orthogonal to the columns, times the roots of the shares."""
    (n, width), roots = X.shape, np.sqrt(shares)

    def projected(null: Floats) -> Floats:
        coefs = transform_rows(X.T, null * roots, n_jobs)
        return null - transform_rows(X, coefs.T, n_jobs).T * roots

    null = projected(np.random.default_rng(0).uniform(-1, 1, (n - width, n)))
    return projected(inverse_root(null @ null.T) @ null)


def _follow_path(
    null: Floats, first: Floats, weights: Floats, quantile: float
) -> tuple[Floats, Floats]:
    """Return the last residuals and duals, from these `first` residuals and duals of zero."""
    n, scale = len(first), np.average(np.abs(first), weights=weights) or 1.0
    smaller = min(quantile, 1 - quantile)
    table, none = np.column_stack([first, weights]), np.empty(0)
    whole = kernels.start(table, none, quantile, scale, none)[1]
    state, mu = whole[:, :n], kernels.FIRST_BARRIER * scale * smaller
    state[kernels.UPPER_SLACK], state[kernels.LOWER_SLACK] = quantile, 1 - quantile
    state[kernels.ABOVE] = np.maximum(first, 0) + mu / smaller
    state[kernels.BELOW] = np.maximum(-first, 0) + mu / smaller

    def set_moves() -> None:
        wanted = state[kernels.D_BELOW] - state[kernels.D_ABOVE]
        state[kernels.MOVE] = wanted - per_root * per_root * (factor.solve(null @ wanted) @ null)

    for _ in range(MAX_STEPS):
        if not kernels.weigh(whole, n, quantile)[0] > FINAL_BARRIER * scale * smaller:
            break
        scaled = null * (per_root := 1 / state[kernels.ROOT])
        normal = scaled @ scaled.T
        factor = cholesky(normal, kernels.FLAT * normal.diagonal())
        kernels.predict(whole, n, quantile)
        set_moves()
        progress = kernels.correct(whole, n, quantile)
        set_moves()
        kernels.take_step(whole, n, progress, False)
    return state[kernels.ABOVE] - state[kernels.BELOW], kernels.duals(whole, n, quantile)
