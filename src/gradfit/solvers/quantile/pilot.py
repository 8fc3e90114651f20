"""A first guess from a random sample of the rows, by a few interior-point steps."""

import numpy as np

from gradfit.rows import squared_lengths
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import UNRESOLVED
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.collapse import first_band
from gradfit.solvers.quantile.interior_point import InteriorPoint
from gradfit.solvers.quantile.program import Program, QuantileProblem, typical_size
from gradfit.solvers.quantile.smoothing import CONSTANT_SHARE, JITTER, BandPlan, Guess, error_probes

# The sample has this share of a first band's rows. More shorten the first descent step.
SAMPLE = 0.8
# The sample's fit stops once this many rows for each column are on neither side of it.
UNDECIDED = 10
# Every direction gets this share of the usual curvature, even a level that the sample missed.
MIN_CURVATURE = 0.05
# Jitter and residuals under this share of y's typical size would drown in rounding.
RESOLUTION = 1e-12
# A residual under this many times the last barrier is on its way to zero.
TIED = 1000
# Rows are alike if none is this many times as uncertain as usual, and if all the rows are on
# average no more than this many times as variable as the sample's. Probes would only add noise.
ALIKE, UNSEEN = 2.5, 1.2


class Pilot:
    """A rough fit to a sample, at the plan's quantile. A `start` takes the place of that fit.

    The steps need no orthonormal columns, and are quicker if those of a category keep their zeros.
    Only a penalty has them rescaled.
    """

    def __init__(
        self, problem: QuantileProblem, plan: BandPlan, seed: int, start: Floats | None = None
    ) -> None:
        rows, basis, penalty = problem.rows, problem.basis, problem.program_penalty
        self._problem, self._plan, rank = problem, plan, len(problem.transform)
        self._units = units = problem.scales if penalty else np.ones(rows.width)
        drawn = rows.transformed(problem.transform) if penalty else rows
        sample = drawn.sample(int(SAMPLE * first_band(rows, rank)), seed, reuse=True)
        self._scale, self._weight = typical_size(sample.y) or 1.0, float(sample.weights.sum())
        penalty, zero = penalty and penalty.times(self._weight / rows.total_weight), 0 * units
        self._program = Program(sample, plan.quantile, zero, zero, penalty, rows.n_jobs)
        first = self._cold_start() if start is None else start / units
        self._method = method = InteriorPoint(self._program, first, self._scale)
        usual = self._weight * plan.quantile * (1 - plan.quantile) / method.point.barrier
        assert basis.gram is not None
        self._gram = basis.gram[:-1, :-1] * units * units[:, None]
        self._floor = MIN_CURVATURE * usual * self._gram
        if rank < rows.width:  # This keeps the coefficients of redundant columns at zero.
            self._floor += np.diag(self._floor.diagonal() * basis.redundant)
        if start is None:
            method.approach(self._floor, UNDECIDED * rank, RESOLUTION * self._scale, self._scale)
        # If this is true, a mass of rows lies on the fit.
        self.is_tied = start is None and method.point.undecided > UNDECIDED * rank

    def on_ties(self) -> Floats:
        """Return a tied fit that passes exactly through its ties. It is often the optimum."""
        problem, sample, coef = self._problem, self._program.rows, self._coef()
        if problem.penalty:
            return coef
        residuals = sample.y - sample.X @ coef
        is_tied = np.abs(residuals) <= TIED * self._method.point.barrier
        X = sample.X[is_tied]
        root = inverse_root(X.T @ X, problem.basis.redundant, UNRESOLVED)
        return coef + root @ (residuals[is_tied] @ X) @ root

    def guess(self, may_be_alike: bool = False) -> Guess:
        """Return a guess that is sized for the plan's band."""
        problem, sample, point = self._problem, self._program.rows, self._method.point
        rows, X, y, count = problem.rows, sample.X, sample.y, len(sample)
        sizes, rank = np.abs(y - X @ point.coef), len(problem.transform)
        typical = typical_size(sizes * (sizes > TIED * point.barrier) if self.is_tied else sizes)
        jitter = max(JITTER * typical, RESOLUTION * self._scale)
        if self.is_tied:  # Jitter makes the ties an ordinary problem on a tiny scale.
            y += jitter * sample.noise
            self._method = InteriorPoint(self._program, point.coef, jitter / 20)
            self._method.approach(self._floor, UNDECIDED * rank, 1e-4 * jitter, self._scale)
            sizes = np.abs(y - X @ (point := self._method.point).coef)

        normal = self._method.steps.normal_matrix(point) + self._floor
        density = float(self._method.densities.sum()) * rows.n / count
        root = inverse_root(normal, None if problem.penalty else problem.basis.redundant)
        probes = error_probes(root, density * self._weight / rows.n)
        variances = squared_lengths(X, probes, rows.n_jobs)
        if may_be_alike and not self.is_tied and _are_alike(variances, probes, self._gram):
            probes = probes[:0]
        else:
            sizes /= CONSTANT_SHARE + (1 - CONSTANT_SHARE) * np.sqrt(variances)
        # The barrier's kernel is too coarse to size the band, so count the sample's rows in it.
        sizes.partition(edge := min(int(self._plan.size * count / rows.n) + rank // 2, count - 1))
        density /= max(2 * density * sizes.item(edge) / self._plan.size, 0.01)
        units = self._units
        curvature = normal / units / (units * (self._weight / rows.total_weight))[:, None]
        return Guess(self._coef(), curvature, density, probes * units, typical, jitter)

    def _cold_start(self) -> Floats:
        """Move any intercept to the quantile at once, which saves most of the steps in a tail."""
        problem, sample = self._problem, self._program.rows
        coef = problem.cold_start @ problem.transform / self._units
        if problem.rows.has_intercept:
            residuals = sample.y - sample.X @ coef
            residuals.partition(place := int(self._plan.quantile * (len(sample) - 1)))
            coef[0] += residuals[place] / self._units[0]
        return coef

    def _coef(self) -> Floats:
        coef, problem = self._method.point.coef * self._units, self._problem
        if problem.penalty:
            return np.where(problem.penalty.positive, np.maximum(coef, 0), coef)
        return coef * ~problem.basis.redundant


def _are_alike(variances: Floats, probes: Floats, gram: Floats) -> bool:
    """Tell whether the predictions are about equally uncertain, in the sample and outside it."""
    usual = variances.sum() / len(variances)
    if not variances.max() < ALIKE**2 * usual:
        return False
    return bool(np.vdot(probes @ gram, probes) < UNSEEN * usual)
