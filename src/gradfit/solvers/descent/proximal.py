"""What the proximal methods share: a working set of columns, a line search and the damping.

A method proposes new coefficients for the working set, and the search keeps as much of that step as
lowers the objective. The duality gap says when to sharpen a surrogate, and when to stop.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Objective, Point

# The damping is relative to the typical curvature. It starts at the first of these values, never
# falls under the second, and changes by the third as a factor after each step.
FIRST_DAMPING, MIN_DAMPING, DAMPING_FACTOR = 1e-2, 1e-14, 8.0
# A Hessian is kept for as long as each step leaves no more than this share of the gap.
KEPT_HESSIAN_PROGRESS = 0.05
# Objectives that differ by this share cannot be told apart, so their duality gaps decide.
TIE = 1e-13
# Each stage narrows the bend of a surrogate by this factor.
NARROWING = 4.0
# The line search halves a step at most this many times.
MAX_BACKTRACKS = 25


class Subproblem(NamedTuple):
    """A point, with the parts of it and of the penalty that belong to the working set."""

    point: Point
    coef: Floats
    neg_gradient: Floats
    penalty: Penalty


def typical_curvature(criterion: LossFunction, spread: float) -> float:
    """Return a rough second derivative of the loss, for residuals of size `spread`."""
    low, high = criterion.derivatives(np.array([-spread, spread]))
    return abs(float(high - low)) / (2 * spread) or 1 / spread


class ProximalMethod(ABC):
    # A step must gain this share of what its slope promised.
    _sufficient_decrease = 0.0

    def __init__(self, objective: Objective) -> None:
        assert objective.problem
        self._objective, self._problem = objective, objective.problem
        self._spread, self._columns = objective.spread, self._problem.first_columns()
        self._is_squared, self._has_grown = objective.criterion.family is SQUARED, True
        self._damping = MIN_DAMPING if self._is_squared else FIRST_DAMPING

    @abstractmethod
    def _forget_hessian(self) -> None:
        """Drop what was measured of the curvature, which no longer holds."""

    @abstractmethod
    def _propose(self, subproblem: Subproblem) -> Floats:
        """Return new coefficients for the working set."""

    def _project(self, coef: Floats, subproblem: Subproblem) -> Floats:
        """Return what to try in place of `coef`, which lies on the way to the proposal."""
        return coef

    def _report(self, point: Point, length: float, gap: float) -> Step:
        """Describe the last epoch to the driver."""
        return Step(point, length, gap, point.coef[None])

    def epochs(self, coef: Floats) -> Iterator[Step]:
        objective = self._objective
        point = self._at(coef, objective.first_surrogate(self._spread))
        while not point.objective:  # The start fits perfectly.
            yield Step(point, size=0.0, gap=0.0)
        while True:
            point, length = self._step(point)
            yield self._report(point, length, objective.with_duality_gap(point).gap)

    def _step(self, point: Point) -> tuple[Point, float]:
        """Return a better point and the share of the step that was kept, or this point and zero."""
        criterion = self._objective.criterion
        if point.excess < 2 * point.smoothing_bias and point.surrogate != criterion:
            point = self._at(point.coef, criterion.smoothed(point.surrogate.width / NARROWING))
            self._forget_hessian()
        self._grow_working_set(point)
        columns = self._columns
        better, length = self._line_search(
            Subproblem(
                point, point.coef[columns], point.neg_gradient[columns], self._penalty.on(columns)
            )
        )
        if length == 1:
            self._damping = max(self._damping / DAMPING_FACTOR, MIN_DAMPING)
        else:
            raised = self._damping * (DAMPING_FACTOR / max(length, 0.01))
            self._damping = min(max(raised, 1e-6), 1e6)
        if not better.excess < KEPT_HESSIAN_PROGRESS * point.excess:
            self._forget_hessian()
        return better, length

    def _grow_working_set(self, point: Point) -> None:
        problem, penalty, columns = self._problem, self._penalty, self._columns
        wanted = point.coef != 0
        wanted[columns] = True
        if len(problem.joining(penalty, point.neg_gradient, columns, 1.0)):
            wanted[problem.joining(penalty, point.neg_gradient, columns)] = True
        self._has_grown = bool(wanted.sum() > len(columns))
        if self._has_grown:
            self._columns = np.flatnonzero(wanted)
            vars(self).pop("_rows", None)
            self._forget_hessian()

    def _line_search(self, subproblem: Subproblem) -> tuple[Point, float]:
        point, coef, neg_gradient, penalty = subproblem
        target, before = self._propose(subproblem), point.surrogate_objective
        promise = (
            float(neg_gradient @ (target - coef)) + penalty.value(coef) - penalty.value(target)
        )
        for length in (0.5**k for k in range(MAX_BACKTRACKS)):
            moved = target if length == 1 else coef + length * (target - coef)
            moved = self._problem.expand(self._project(moved, subproblem), self._columns)
            trial = self._at(moved, point.surrogate)
            if abs(trial.surrogate_objective - before) < TIE * abs(before):
                return (trial, length) if trial.excess < point.excess else (point, 0.0)
            needed = self._sufficient_decrease * length * max(promise, 0.0)
            if trial.surrogate_objective < before - needed:
                return trial, length
            if self._sufficient_decrease and promise < 0:
                break
        return point, 0.0

    @property
    def _penalty(self) -> Penalty:
        assert self._objective.penalty
        return self._objective.penalty

    @cached_property
    def _rows(self) -> Rows:
        """The rows with only the columns of the working set."""
        return self._problem.rows_of(self._columns)

    def _at(self, coef: Floats, surrogate: LossFunction) -> Point:
        point = self._objective.at(coef, surrogate)
        excess = self._problem.excess(self._penalty, coef, point.surrogate_loss, point.neg_gradient)
        return point._replace(excess=excess)

    def _damping_diagonal(self, surrogate: LossFunction) -> Floats:
        curvature = typical_curvature(surrogate, self._spread)
        return self._damping * curvature * self._problem.spreads[self._columns] ** 2

    def _span(self, surrogate: LossFunction) -> float:
        """Return the half-width over which a Hessian takes the rise of the loss's derivative."""
        if self._is_squared:
            return self._spread
        return 0.01 * (surrogate.width or 1e-3 * self._spread)
