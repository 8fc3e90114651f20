"""A first guess from a random sample of the rows, by a few interior-point steps."""

import math

import numpy as np

from gradfit.rows import squared_lengths
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.finish import by_simplex
from gradfit.solvers.quantile.interior_point import InteriorPoint, Limits
from gradfit.solvers.quantile.program import QuantileProblem, typical_size
from gradfit.solvers.quantile.smoothing import CONSTANT_SHARE, JITTER, BandPlan, Guess, error_probes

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


class Pilot:
    """A rough fit to a sample, at the plan's quantile. A `start` takes the place of that fit."""

    def __init__(
        self, problem: QuantileProblem, plan: BandPlan, seed: int, start: Floats | None = None
    ) -> None:
        rows, rank, zero = problem.rows, len(problem.transform), np.zeros(problem.rows.width)
        count, quantile = int(SAMPLE * math.sqrt(rows.n * rank)), plan.quantile
        sample = rows.transformed(problem.transform).sample(count, seed, reuse=True)
        self._problem, self._plan = problem, plan
        self._scale, self._weight = typical_size(sample.y) or 1.0, float(sample.weights.sum())
        program = problem.program(sample, zero, zero, self._weight / rows.total_weight)
        self._program = program._replace(quantile=quantile)
        first = problem.cold_start if start is None else start @ problem.inverse
        self._method = InteriorPoint(self._program, first, self._scale)
        usual = self._weight * quantile * (1 - quantile) / self._method.point.barrier
        self._floor = MIN_CURVATURE * usual * problem.gram
        if start is None:
            self._follow_path(RESOLUTION * self._scale)
        # If this is true, a mass of rows lies on the fit.
        self.is_tied = start is None and self._method.point.undecided > UNDECIDED * rank

    def vertex(self) -> Floats:
        """Return the sample's exact fit, which on a mass of ties is often that of all the rows."""
        coef = self._method.point.coef
        found = by_simplex(self._program, coef)
        return self._untransformed(found.coef if found else coef)

    def guess(self, may_be_alike: bool = False) -> Guess:
        """Return a guess that is sized for the plan's band."""
        problem, sample, point = self._problem, self._program.rows, self._method.point
        rows, X, y, count = problem.rows, sample.X, sample.y, len(sample)
        sizes = np.abs(y - X @ point.coef)
        typical = typical_size(sizes * (sizes > 1000 * point.barrier) if self.is_tied else sizes)
        jitter = max(JITTER * typical, RESOLUTION * self._scale)
        if self.is_tied:  # Jitter makes the ties an ordinary problem on a tiny scale.
            y += jitter * sample.noise
            self._method = InteriorPoint(self._program, point.coef, jitter / 20)
            self._follow_path(1e-4 * jitter)
            sizes = np.abs(y - X @ (point := self._method.point).coef)

        normal = self._method.steps.normal_matrix(point) + self._floor
        density, root = float(self._method.densities.sum()) * rows.n / count, inverse_root(normal)
        variances, probes = squared_lengths(X, root, rows.n_jobs), root[:0]
        if self.is_tied or not (may_be_alike and _are_alike(variances, root, problem.gram)):
            probes = error_probes(root, mean_curvature := density * self._weight / rows.n)
            uncertainties = np.sqrt(variances * (mean_curvature / max(len(root), 1)))
            sizes /= CONSTANT_SHARE + (1 - CONSTANT_SHARE) * uncertainties
        # The barrier's kernel is too coarse to size the band, so count the sample's rows in it.
        edge = min(int(self._plan.size * count / rows.n) + len(normal) // 2, count - 1)
        sizes.partition(edge)
        density /= max(2 * density * sizes.item(edge) / self._plan.size, 0.01)
        inverse, coef = problem.inverse, self._untransformed(point.coef)
        curvature = inverse @ normal @ inverse.T * (rows.total_weight / self._weight)
        return Guess(coef, curvature, density, probes @ problem.transform, typical, jitter)

    def _follow_path(self, least: float) -> None:
        """Step until few rows are undecided, or until the barrier is under `least`."""
        point, floor, quantile = self._method.point, self._floor, self._plan.quantile
        for _ in range(MAX_STEPS):
            balanced = point.imbalance < 0.1 * min(quantile, 1 - quantile)
            decided = point.undecided <= UNDECIDED * len(floor) and point.barrier < self._scale
            if (balanced and decided) or point.barrier < least:
                break
            self._method.steps.advance(point, floor / point.barrier, Limits(1))

    def _untransformed(self, coef: Floats) -> Floats:
        coef, penalty = coef @ self._problem.transform, self._problem.penalty
        return np.where(penalty.positive, np.maximum(coef, 0), coef) if penalty else coef


def _are_alike(variances: Floats, root: Floats, gram: Floats) -> bool:
    """Tell whether the predictions are about equally uncertain, in the sample and outside it."""
    usual = variances.sum() / len(variances)
    return bool(variances.max() < ALIKE**2 * usual and np.vdot(root @ gram, root) < UNSEEN * usual)
