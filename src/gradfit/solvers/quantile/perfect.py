"""A target that is a combination of the columns, so that every quantile has the same plane.

Its residuals are all rounding, which a descent would chase. Least squares finds the plane at once,
and duals of zero certify it, since no loss is negative.
"""

from collections.abc import Callable, Sequence

from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import EPSILON, Basis, find_basis, term_size
from gradfit.solvers.quantile.certificate import Measured
from gradfit.solvers.result import Solution

# The most of y's mean square that a Gram matrix may leave unexplained and be put down to rounding.
MOST_LEFT = 1e-10


def perfect_fits(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    shorten: Callable[[Floats], Floats] | None,
) -> list[Solution] | None:
    """None unless the fit is perfect. With more columns than rows it usually is."""
    if basis.gram is not None:
        mean_square = basis.gram[-1, -1]
        left = mean_square - basis.projection @ basis.projection
        allowed = min(rows.width * EPSILON * basis.condition**2, MOST_LEFT) * mean_square
        if not mean_square or left > allowed:
            return None
    coef = least_squares(rows, basis if basis.rows is rows else find_basis(rows), tol).coef
    coef = shorten(coef) if shorten else coef
    measured = Measured.of(rows, coef, term_size(rows, basis.sizes, coef))
    losses = map(measured.loss, quantiles)
    solutions = [Solution(coef.copy(), loss, measured.gap(loss, 0.0, 0.0, tol)) for loss in losses]
    return solutions if all(one.gap <= tol for one in solutions) else None
