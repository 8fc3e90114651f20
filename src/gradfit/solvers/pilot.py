"""A first plane, and how uncertain it is, from a random sample of the rows."""

import math

import numpy as np

from gradfit.arrays import Floats
from gradfit.rows import Rows
from gradfit.solvers.basis import Basis
from gradfit.solvers.descent import Guess, error_probes, inverse_root, lengths
from gradfit.solvers.interior_point import InteriorPoint, robust_start, typical_size

# Sampled rows, over √(np). More cost p² each, and shorten the first step of the descent.
SAMPLE = 2.0
# The sample's fit stops with this many rows for each column on neither side. They give the curvature.
UNDECIDED = 4
# The least curvature in any direction, such as a level that the sample missed, beside the usual.
LEAST_CURVATURE = 0.01
# Jitter beside the typical residual: far above rounding, and far below the gaps between rows.
JITTER = 1e-7
MAX_STEPS = 60


def first_guess(
    rows: Rows, basis: Basis, quantile: float, count: float, seed: int
) -> tuple[Guess, float]:
    """A guess whose probes are sized on a band of `count` rows, and the jitter that breaks ties."""
    rank = len(basis.lines)
    sample = rows.combined(basis.lines).sample(int(SAMPLE * math.sqrt(rows.n * rank)), seed)
    scale, weight = typical_size(sample.y) or 1.0, sample.weights.sum()
    start = robust_start(sample, scale, rows.n_jobs)
    method = InteriorPoint(sample, quantile, start, scale, rows.n_jobs)
    usual = weight * quantile * (1 - quantile) / method.barrier
    floor = np.eye(rank) * (LEAST_CURVATURE * usual)
    normal = _fit_roughly(method, floor, quantile, 1e-12 * scale)

    residuals = sample.y - sample.X @ method.coef
    tied = method.undecided > UNDECIDED * rank
    typical = typical_size(residuals * (np.abs(residuals) > 1000 * method.barrier * tied))
    jitter = max(JITTER * typical, 1e-12 * scale)
    if tied:
        # Many rows lie on the plane. Jitter makes them an ordinary problem on a tiny scale.
        sample.y[:] += jitter * sample.noise
        method = InteriorPoint(sample, quantile, method.coef, jitter / 20, rows.n_jobs)
        normal = _fit_roughly(method, floor, quantile, 1e-4 * jitter)
        residuals = sample.y - sample.X @ method.coef

    none = np.zeros(rank, bool)
    probes = error_probes(inverse_root(normal, none), np.eye(rank), none, cheap=True)
    distances = np.abs(residuals) / (lengths(probes, sample) + 1e-300)
    edge = min(int(count * len(sample) / rows.n), len(sample) - 1)
    distances.partition(edge)
    curvature = basis.inverse @ normal @ basis.inverse.T * (basis.total_weight / weight)
    scatter = basis.moments * (sample.weights @ sample.weights / len(sample))
    probes = probes @ basis.lines * (distances[edge] / count)
    return Guess(method.coef @ basis.lines, curvature, scatter, probes), jitter


def _fit_roughly(method: InteriorPoint, floor: Floats, quantile: float, least: float) -> Floats:
    """Follow the central path until few rows are undecided. Returns the curvature there."""
    for _ in range(MAX_STEPS):
        normal = method.normal_matrix() + floor
        balanced = method.imbalance < 0.1 * min(quantile, 1 - quantile)
        if (balanced and method.undecided <= UNDECIDED * len(floor)) or not method.barrier > least:
            break
        method.step(normal)
    return normal
