"""The directions in which an optimum can move at no cost, which its duals show.

A row whose dual is strictly inside its bounds is on the fit at every optimum. So the optimum is
unique if those rows span the columns. The interior-point method ends with as many such duals as any
solution has (Güler and Ye 1993), so for its duals the converse holds too: the directions that leave
those rows on the fit are those of the set of optima. Ties alone never look like another optimum.
The simplex method ends at a vertex, and finds those directions itself.
"""

import numpy as np

from gradfit.rows import as_dense
from gradfit.rows.subset import SparseX
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import cholesky
from gradfit.solvers.quantile.program import PrimalDual

# A dual is inside its bounds by more than this share of the smaller one, or else it is on one.
INSIDE = 1e-7
# Under this share of the columns' mean square, what is new in a column is rounding error.
SPANNED = 1e-11


def flat_directions(
    X: Floats | SparseX, found: PrimalDual, quantile: float, transform: Floats | None = None
) -> Floats:
    """Return no row if the optimum is unique, or else one that moves every coefficient that can.

    The columns `transform @ x`, or those of `X` without one, are independent and of like size.
    """
    if found.flat is not None:
        return found.flat if transform is None else found.flat @ transform
    pinned = X[np.flatnonzero(slacks(found.duals, quantile) > INSIDE)]
    pinned = pinned if transform is None else pinned @ transform.T
    squares = np.maximum((pinned * pinned).sum(axis=1), 1e-300)
    gram = as_dense(pinned.T @ (pinned * (1 / squares)[:, None]))
    flat = null_direction(gram, SPANNED * gram.trace() / max(len(gram), 1))
    return flat if transform is None else flat @ transform


def slacks(duals: Floats, quantile: float) -> Floats:
    """Return how far each dual is inside its bounds, as a share of the smaller bound."""
    return np.minimum(quantile - duals, duals - (quantile - 1)) / min(quantile, 1 - quantile)


def null_direction(gram: Floats, floor: float) -> Floats:
    """Return a row that mixes all the combinations of columns with a square under `floor`.

    Return no row if there are none. The mixture has irrational weights, so nothing in it cancels.
    """
    factor = cholesky(gram, np.full(len(gram), floor))
    if factor.is_definite:
        return np.empty((0, len(gram)))
    mixture = (factor.lower.diagonal() == 0) * (2 + np.cos(np.arange(len(gram))))
    return (mixture - factor.solve(gram @ mixture))[None]
