"""A target that is a combination of the columns, so that every quantile has the same fit.

Its residuals are all rounding, which a descent would chase. Least squares finds the fit at once,
and duals of zero certify it, since no loss is negative.
"""

from collections.abc import Sequence

from gradfit.rows import Rows
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import EPSILON, Basis, find_basis
from gradfit.solvers.quantile.rounding import Measured, Shorten
from gradfit.solvers.result import Solution

# Rounding may explain it if a Gram matrix leaves up to this share of y's mean square unexplained.
MOST_LEFT = 1e-10


def perfect_fits(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    shorten: Shorten | None,
) -> list[Solution] | None:
    """Return None unless the fit is perfect. With more columns than rows it usually is."""
    if basis.gram is not None:
        mean_square = basis.gram[-1, -1]
        left = mean_square - basis.projection @ basis.projection
        allowed = min(rows.width * EPSILON * basis.condition**2, MOST_LEFT) * mean_square
        if not mean_square or left > allowed:
            return None
    coef = least_squares(rows, basis if basis.rows is rows else find_basis(rows), tol).coef
    coef = shorten(coef) if shorten else coef
    measured = Measured.of(rows, basis.sizes, coef)
    losses = map(measured.loss, quantiles)
    solutions = [Solution(coef.copy(), loss, measured.gap(loss, 0.0, 0.0, tol)) for loss in losses]
    return solutions if all(one.gap <= tol for one in solutions) else None
