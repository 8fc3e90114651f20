"""Exact fits of a few rows, where the calls between the usual stages would be all the time.

One kernel does everything. It declines whatever needs care, such as redundant columns, wild
outliers or bad values. The usual way then starts afresh, as it does if the answer is not proved.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import EPSILON, ILL_CONDITIONED, LARGEST, RAW_ROUNDING, SMALLEST
from gradfit.solvers.quantile.certificate import excess_of, gap_with_rounding
from gradfit.solvers.quantile.interior_point import FINAL_BARRIER
from gradfit.solvers.quantile.kernels import small
from gradfit.solvers.quantile.program import SIMPLEX_COLUMNS
from gradfit.solvers.solution import relative_gap

# One kernel is quicker up to this n·p² and this many rows, and for least squares up to this n·p.
MAX_WORK, MAX_ROWS, MAX_VALUES = 2_000_000, 4000, 10_000
# Up to this condition number, one correction gives least squares all its digits.
ONE_CORRECTION = 300.0

_QUANTILE_LIMITS = SMALLEST, LARGEST, ILL_CONDITIONED, RAW_ROUNDING
_SQUARED_LIMITS = SMALLEST, LARGEST, ONE_CORRECTION, RAW_ROUNDING
_NO_WEIGHTS = np.empty(0)
_METHODS = None, FINAL_BARRIER  # The simplex method comes before the interior-point one.


class SmallFit(NamedTuple):
    coef: Floats
    loss: float
    gap: float
    centres: Floats  # The centre of y comes last.
    gram: Floats  # It has the mean products of the centred columns and y.


def small_fit(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    intercept: bool,
    quantile: float | None,
    tol: float,
) -> SmallFit | None:
    """Fit a quantile, or else least squares. Return None if the usual way is needed or as quick."""
    n, width, ones = len(y), X.shape[1] + intercept, int(intercept)
    if not width < n <= MAX_ROWS or n * width * width > MAX_WORK:
        return None
    if quantile is None and n * width > MAX_VALUES:
        return None
    # These copies let one compiled kernel serve every type and layout.
    X, y = X.astype(np.float64, "C"), y.astype(np.float64)
    weights = _NO_WEIGHTS if weights is None else weights.copy()
    if quantile is None:
        status, coef, centres, gram, loss, excess, zero_loss, terms = small.least_squares(
            X, y, weights, ones, _SQUARED_LIMITS
        )
        gap = relative_gap(excess + (EPSILON * terms) ** 2, loss, zero_loss)
        if status == small.SOLVED and gap <= tol:
            return SmallFit(coef, max(loss - excess, 0.0), gap, centres, gram)
        return None
    for barrier in _METHODS[width > SIMPLEX_COLUMNS :]:
        status, coef, centres, gram, measures = small.quantile_fit(
            X, y, weights, ones, _QUANTILE_LIMITS, quantile, barrier
        )
        if status == small.UNUSUAL:
            break
        loss, gap, shift, lowest, highest, zero_loss, terms = measures
        excess = excess_of(loss, gap, shift, lowest, highest, quantile)
        gap = gap_with_rounding(loss, excess, zero_loss, terms)
        if status == small.SOLVED and gap <= tol:
            return SmallFit(coef, loss, gap, centres, gram)
    return None
