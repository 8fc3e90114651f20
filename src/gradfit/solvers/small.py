"""Exact fits of a few rows, where the calls between the usual stages would be all the time.

One kernel does everything. It declines whatever needs care, such as redundant columns, wild
outliers or bad values. The usual way then starts afresh, as it does if the answer is not proved.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import EPSILON, LARGEST, RAW_ROUNDING, SMALLEST
from gradfit.solvers.quantile.certificate import excess_of, gap_with_rounding
from gradfit.solvers.quantile.exact import ILL_CONDITIONED
from gradfit.solvers.quantile.finish import SIMPLEX_COLUMNS
from gradfit.solvers.quantile.interior_point import FINAL_BARRIER, WILD
from gradfit.solvers.quantile.kernels import small
from gradfit.solvers.result import relative_gap

# The most n·p² and the most rows that are quicker in one kernel; and for least squares, n·p.
MOST_WORK, MOST_ROWS, MOST_VALUES = 2_000_000, 4000, 10_000
# Up to this condition number, one correction gives least squares all its digits.
ONE_CORRECTION = 300.0

_QUANTILE_LIMITS = SMALLEST, LARGEST, ILL_CONDITIONED, RAW_ROUNDING
_SQUARED_LIMITS = SMALLEST, LARGEST, ONE_CORRECTION, RAW_ROUNDING
_NO_WEIGHTS = np.empty(0)
_METHODS = None, FINAL_BARRIER  # The simplex method, and then the interior-point one.

# The plane, its mean loss and its gap; and with y last, the centres and the mean Gram matrix.
Found = tuple[Floats, float, float, Floats, Floats]


def small_fit(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    intercept: bool,
    quantile: float | None,
    tol: float,
) -> Found | None:
    """Least squares, or a quantile. None if the usual way is needed, or as quick."""
    n, width, ones = len(y), X.shape[1] + intercept, int(intercept)
    if not width < n <= MOST_ROWS or n * width * width > MOST_WORK:
        return None
    if quantile is None and n * width > MOST_VALUES:
        return None
    # Copies, so that one compiled kernel serves every type and layout.
    X, y = X.astype(np.float64, "C"), y.astype(np.float64)
    weights = _NO_WEIGHTS if weights is None else weights.copy()
    if quantile is None:
        status, coef, centres, gram, loss, excess, zero_loss, terms = small.least_squares(
            X, y, weights, ones, _SQUARED_LIMITS
        )
        gap = relative_gap(excess + (EPSILON * terms) ** 2, loss, zero_loss)
        if status == small.SOLVED and gap <= tol:
            return coef, max(loss - excess, 0.0), gap, centres, gram
        return None
    for barrier in _METHODS[width > SIMPLEX_COLUMNS :]:
        status, coef, centres, gram, measures = small.quantile_fit(
            X, y, weights, ones, _QUANTILE_LIMITS, quantile, WILD, barrier
        )
        if status == small.UNUSUAL:
            break
        loss, gap, shift, lowest, highest, zero_loss, terms = measures
        excess = excess_of(loss, gap, shift, lowest, highest, quantile)
        gap = gap_with_rounding(loss, excess, zero_loss, terms)
        if status == small.SOLVED and gap <= tol:
            return coef, loss, gap, centres, gram
    return None
