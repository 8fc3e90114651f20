"""A first guess from a random sample of the rows, by a few interior-point steps."""

import math

import numpy as np

from gradfit.rows import Subset, squared_lengths
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.interior_point import InteriorPoint, Limits
from gradfit.solvers.quantile.program import QuantileProblem, typical_size
from gradfit.solvers.quantile.smoothing import JITTER, BandPlan, Guess, error_probes

# The sample has this many times √(np) rows. More cost p² each, and shorten the first descent step.
SAMPLE = 1.5
# The sample's fit stops once this many rows for each column are on neither side of it.
UNDECIDED = 10
# Every direction gets this share of the usual curvature, even a level that the sample missed.
MIN_CURVATURE = 0.05
# Jitter and residuals under this share of y's typical size would drown in rounding.
RESOLUTION = 1e-12
MAX_STEPS = 60
# Rows are alike if none is this many times as uncertain as usual, and if all the rows are on
# average no more than this many times as variable as the sample's. Probes would only add noise.
ALIKE, UNSEEN = 2.5, 1.2


def first_guess(
    problem: QuantileProblem,
    plan: BandPlan,
    seed: int,
    start: Floats | None = None,
    may_be_alike: bool = False,
) -> tuple[Guess, bool]:
    """Return a guess that is sized for the plan's band, and whether many rows are tied on it.

    A `start` takes the place of the sample's fit.
    """
    rows, quantile, transform = problem.rows, plan.quantile, problem.transform
    rank, zero = len(transform), np.zeros(rows.width)
    count = int(SAMPLE * math.sqrt(rows.n * rank))
    sample = rows.transformed(transform).sample(count, seed, reuse=True)
    scale, weight = typical_size(sample.y) or 1.0, sample.weights.sum()
    program = problem.program(sample, zero, zero, weight / rows.total_weight)
    program = program._replace(quantile=quantile)
    first = problem.cold_start if start is None else start @ problem.inverse
    method = InteriorPoint(program, first, scale)
    usual = weight * quantile * (1 - quantile) / method.point.barrier
    floor = MIN_CURVATURE * usual * problem.gram
    if start is None:
        _fit_roughly(method, floor, quantile, RESOLUTION * scale, scale)

    residuals = sample.y - sample.X @ method.point.coef
    tied = start is None and method.point.undecided > UNDECIDED * rank
    typical = typical_size(residuals * (np.abs(residuals) > 1000 * method.point.barrier * tied))
    jitter = max(JITTER * typical, RESOLUTION * scale)
    if tied:
        # Many rows lie on the fit. Jitter makes them an ordinary problem on a tiny scale.
        sample.y[:] += jitter * sample.noise
        method = InteriorPoint(program, method.point.coef, jitter / 20)
        _fit_roughly(method, floor, quantile, 1e-4 * jitter, scale)
        residuals = sample.y - sample.X @ method.point.coef

    normal = method.steps.normal_matrix(method.point) + floor
    normal = _leave_own_row_out(normal, sample, method.densities) + floor / 2
    density, root = method.densities.sum() * rows.n / len(sample), inverse_root(normal)
    probes = error_probes(root, density * weight / rows.n)
    if may_be_alike and not tied and _are_alike(sample, root, problem.gram, rows.n_jobs):
        probes = probes[:0]
    coef = method.point.coef @ transform
    if problem.penalty:
        coef = np.where(problem.penalty.positive, np.maximum(coef, 0), coef)
    curvature = problem.inverse @ normal @ problem.inverse.T * (rows.total_weight / weight)
    guess = Guess(coef, curvature, density, probes @ transform, typical, jitter)

    # The barrier's kernel is too coarse to size the band, so count the sample's rows in it.
    widths = guess.bandwidth(plan.size, rank)
    uncertainties = np.sqrt(squared_lengths(sample.X, probes, rows.n_jobs))
    distances = np.abs(residuals) / (widths.constant + widths.linear * uncertainties)
    edge = min(int(plan.size * len(sample) / rows.n) + rank // 2, len(sample) - 1)
    distances.partition(edge)
    return guess._replace(density=density / max(distances[edge], 0.01)), tied


def _fit_roughly(
    method: InteriorPoint, floor: Floats, quantile: float, least: float, most: float
) -> None:
    """Follow the central path until few rows are undecided, with a barrier between these limits."""
    point = method.point
    for _ in range(MAX_STEPS):
        balanced = point.imbalance < 0.1 * min(quantile, 1 - quantile)
        decided = point.undecided <= UNDECIDED * len(floor) and point.barrier < most
        if (balanced and decided) or point.barrier < least:
            break
        method.steps.advance(point, floor / point.barrier, Limits(1))


def _leave_own_row_out(normal: Floats, sample: Subset, densities: Floats) -> Floats:
    """Discount the curvature from rows that are near the fit because they drew it to them.

    A level with one row in the sample would otherwise look better known than any other, which
    costs a table with rare levels further passes.
    """
    count = min(3 * len(normal), len(sample))
    nearest = np.argpartition(densities, -count)[-count:]
    rows = sample.X[nearest] * np.sqrt(densities[nearest] * sample.weights[nearest])[:, None]
    leverages = np.minimum(squared_lengths(rows, inverse_root(normal), 1), 1.0)
    return normal - (rows.T * leverages) @ rows


def _are_alike(sample: Subset, root: Floats, gram: Floats, n_jobs: int | None) -> bool:
    """Tell whether the predictions are about equally uncertain, in the sample and outside it."""
    variances = squared_lengths(sample.X, root, n_jobs)
    usual, overall = variances.mean(), np.vdot(root @ gram, root)
    return bool(variances.max() < ALIKE**2 * usual and overall < UNSEEN * usual)
