"""The exact optimum from pools of rows, where ties leave a band no curvature to follow.

This is the aggregation and disaggregation of Park and Klabjan (2016). Each pool is replaced by its
mean row, which can only lower the loss, and changes nothing if its rows are all on one side of the
plane. So fit the means, divide the pools by that plane, and repeat until the two losses meet. A
pool is known by its sides of the planes so far, so no row has any state.
"""

import math
from collections.abc import Callable

import numpy as np

from gradfit.rows import Band, Check, Pooling, Rows, Subset
from gradfit.rows.base import EXTRAS
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import EPSILON, Basis
from gradfit.solvers.quantile.collapse import Answer
from gradfit.solvers.quantile.finish import by_interior_point, by_simplex
from gradfit.solvers.quantile.interior_point import typical_size

# The first pools lie between these shares of the rows on each side of the quantile.
SHARES = np.array([0.01, 0.04, 0.16])
# Random planes divide them further, into about this many for each column. More save few passes.
FIRST_EACH = 3
# Rows from which those shares are measured.
SAMPLE = 2000
# The share of the residuals under a large one; and beside that, how close counts as on a plane.
UNDER_LARGE, ON_PLANE = 0.95, 1e-12
# The gap to go on to, whatever the tolerance, since the last pass or two find the vertex itself.
FINAL = 1e-13
# Far above the 2 to 12 that are usual.
MAX_PASSES = 30
# Keys are sums of whole numbers under this, so that they are exact in a double.
WORTH = 2**45


# From the pools' shares of the sums, with the residuals last, and the plane: a step, and duals.
FitPools = Callable[[Floats, Floats], tuple[Floats, Floats]]


def by_aggregation(
    rows: Rows, directions: Floats, quantile: float, coef: Floats, fit: FitPools, seed: int
) -> Answer | None:
    """From any plane, which moves in `directions` of unit size. None if the pools grow too many."""
    random, sample = np.random.default_rng(seed), rows.glimpse(min(SAMPLE, rows.n // 2 + 1), seed)
    residuals = sample.y - sample.X @ coef
    large = float(np.quantile(np.abs(residuals), UNDER_LARGE))
    near = ON_PLANE * large + 8 * EPSILON * (typical_size(sample.y) or large)
    lines, fences = _first_fences(sample, residuals, directions, quantile, random)
    worths = random.integers(WORTH, size=len(fences) + MAX_PASSES)
    count, most = 0, 9 * 2 ** len(lines)
    bound, imbalance, duals = -math.inf, np.zeros(rows.width), np.empty(0)
    for _ in range(MAX_PASSES):
        lines = np.vstack([lines, np.append(-coef, 1)])
        fences.append((len(lines) - 1, -near, near))
        valued, limit = np.column_stack([fences, worths[: len(fences)]]), min(most, rows.room / 2)
        pools = rows.pool(Pooling(lines, valued, quantile, int(limit)))
        gap = pools.loss - bound
        # Outliers must not make any plane look close enough.
        closed = abs(gap) + EPSILON * pools.loss <= FINAL * min(
            pools.loss, large * rows.total_weight
        )
        if closed or len(pools.weights) == count:
            check = Check(0, sample, imbalance, pools.loss, gap, pools.zero_loss)
            return Answer(coef, Band.empty(coef), np.empty(0, np.int64), duals, True, check)
        if (count := len(pools.weights)) >= rows.room // 2 or not math.isfinite(pools.loss):
            break
        step, duals = fit(pools.sums / rows.total_weight, coef)
        imbalance = duals @ pools.sums[:, :-1]
        bound = float(duals @ pools.sums[:, -1] - imbalance @ step)
        coef, most = coef + step, 3 * count
    return None


def _first_fences(
    sample: Subset,
    residuals: Floats,
    directions: Floats,
    quantile: float,
    random: np.random.Generator,
) -> tuple[Floats, list[tuple[int, float, float]]]:
    """Random lines, with a fence across each, and fences on the next line: the first residuals."""
    rank, width = directions.shape
    lines = np.zeros((math.ceil(math.log2(FIRST_EACH * rank)), width + 1))
    lines[:, :-1] = random.standard_normal((len(lines), rank)) @ directions
    middles = np.median(sample.X @ lines[:, :-1].T, axis=0)
    lows, highs = np.quantile(residuals, np.clip([quantile - SHARES, quantile + SHARES], 0, 1))
    fences = [(k, middle, math.inf) for k, middle in enumerate(middles)]
    return lines, fences + [(len(lines), *pair) for pair in zip(lows, highs, strict=True)]


def as_rows(X: Floats, y: Floats) -> Subset:
    """Pools' shares of the sums, as rows that have the same mean loss.

    They are scaled, not weighted: light pools would jam a barrier that followed their weights.
    """
    rows = Subset(np.empty((len(y), X.shape[1] + EXTRAS)))
    rows.X[:], rows.y[:], rows.weights[:] = len(y) * X, len(y) * y, 1.0
    return rows


def fit_in_basis(
    basis: Basis, quantile: float, n_jobs: int | None, sums: Floats, _: Floats
) -> tuple[Floats, Floats]:
    """With its first three arguments, a `FitPools` that has no penalty."""
    rows, zero = as_rows(sums[:, :-1] @ basis.lines.T, sums[:, -1]), np.zeros(len(basis.lines))
    found = by_simplex(rows, quantile, zero, zero)
    step, duals = found or by_interior_point(rows, quantile, zero, n_jobs)
    return step @ basis.lines, duals
