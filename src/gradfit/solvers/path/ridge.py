"""Least squares under a squared penalty alone, from the columns' products with one another.

The free columns are eliminated and the others scaled to the same penalty, so that a strength only
shifts the diagonal.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.kernels.symmetric import symmetric_product
from gradfit.solvers.linalg.shifted import Shifted
from gradfit.solvers.linalg.tiled import ROUGH_SIZE, factorised, refined, tiled_gram
from gradfit.solvers.path.gram import Gram
from gradfit.solvers.problem import FEW_COLUMNS, GRAM_COLUMNS, PenalisedProblem

# Without a Gram matrix each free column costs a pass, so there may be only this many.
MAX_FREE_COLUMNS = 50
# The solver aims at this share of the tolerance, or of its square where steps are cheap.
TOLERANCE_SHARE = 0.01


def ridge_scales(problem: PenalisedProblem) -> Floats:
    """Return factors that give the penalised columns one penalty, and make the others zero."""
    penalised = problem.penalised
    return np.sqrt(2 / np.where(penalised, problem.unit.squared, np.inf))


class ColumnRidge:
    """The normal equations of a ridge. Without a mean Gram matrix, each product is a pass."""

    @staticmethod
    def suits(problem: PenalisedProblem, gram: Gram | None) -> bool:
        if gram is None:
            return problem.suits_sweeps and problem.free.sum() <= MAX_FREE_COLUMNS
        return isinstance(gram, np.ndarray) and problem.usable.sum() > FEW_COLUMNS

    def __init__(self, problem: PenalisedProblem, gram: Floats | None) -> None:
        self._problem, self._gram, self._scales = problem, gram, ridge_scales(problem)
        self._penalised = np.flatnonzero(self._scales)
        self._free = free = np.flatnonzero(problem.free)
        sizes, width = problem.sizes[free, None], problem.rows.width
        if gram is None:
            self._with_y = _half_neg_gradient(problem, np.zeros(width))
            products = [self._gram_times(np.arange(width) == j) for j in free]
            self._with_free = np.array(products).reshape(-1, width)
        else:
            self._with_y, self._with_free = gram[-1, :-1], gram[free, :-1]
        # Every column and y are regressed on the free columns, which leaves a Schur complement.
        sides = np.column_stack([self._with_free, self._with_y[free]]) / sizes
        fitted = np.linalg.lstsq(self._with_free[:, free] / sizes / sizes.T, sides)[0] / sizes
        self._columns_on_free, self._y_on_free = fitted[:, :-1], fitted[:, -1]
        self._null_loss = float(problem.y_size**2 - self._y_on_free @ self._with_y[free])
        right = self._scales * (self._with_y - self._y_on_free @ self._with_free)
        matrix = None if gram is None else self._schur_complement
        self._system = Shifted(self._schur_times, right[self._penalised], matrix)

    def coefs(self, alphas: Sequence[float], tol: float) -> Floats | None:
        """Return a row for each strength, or None if rounding would spoil them."""
        problem, loss = self._problem, self._null_loss
        is_cheap = self._gram is not None or len(self._penalised) <= problem.max_gram_columns
        allowed = TOLERANCE_SHARE * (tol**2 if is_cheap else tol) * min(alphas)
        solutions = self._system.solutions(
            alphas, lambda square, gain: square <= allowed * max(loss - gain, 1e-6 * loss)
        )
        if solutions is None:
            return None
        coefs = problem.expand(solutions, self._penalised) * self._scales
        coefs[:, self._free] = self._y_on_free - coefs @ self._columns_on_free.T
        return coefs

    def _schur_times(self, slopes: Floats) -> Floats:
        coef = self._problem.expand(slopes, self._penalised) * self._scales
        coef[self._free] = -(self._columns_on_free @ coef)
        return (self._scales * self._gram_times(coef))[self._penalised]

    def _schur_complement(self) -> Floats:
        assert self._gram is not None
        kept, scales = self._penalised, self._scales[self._penalised]
        explained = self._with_free[:, kept].T @ self._columns_on_free[:, kept]
        return (self._gram[np.ix_(kept, kept)] - explained) * np.outer(scales, scales)

    def _gram_times(self, coef: Floats) -> Floats:
        if self._gram is not None:
            return symmetric_product(self._gram, coef)
        # The product is a change in the gradient. Predictions far larger than y lose it no digits.
        factor = 10 * self._problem.y_size / np.linalg.norm(coef * self._problem.sizes)
        return (self._with_y - _half_neg_gradient(self._problem, factor * coef)) / factor


def ridge_by_refinement(problem: PenalisedProblem, alpha: float) -> Floats | None:
    """Solve many dense columns by a Gram matrix in single precision, and refine that by passes."""
    rows, usable = problem.rows, problem.usable
    if not (rows.traits.in_memory and ROUGH_SIZE <= rows.width <= GRAM_COLUMNS):
        return None
    ridge = alpha * problem.unit.squared / 2
    scales = usable / np.sqrt(np.where(usable, problem.sizes**2 + ridge, 1))
    factors = np.append(scales, 1 / problem.y_size) / np.sqrt(rows.total_weight)
    gram = tiled_gram(rows, factors, np.float32)
    matrix, right = gram[:-1, :-1], problem.y_size * gram[-1, :-1].astype(np.float64)
    matrix[np.diag_indices(rows.width)] += ridge * scales**2 + ~usable

    def residual(solution: Floats) -> Floats:
        coef = solution * scales
        return scales * (_half_neg_gradient(problem, coef) - ridge * coef)

    solve = factorised(matrix, rows.n_jobs)
    solution = None if solve is None else refined(solve, residual, right)
    return None if solution is None else solution[None] * scales


def _half_neg_gradient(problem: PenalisedProblem, coef: Floats) -> Floats:
    """Return the columns' mean products with the residuals."""
    return problem.rows.evaluate(problem.criterion, coef, problem.criterion).neg_gradient / 2
