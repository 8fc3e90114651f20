"""Three ways to solve (X'ΘX + D) step = pull, for diagonal Θ and D."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.rows.kernels import compressed
from gradfit.rows.storage import as_dense, is_sparse
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.kernels.stages import solved
from gradfit.solvers.quantile.renewed_gram import gram_of

Solve = Callable[[Floats], Floats]
Factorise = Callable[[Floats, Floats], Solve]

# Added to a matrix's diagonal, beside its size. It only stills directions that are flat.
DAMPING = 1e-14
# From this many columns, fewer rows make the smaller system. It is less accurate.
WIDE = 1500
# Values in a matrix that is factorised.
MOST_VALUES = 100_000_000


def factoriser(X: Any, ridged: bool, n_jobs: int | None) -> Factorise:
    """`ridged` promises that D stays away from zero in all but a few columns."""
    n, p = X.shape
    if ridged and p > max(1.5 * n, WIDE) and n * n <= MOST_VALUES:
        return lambda curvatures, diagonal: _by_rows(X, curvatures, diagonal)
    if is_sparse(X):
        return _by_blocks(X, ridged)
    _refuse_too_large(p, p)

    def factorise(curvatures: Floats, diagonal: Floats) -> Solve:
        gram = gram_of(X, curvatures, n_jobs)
        return _cholesky(
            gram + np.diag(diagonal), gram.diagonal(), diagonal == 0 if ridged else True
        )

    return factorise


def _refuse_too_large(rows: int, columns: int) -> None:
    if rows * columns > MOST_VALUES:
        raise DataError(
            f"An exact quantile of these columns needs a matrix of {rows:,} × {columns:,}, and the "
            f"limit is {MOST_VALUES:,} values. Raise alpha, or use smoothing with a penalty."
        )


def _cholesky(matrix: Floats, sizes: Floats, damped: Any = True) -> Solve:
    """`sizes` are the diagonal's before any cancelling. All are damped if they must be."""
    for damping in 0, *(1e-16 * 10.0 ** np.arange(16)):
        try:
            extra = (DAMPING * damped + damping) * sizes + 1e-300
            lower = np.linalg.cholesky(matrix + np.diag(extra))
        except np.linalg.LinAlgError:
            continue
        np.fill_diagonal(lower, 1 / lower.diagonal())
        return lambda values: solved(lower, values)
    return lambda values: np.full_like(values, np.nan)


def _by_blocks(X: Any, ridged: bool) -> Factorise:
    """Columns that share no row, like a category's levels, are a diagonal block that drops out."""
    columns, (n, p) = X.tocsc(), X.shape
    order = np.argsort(np.diff(columns.indptr), kind="stable")
    apart = compressed.disjoint(columns.indptr, columns.indices, n, order)
    block, rest, slots = np.flatnonzero(apart), np.flatnonzero(~apart), np.full(p, -1)
    slots[rest] = np.arange(len(rest))
    _refuse_too_large(p, len(rest))

    def factorise(curvatures: Floats, diagonal: Floats) -> Solve:
        sums = np.zeros((p, len(rest) + 1))
        compressed.gram(X.indptr, X.indices, X.data, curvatures, slots, sums)
        own, cross, gram = (
            sums[block, -1] + diagonal[block] + 1e-300,
            sums[block, :-1],
            sums[rest, :-1],
        )
        scaled = cross / own[:, None]
        inner = _cholesky(
            gram + np.diag(diagonal[rest]) - cross.T @ scaled,
            gram.diagonal(),
            diagonal[rest] == 0 if ridged else True,
        )

        def solve(pull: Floats) -> Floats:
            step = np.empty(p)
            step[rest] = inner(pull[rest] - pull[block] @ scaled)
            step[block] = pull[block] / own - scaled @ step[rest]
            return step

        return solve

    return factorise


def _by_rows(X: Any, curvatures: Floats, diagonal: Floats) -> Solve:
    """Woodbury's identity gives an n × n system. Columns with nothing in D border it."""
    free = np.flatnonzero(diagonal == 0)
    inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
    scaled = X * np.sqrt(inverse)
    kernel, border = as_dense(scaled @ scaled.T), as_dense(X[:, free])
    inner = _cholesky(kernel + np.diag(1 / curvatures), kernel.diagonal(), False)
    through = np.array([inner(column.copy()) for column in border.T]).reshape(
        len(free), -1 if len(free) else len(curvatures)
    )
    outer = _cholesky(corner := through @ border, corner.diagonal())

    def once(pull: Floats) -> Floats:
        moves = inner(X @ (inverse * pull))
        own = outer(pull[free] - moves @ border)
        step = inverse * (pull - (moves + own @ through) @ X)
        step[free] = own
        return step

    def solve(pull: Floats) -> Floats:
        step = once(pull)
        return step + once(pull - (curvatures * (X @ step)) @ X - diagonal * step)

    return solve
