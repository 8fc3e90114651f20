"""Intervals that hold each value which the rank-score test accepts (Koenker 1994).

To test that coefficient j is b, fit y − b·x_j on the other columns. The duals d of that fit are
centred rank scores, and T = x_j'Wd / σ is close to normal. Here σ² is τ(1 − τ) times the sum of
squares that the other columns leave of x_j, with each row scaled by its weight. T is a step
function of b, and `path.py` finds its steps.
"""

import math
from dataclasses import replace

import numpy as np

from gradfit.errors import OptionError
from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.distributions import t_critical
from gradfit.inference.rank.kernels.pivots import END, steps
from gradfit.inference.rank.path import Path, Vertex
from gradfit.inference.records import FitErrors, Inference
from gradfit.rows import Rows, Subset, as_dense
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.fit import Fitted
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.program import typical_size

# Time grows about as n·p³, which may be this large: a minute on one core. Under the second number,
# threads gain nothing.
MAX_WORK, THREADED_WORK = 25_000_000_000, 1_000_000
# The test is inverted up to the last of these levels, and each is exact however a curve is thinned.
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.975, 0.98, 0.99, 0.995, 0.999, 0.9999)
# A side of a curve with more points than this keeps so many, evenly spaced in t and in value.
MAX_POINTS = 128
# Values of a coefficient are one if they move the fit by under this share of a typical residual.
RESOLUTION = 1e-11
# A smaller rise than this share of the last score is rounding error.
LEAST_RISE = 1e-9
# With more observations on the fit than this beyond its basis, a step is in a mass of ties.
FEW_TIES = 3


def refuse_too_large(rows: Rows) -> None:
    if rows.n * rows.width**3 > MAX_WORK:
        raise OptionError(
            f"With {rows.width:,} coefficients, se='rank' takes up to "
            f"{MAX_WORK // rows.width**3:,} rows, and there are {rows.n:,}. Leave se at its "
            "default, which has no such limit."
        )
    if rows.n > rows.traits.max_rows_held / 2:
        raise OptionError(
            f"se='rank' holds all {rows.n:,} rows in memory, and they do not fit. Raise memory, or "
            "leave se at its default."
        )


def with_rank_intervals(robust: Inference, rows: Rows, fitted: Fitted, seed: int) -> Inference:
    """Keep the covariances of the default errors, and replace their intervals and p-values."""
    if robust.method == "none":  # The obstacle, such as a penalty, holds for this test too.
        return replace(robust, se="rank")
    data = FittedRows(rows, fitted.basis or find_basis(rows), fitted.fits, seed)
    held, df = rows.materialise(), data.df
    with serial_blas():
        columns = data.transform @ as_dense(held.X).T
        fits = [
            replace(
                fit, confidence=_curves(data, k, held, columns), method=_method(fit, robust, df)
            )
            for k, fit in enumerate(robust.fits)
        ]
    return replace(robust, se="rank", fits=fits)


def _method(fit: FitErrors, robust: Inference, df: int) -> str:
    errors = (fit.method or robust.method) if (fit.std_error >= 0).any() else "none"
    return (
        f"{errors}; intervals, t and p-values by inverting the rank-score test, with {df:,} "
        "degrees of freedom"
    )


def _curves(
    data: FittedRows, k: int, held: Subset, columns: Floats
) -> tuple[ConfidenceCurve | None, ...]:
    """Return fit k's curve for each coefficient. The `columns` are the orthonormal ones."""
    rows, quantile, residuals = data.rows, data.quantiles[k], data.residuals(held, [k])[0]
    zero = float(data.zero_residual[k])
    scale = typical_size(residuals * (np.abs(residuals) > zero)) or zero or 1.0
    vertex = Vertex.optimal(columns, residuals, held.weights, held.frequencies, quantile, scale)
    estimates = data.fits[k].full_coef(rows.has_intercept)
    lengths = np.linalg.norm(data.to_user, axis=1)
    spreads = np.linalg.norm(data.to_user @ inverse_root(data.squared_information).T, axis=1)
    resolution = RESOLUTION * scale + float(data.residual_rounding[k])
    criticals = np.array([t_critical(level, data.df) for level in LEVELS])

    def curve(j: int) -> ConfidenceCurve | None:
        if data.basis.redundant[j] or not lengths[j]:
            return None
        direction, sides = data.to_user[j] / lengths[j], []
        deviation = math.sqrt(quantile * (1 - quantile)) * lengths[j] / spreads[j]
        for sign in -1, 1:
            path = vertex.path(sign * direction, criticals[-1] * deviation)
            distances, statistics = _steps(path, data.rank + FEW_TIES, resolution)
            values = estimates[j] + sign * lengths[j] * distances
            sides.append(_thinned(sign * values, statistics / deviation, criticals))
        (low, below), (high, above) = sides
        values = _without_rounding(np.concatenate([-low[::-1], high]), resolution * lengths[j])
        return ConfidenceCurve(values, np.concatenate([-below[::-1], above]), data.df)

    n_jobs = rows.n_jobs if rows.n * rows.width**3 > THREADED_WORK else 1
    return tuple(map_tasks(curve, rows.width, n_jobs))


def _steps(path: Path, most_on_fit: int, resolution: float) -> tuple[Floats, Floats]:
    """Return the points of one side of a curve, as distances from the fit and their scores."""
    record, points = path.record, np.zeros((2, 2 * len(path.record) + 2))
    count = steps(record, most_on_fit, resolution, LEAST_RISE * record.item(-1, END), points)
    if path.is_unbounded:
        points[:, count], count = (np.inf, points[1, count - 1]), count + 1
    return points[0, :count], points[1, :count]


def _thinned(values: Floats, statistics: Floats, criticals: Floats) -> tuple[Floats, Floats]:
    """Keep some evenly spaced points, and those on each side of zero and of each critical t."""
    if (count := len(values)) <= MAX_POINTS:
        return values, statistics
    after = np.append(statistics.searchsorted(criticals, "right"), values.searchsorted(0))
    even = [
        along.searchsorted(np.linspace(along[0], along[-2], MAX_POINTS // 2))
        for along in (values, statistics)
    ]
    kept = np.concatenate([after - 1, after, *even, [count - 2, count - 1]])
    kept = np.unique(kept.clip(0, count - 1))
    return values[kept], statistics[kept]


def _without_rounding(values: Floats, resolution: float) -> Floats:
    """Give a value that is a short decimal but for rounding, such as zero, exactly that value."""
    unit = 10.0 ** min(-math.ceil(math.log10(1000 * resolution)), 300)
    short = np.rint(values * unit) / unit + 0.0
    with np.errstate(invalid="ignore"):  # An infinite value stays as it is.
        return np.maximum.accumulate(np.where(np.abs(short - values) < resolution, short, values))
