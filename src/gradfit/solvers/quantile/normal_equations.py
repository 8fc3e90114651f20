"""Three ways to factorise X'ΘX + D, for diagonal Θ and D. The storage and shape of X choose one."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.sparse import csr_array

from gradfit.errors import DataError
from gradfit.rows import as_dense
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.cholesky import cholesky
from gradfit.solvers.quantile.renewed_gram import gram_of
lazy from gradfit.rows.kernels import compressed

type Solver = Callable[[Floats], Floats]
# A factoriser takes Θ, D and a damping. That share of the diagonal of X'ΘX is added to each column
# that has no ridge, so that a flat direction gets no step.
type Factoriser = Callable[[Floats, Floats, float], Solver]

# From this many columns, fewer rows make the smaller system. It is less accurate.
WIDE = 1500
# No matrix with more values than this is factorised.
MOST_VALUES = 100_000_000


def factoriser(X: Floats | csr_array, ridged: Flags, n_jobs: int | None) -> Factoriser:
    """D stays away from zero in the `ridged` columns, which are none or nearly all."""
    n, p = X.shape
    if ridged.any() and p > max(1.5 * n, WIDE) and n * n <= MOST_VALUES:
        return partial(_by_woodbury, X, n_jobs)
    if not isinstance(X, np.ndarray):
        return _by_elimination(X, ridged, n_jobs)
    _refuse_too_large(p, p)

    def factorise(curvatures: Floats, diagonal: Floats, damping: float) -> Solver:
        gram = gram_of(X, curvatures, n_jobs)
        return _solver(gram, diagonal, damping * ~ridged * gram.diagonal(), n_jobs)

    return factorise


def _refuse_too_large(rows: int, columns: int) -> None:
    if rows * columns > MOST_VALUES:
        raise DataError(
            f"An exact quantile of these columns needs a matrix of {rows:,} × {columns:,}, and the "
            f"limit is {MOST_VALUES:,} values. Raise alpha, or use smoothing with a penalty."
        )


def _solver(matrix: Floats, diagonal: Floats, damping: Floats, n_jobs: int | None) -> Solver:
    """Only rounding can take a pivot under its damping, so such a column is skipped."""
    return cholesky(matrix + np.diag(diagonal + damping), damping / 10, n_jobs).solve


def _by_elimination(X: csr_array, ridged: Flags, n_jobs: int | None) -> Factoriser:
    """Columns that share no row, like a category's levels, are a diagonal block that drops out."""
    columns, (n, p) = X.tocsc(), X.shape
    order = np.argsort(np.diff(columns.indptr), kind="stable")
    disjoint = compressed.disjoint(columns.indptr, columns.indices, n, order)
    block, rest, slots = np.flatnonzero(disjoint), np.flatnonzero(~disjoint), np.full(p, -1)
    slots[rest] = np.arange(len(rest))
    _refuse_too_large(p, len(rest))

    def factorise(curvatures: Floats, diagonal: Floats, damping: float) -> Solver:
        sums = np.zeros((p, len(rest) + 1))
        compressed.gram(X.indptr, X.indices, X.data, curvatures, slots, sums)
        cross, gram, pivots = sums[block, :-1], sums[rest, :-1], sums[block, -1] + diagonal[block]
        pivots[pivots == 0] = np.inf
        scaled, added = cross / pivots[:, None], damping * ~ridged[rest] * gram.diagonal()
        solve_rest = _solver(gram - cross.T @ scaled, diagonal[rest], added, n_jobs)

        def solve(right: Floats) -> Floats:
            step = np.empty(p)
            step[rest] = solve_rest(right[rest] - right[block] @ scaled)
            step[block] = right[block] / pivots - scaled @ step[rest]
            return step

        return solve

    return factorise


def _by_woodbury(
    X: Floats | csr_array, n_jobs: int | None, curvatures: Floats, diagonal: Floats, damping: float
) -> Solver:
    """Woodbury's identity gives an n × n system, bordered by the columns with nothing in D."""
    free, n = np.flatnonzero(diagonal == 0), len(curvatures)
    inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
    scaled, border = X * np.sqrt(inverse), as_dense(X[:, free])
    solve_rows = _solver(as_dense(scaled @ scaled.T), 1 / curvatures, np.zeros(n), n_jobs)
    through = np.array(list(map(solve_rows, border.T))).reshape(len(free), n)
    corner = through @ border
    solve_free = _solver(corner, diagonal[free], damping * corner.diagonal(), n_jobs)

    def solve_roughly(right: Floats) -> Floats:
        moves = solve_rows(X @ (inverse * right))
        free_step = solve_free(right[free] - moves @ border)
        step = inverse * (right - (moves + free_step @ through) @ X)
        step[free] = free_step
        return step

    def solve(right: Floats) -> Floats:
        step = solve_roughly(right)
        return step + solve_roughly(right - (curvatures * (X @ step)) @ X - diagonal * step)

    return solve
