"""The exact optimum of rows that are few enough to copy into memory.

With few columns the simplex method is several times quicker. The interior-point method takes
the rest, and whatever the simplex method gives up on: ties, and optima that are not unique.
"""

import math

import numpy as np

from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.interior_point import InteriorPoint, typical_size
from gradfit.solvers.quantile.kernels.simplex import simplex

# A pivot costs n·p and there are several for each column, which stops paying about here.
SIMPLEX_COLUMNS = 16
# Damping of the interior-point steps on a collapsed problem, beside the band's curvature.
DAMPING = 1e-4


def by_simplex(
    rows: Subset, quantile: float, start: Floats, pull: Floats
) -> tuple[Floats, Floats] | None:
    """The coefficients and the duals, if they are easy to find."""
    coef, duals = start.copy(), np.empty(len(rows))
    if len(start) <= SIMPLEX_COLUMNS and simplex(rows.table, quantile, pull, coef, duals):
        return coef, duals
    return None


def by_interior_point(
    rows: Subset, quantile: float, start: Floats, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """The coefficients and the duals of a problem with no collapsed rows."""
    method = InteriorPoint(rows, quantile, start, typical_size(rows.y) or 1.0, n_jobs)
    method.finish()
    return method.coef, method.duals(repair=True)[0]


def collapsed_by_interior_point(
    rows: Subset,
    quantile: float,
    start: Floats,
    pull: Floats,
    curvature: Floats,
    bandwidths: Floats,
    n_jobs: int | None,
) -> tuple[Floats, Floats, bool]:
    """The coefficients, the duals, and whether there is an optimum at all."""
    scale = typical_size(rows.y) or 1.0
    ratios = bandwidths / typical_size(bandwidths)
    method = InteriorPoint(rows, quantile, start, scale, n_jobs, pull, ratios)
    finished = method.finish(DAMPING * curvature)
    duals, imbalance = method.duals(repair=finished)
    if finished and imbalance < 1e-10:
        return method.coef, duals, True
    # Go only as far as it takes to see which rows are in the way.
    step, furthest = np.nan_to_num(method.coef - start), 8 * scale * rows.weights.sum()
    return (
        start + step * math.sqrt(furthest / max(float(step @ curvature @ step), furthest)),
        duals,
        False,
    )
