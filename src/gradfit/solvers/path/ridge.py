"""Least squares under a squared penalty alone, from the columns' products with one another.

The free columns are eliminated and the others scaled to the same penalty, so that a strength only
shifts the diagonal.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.kernels.symmetric import symmetric_product
from gradfit.solvers.linalg.shifted import Shifted
from gradfit.solvers.linalg.tiled import ROUGH_SIZE, factorised, refined, tiled_gram
from gradfit.solvers.problem import FEW_COLUMNS, GRAM_COLUMNS, Problem

# Without a Gram matrix each free column costs a pass, so there may be only this many.
FREE_COLUMNS = 50
# The gap that is aimed at, beside the tolerance where steps are dear and its square where not.
INSIDE = 0.01


def is_ridge(problem: Problem, alphas: Sequence[float]) -> bool:
    held = problem.usable & ~problem.free
    return not problem.unit.kinked.any() and min(alphas) > 0 and bool(held.any())


def ridge_scales(problem: Problem) -> Floats:
    """Times these, the penalised columns all have the same penalty, and the others are zero."""
    held = problem.usable & ~problem.free
    return held * np.sqrt(2 / np.where(held, problem.unit.squared, 1))


class ColumnRidge:
    """`gram` has the mean products of the columns and y. Without it, each step is a pass."""

    @staticmethod
    def suits(problem: Problem, gram: Any) -> bool:
        if gram is None:
            return problem.takes_coordinates and problem.free.sum() <= FREE_COLUMNS
        return isinstance(gram, np.ndarray) and problem.usable.sum() > FEW_COLUMNS

    def __init__(self, problem: Problem, gram: Floats | None) -> None:
        self._problem, self._gram, self._scales = problem, gram, ridge_scales(problem)
        self._free = free = np.flatnonzero(problem.free)
        sizes, width = problem.sizes[free, None], problem.rows.width
        if gram is None:
            self._product, self._first = self._by_pass, self._half_pull(np.zeros(width))
            units = (np.arange(width) == j for j in free)
            cross = np.array([self._by_pass(unit) for unit in units]).reshape(-1, width)
        else:
            self._product = partial(symmetric_product, gram)
            self._first, cross = gram[-1, :-1], gram[free, :-1]
        sides = np.column_stack([cross, self._first[free]]) / sizes
        taken = np.linalg.lstsq(cross[:, free] / sizes / sizes.T, sides)[0] / sizes
        self._cross, self._taken, self._level = cross, taken[:, :-1], taken[:, -1]
        self._loss = problem.y_size**2 - self._level @ self._first[free]
        self._held = np.flatnonzero(self._scales)
        right = (self._scales * (self._first - self._level @ cross))[self._held]
        self._system = Shifted(self._apply, right, None if gram is None else self._matrix)

    def planes(self, alphas: Sequence[float], tol: float) -> Floats | None:
        exact = self._gram is not None or len(self._held) <= self._problem.most_in_gram
        allowed = INSIDE * (tol**2 if exact else tol) * min(alphas)
        solutions = self._system.solutions(
            alphas,
            lambda square, gain: square <= allowed * max(self._loss - gain, 1e-6 * self._loss),
        )
        if solutions is None:
            return None
        planes = np.zeros((len(alphas), len(self._scales)))
        planes[:, self._held] = solutions * self._scales[self._held]
        planes[:, self._free] = self._level - planes @ self._taken.T
        return planes

    def _apply(self, slopes: Floats) -> Floats:
        coef = self._problem.spread_out(slopes, self._held) * self._scales
        coef[self._free] = -(self._taken @ coef)
        return (self._scales * self._product(coef))[self._held]

    def _matrix(self) -> Floats:
        assert self._gram is not None
        held, scales = self._held, self._scales[self._held]
        left = self._gram[np.ix_(held, held)] - self._cross[:, held].T @ self._taken[:, held]
        return left * np.outer(scales, scales)

    def _half_pull(self, coef: Floats) -> Floats:
        criterion = self._problem.criterion
        return self._problem.rows.evaluate(criterion, coef, criterion).pull / 2

    def _by_pass(self, coef: Floats) -> Floats:
        """From a change in the pull. A plane that is large beside y loses no digits to it."""
        factor = 10 * self._problem.y_size / np.linalg.norm(coef * self._problem.sizes)
        return (self._first - self._half_pull(factor * coef)) / factor


def plane_by_refinement(problem: Problem, alpha: float) -> Floats | None:
    """For many dense columns: a Gram matrix in single precision, and passes that correct for it."""
    rows, usable, criterion = problem.rows, problem.usable, problem.criterion
    if not (rows.is_at_hand and ROUGH_SIZE <= rows.width <= GRAM_COLUMNS):
        return None
    ridge = alpha * problem.unit.squared / 2
    scales = usable / np.sqrt(np.where(usable, problem.sizes**2 + ridge, 1))
    columns = np.append(scales, 1 / problem.y_size) / np.sqrt(rows.total_weight)
    gram = tiled_gram(rows, columns, np.float32)
    matrix, first = gram[:-1, :-1], problem.y_size * gram[-1, :-1].astype(np.float64)
    matrix[np.diag_indices(rows.width)] += ridge * scales**2 + ~usable

    def residual(own: Floats) -> Floats:
        coef = own * scales
        return scales * (rows.evaluate(criterion, coef, criterion).pull / 2 - ridge * coef)

    solve = factorised(matrix, rows.n_jobs)
    found = None if solve is None else refined(solve, residual, first)
    return None if found is None else found[None] * scales
