"""A first plane, and how uncertain it is, from a random sample of the rows."""

import math

import numpy as np

from gradfit.rows import Rows, Subset
from gradfit.rows.storage import squared_lengths
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import Basis, inverse_root
from gradfit.solvers.quantile.descent import Guess, error_probes
from gradfit.solvers.quantile.interior_point import InteriorPoint, typical_size

# Sampled rows, over √(np). More cost p² each, and shorten the first step of the descent.
SAMPLE = 1.5
# The sample's fit stops with this many rows for each column on neither side of the plane.
UNDECIDED = 10
# The least curvature in any direction, such as a level that the sample missed, beside the usual.
LEAST_CURVATURE = 0.05
# Jitter beside the typical residual: far above rounding, and far below the gaps between rows.
JITTER = 1e-7
# Jitter and residuals under this share of y's typical size would drown in rounding.
RESOLUTION = 1e-12
# The most bandwidth that a row gets as its coefficient's fair share, beside the typical residual.
CAP = 0.3
MAX_STEPS = 60
# Rows are alike if none is this many times as uncertain as usual, and if all the rows are on
# average no more than this many times as variable as the sample's. Probes would only add noise.
ALIKE, UNSEEN = 2.5, 1.2


def first_guess(
    rows: Rows, basis: Basis, quantile: float, count: float, seed: int, may_be_alike: bool = False
) -> tuple[Guess, float]:
    """A guess that is sized on a band of `count` rows, and the jitter that breaks ties."""
    rank = len(basis.lines)
    sample = rows.combined(basis.lines).glimpse(int(SAMPLE * math.sqrt(rows.n * rank)), seed)
    scale, weight = typical_size(sample.y) or 1.0, sample.weights.sum()
    method = InteriorPoint(sample, quantile, basis.projection, scale, rows.n_jobs)
    floor = np.eye(rank) * (LEAST_CURVATURE * weight * quantile * (1 - quantile) / method.barrier)
    normal = _fit_roughly(method, floor, quantile, RESOLUTION * scale, scale)

    residuals = sample.y - sample.X @ method.coef
    tied = method.undecided > UNDECIDED * rank
    typical = typical_size(residuals * (np.abs(residuals) > 1000 * method.barrier * tied))
    jitter, cap = max(JITTER * typical, RESOLUTION * scale), CAP * typical
    if tied:
        # Many rows lie on the plane. Jitter makes them an ordinary problem on a tiny scale.
        sample.y[:] += jitter * sample.noise
        method = InteriorPoint(sample, quantile, method.coef, jitter / 20, rows.n_jobs)
        normal = _fit_roughly(method, floor, quantile, 1e-4 * jitter, scale)
        residuals = sample.y - sample.X @ method.coef

    normal = _leave_own_row_out(normal, sample, method.densities) + floor / 2
    density = method.densities.sum() * rows.n / len(sample)
    root = inverse_root(normal)
    probes = error_probes(root, density * weight / rows.n)
    if may_be_alike and not tied and _are_alike(sample, root, rows.n_jobs):
        probes = probes[:0]
    # The barrier's kernel is too coarse to size the band, so count the sample's rows in it.
    reach = Guess(method.coef, normal, density, probes, cap).reach(count, rank)
    uncertainties = np.sqrt(squared_lengths(sample.X, probes, rows.n_jobs))
    distances = np.abs(residuals) / (reach.even + reach.linear * uncertainties)
    edge = min(int(count * len(sample) / rows.n) + rank // 2, len(sample) - 1)
    distances.partition(edge)
    density /= max(distances[edge], 0.01)
    curvature = basis.inverse @ normal @ basis.inverse.T * (rows.total_weight / weight)
    return Guess(method.coef @ basis.lines, curvature, density, probes @ basis.lines, cap), jitter


def _are_alike(sample: Subset, root: Floats, n_jobs: int | None) -> bool:
    """Whether the predictions are about equally uncertain, here and in the rows not sampled."""
    variances = squared_lengths(sample.X, root, n_jobs)
    usual, overall = variances.mean(), np.vdot(root, root)  # The basis is orthonormal overall.
    return bool(variances.max() < ALIKE**2 * usual and overall < UNSEEN * usual)


def _fit_roughly(
    method: InteriorPoint, floor: Floats, quantile: float, least: float, most: float
) -> Floats:
    """Follow the central path until few rows are undecided. Returns the curvature there."""
    for _ in range(MAX_STEPS):
        normal = method.normal_matrix() + floor
        balanced = method.imbalance < 0.1 * min(quantile, 1 - quantile)
        if (
            balanced and method.undecided <= UNDECIDED * len(floor) and method.barrier < most
        ) or method.barrier < least:
            break
        method.step(normal)
    return normal


def _leave_own_row_out(normal: Floats, sample: Subset, densities: Floats) -> Floats:
    """Discount the curvature from rows that are near the plane because they drew it to them.

    A level with one row in the sample would otherwise look better known than any other.
    """
    count = min(3 * len(normal), len(sample))
    nearest = np.argpartition(densities, -count)[-count:]
    rows = sample.X[nearest] * np.sqrt(densities[nearest] * sample.weights[nearest])[:, None]
    leverages = np.minimum(squared_lengths(rows, inverse_root(normal), 1), 1.0)
    return normal - (rows.T * leverages) @ rows
