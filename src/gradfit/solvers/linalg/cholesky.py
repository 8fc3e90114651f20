"""The Cholesky factorisation of a Gram matrix that may be singular.

A column that is, to a tolerance, a combination of the earlier ones is skipped, and a solve leaves
its coefficient at zero. LAPACK has no such factorisation that keeps the columns in order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.threads import map_blocks
from gradfit.solvers.linalg.kernels.cholesky import factorise, solve_factored, unit_inverse

# Up to this many columns, one kernel call is quicker than matrix products on panels.
FEW_COLUMNS = 200
# A panel has this many columns. Wider panels speed up the products and slow down the kernel.
PANEL = 64


class Cholesky(NamedTuple):
    """The lower triangle L of LL', with reciprocals on its diagonal and zero there if skipped."""

    lower: NDArray[np.floating]  # The entries above the diagonal mean nothing.
    pivots: Floats  # Each is the squared distance of a column from the earlier ones.

    @property
    def is_definite(self) -> bool:
        return bool(self.lower.diagonal().all())

    def triangle(self) -> NDArray[np.floating]:
        """Return L as an ordinary triangular matrix."""
        places, reciprocals = np.arange(len(self.lower)), self.lower.diagonal()
        triangle = np.where(places[:, None] > places, self.lower, 0)
        triangle[places, places] = 1 / np.where(reciprocals > 0, reciprocals, np.inf)
        return triangle

    def solve(self, values: Floats) -> Floats:
        solution = values.copy()
        solve_factored(self.lower, solution)
        return solution

    def gram_schmidt(self) -> Floats:
        """Return the transform of `orthogonalise`."""
        return _unit_inverse(self.lower)


def cholesky(matrix: NDArray[np.floating], floors: Floats, n_jobs: int | None = 1) -> Cholesky:
    """Factorise one column for each floor, and skip those whose pivots are under their floors.

    A large matrix is factorised in its own precision, which may be single.
    """
    if (size := len(floors)) <= FEW_COLUMNS:
        return Cholesky(*factorise(np.ascontiguousarray(matrix, np.float64), floors))
    factor = Cholesky(np.array(matrix[:size, :size], order="C"), np.empty(size))
    for start in range(0, size, PANEL):
        _eliminate(factor, slice(start, start + PANEL), floors, n_jobs)
    return factor


def _eliminate(factor: Cholesky, panel: slice, floors: Floats, n_jobs: int | None) -> None:
    """Replace a panel of the matrix's columns by the factor's, given all the earlier panels."""
    lower = factor.lower
    done, below = lower[panel, : panel.start], lower[panel.stop :]
    corner = cholesky(lower[panel, panel] - done @ done.T, floors[panel])
    lower[panel, panel], factor.pivots[panel] = corner
    inverse = (unit_inverse(corner.lower).T * corner.lower.diagonal()).astype(lower.dtype)
    upper = corner.triangle().T.astype(lower.dtype)

    def update(start: int, stop: int) -> None:
        rest = below[start:stop, panel] - below[start:stop, : panel.start] @ done.T
        # An explicit inverse is less accurate than substitution, so the result is refined once.
        solved = rest @ inverse
        below[start:stop, panel] = solved + (rest - solved @ upper) @ inverse

    map_blocks(update, len(below), 2 * panel.stop, n_jobs)


def orthogonalise(gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Run Gram-Schmidt on the first columns of a Gram matrix. Return a transform and the pivots.

    Row j of the transform makes column j less its projection on the earlier columns that were not
    skipped, and pivot j is the squared length of that.
    """
    factor = cholesky(gram, floors)
    return factor.gram_schmidt(), factor.pivots


def _unit_inverse(lower: NDArray[np.floating]) -> Floats:
    """Invert a large factor by halves, so that most of the work is in matrix products."""
    if len(lower) <= 2 * PANEL:
        return unit_inverse(np.ascontiguousarray(lower))
    half, inverse = len(lower) // 2, np.zeros(lower.shape)
    inverse[:half, :half] = first = _unit_inverse(lower[:half, :half])
    inverse[half:, half:] = second = _unit_inverse(lower[half:, half:])
    inverse[half:, :half] = -(second @ (lower[half:, :half] * lower.diagonal()[:half])) @ first
    return inverse


def inverse_root(matrix: Floats, skipped: Flags | None = None, floor: float = 1e-14) -> Floats:
    """Return R such that R'R is the matrix's inverse, less its `skipped` and singular columns."""
    floors = floor * matrix.diagonal()
    if skipped is not None:
        floors[skipped] = np.inf
    transform, pivots = orthogonalise(matrix, floors)
    kept = pivots > floors
    return transform[kept] / np.sqrt(pivots[kept])[:, None]
