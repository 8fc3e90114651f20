"""Least squares from the Gram matrix, refined where that is not enough.

One pass solves a well-conditioned problem. Otherwise the gradient is recomputed in twice the
precision and the basis turns it into a correction (Björck 1967), which converges on the exact
solution for the numbers as given. The gap is what such a correction would save, or where there is
none, a bound on the Gram matrix's rounding. Either way it counts the coefficients' own rounding.
"""

import math

import numpy as np

from gradfit.rows import Rows, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import EPSILON, Basis, least_squares_step, term_size
from gradfit.solvers.solution import Solution, relative_gap

# Under this many values a refinement costs next to nothing, so every fit gets one.
ALWAYS_REFINE = 50_000
# A fit is refined if rounding in the Gram matrix could reach this share of the loss.
TRUSTED = 1e-11
MAX_REFINEMENTS = 10


def least_squares(rows: Rows, basis: Basis, tol: float) -> Solution:
    if basis.gram is None:
        return _refine(rows, basis, np.zeros(rows.width), None, tol)
    projection = basis.projection
    coef = uncentre_coef(rows, projection @ basis.transform)
    mean_square = basis.gram[-1, -1]
    loss = mean_square - projection @ projection
    zero_loss = mean_square + rows.y_centre * (rows.y_centre + 2 * basis.gram[0, -1])
    rounding = EPSILON * basis.condition**2 * mean_square + _rounding_loss(rows, basis, coef)
    if rows.n * rows.width > ALWAYS_REFINE and rounding < TRUSTED * loss:
        return Solution(coef, float(loss), relative_gap(rounding, loss, zero_loss))
    return _refine(rows, basis, coef, zero_loss, tol)


def _rounding_loss(rows: Rows, basis: Basis, coef: Floats) -> float:
    """Bound what rounding the optimal coefficients to doubles adds to the mean square."""
    size = EPSILON * term_size(rows, basis.sizes, coef)
    return size * size


def _refine(
    rows: Rows, basis: Basis, coef: Floats, zero_loss: float | None, tol: float
) -> Solution:
    """Correct `coef`, which is zero if the zero model's loss is not known yet."""
    # A correction leaves this share of the error.
    contraction = min(rows.width * EPSILON * basis.condition**2, 1e-3)
    previous, best = math.inf, None
    for _ in range(MAX_REFINEMENTS):
        score, squares = rows.precise_score(coef)
        loss = squares / rows.total_weight
        zero_loss = loss if zero_loss is None else zero_loss
        step, excess = least_squares_step(rows, basis, score)
        measured = Solution(coef, loss, relative_gap(excess, loss, zero_loss))
        best = measured if best is None or measured.gap < best.gap else best
        coef = coef + step
        gap = relative_gap(excess + _rounding_loss(rows, basis, coef), loss, zero_loss)
        negligible = excess * contraction**2 <= (EPSILON / 1000) ** 2 * zero_loss
        if (negligible and gap <= tol) or excess > previous / 4:
            break
        previous = excess
    # Where rounding matters, the last correction may have done harm, and has not been measured.
    return best if best and gap > tol else Solution(coef, max(loss - excess, 0.0), gap)
