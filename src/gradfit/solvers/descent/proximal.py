"""What the proximal methods share: a working set of columns, a line search and the duality gap.

A method proposes new coefficients for the working set, and the search keeps as much of that step as
lowers the objective. A loss with a kink or a narrow bend starts smoothed, and is sharpened as the
fit settles.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gradfit.losses.criterion import SIGMOID, SQUARED, Criterion
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import smoothing_bias
from gradfit.solvers.problem import Optimum, Problem

# Damping beside the usual curvature: at first, at least, and its factor after each step.
FIRST_DAMPING, LEAST_DAMPING, DAMPING_FACTOR = 1e-2, 1e-14, 8.0
# A curvature is kept for as long as each step cuts the gap by this factor.
STILL_GOOD = 0.05
# Objectives this close cannot be told apart, so their gaps decide.
LEVEL = 1e-13
NARROWING, MAX_CUTS = 4.0, 25


class Point(NamedTuple):
    """A plane under a loss that stands in for the real one, and may be the real one."""

    real: Optimum
    stand_in: Criterion
    value: float  # The stand-in's objective.
    excess: float  # Its own duality gap.
    blur: float  # What the difference between the two losses adds to that.


class ProximalMethod(ABC):
    """`spread` is a typical residual of the fit with no slopes."""

    _sufficient = 0.0  # The share of the gain that its slope promises, which a step must make.

    def __init__(self, problem: Problem, spread: float) -> None:
        self.problem, self.spread, self.columns = problem, spread, problem.first_columns()
        self._grown = True
        self._rows: Rows | None = None
        self._damping = LEAST_DAMPING if problem.criterion.kind == SQUARED else FIRST_DAMPING

    @abstractmethod
    def forget_curvature(self) -> None:
        """Drop what was measured of the curvature, which no longer holds."""

    @abstractmethod
    def _proposal(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        """New coefficients for the working set, to which the last three arguments belong."""

    def _projected(self, moved: Floats, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        """The coefficients to try for a point `moved` on the way from `coef` to the proposal."""
        return moved

    def first_stand_in(self) -> Criterion:
        criterion = self.problem.criterion
        return criterion.softened(
            max(self.spread, 2 * criterion.width * (criterion.kind == SIGMOID))
        )

    def at(self, coef: Floats, stand_in: Criterion, penalty: Penalty) -> Point:
        problem, criterion = self.problem, self.problem.criterion
        value, loss, pull, _ = found = problem.rows.evaluate(stand_in, coef, criterion)
        blur = smoothing_bias(criterion, stand_in, found)
        real = problem.judged(penalty, coef, loss, pull, blur)
        excess = problem.excess(penalty, coef, value, pull)
        return Point(real, stand_in, value + penalty.value(coef), excess, blur)

    def admit(self, point: Point, penalty: Penalty) -> None:
        """Let any columns that are due join the working set."""
        problem, real = self.problem, point.real
        wanted = real.coef != 0
        wanted[self.columns] = True
        if len(problem.joining(penalty, real.pull, self.columns, 1.0)):
            wanted[problem.joining(penalty, real.pull, self.columns)] = True
        self._grown = bool(wanted.sum() > len(self.columns))
        if self._grown:
            self.columns = np.flatnonzero(wanted)
            self._rows = None
            self.forget_curvature()

    @property
    def rows(self) -> Rows:
        """Of the working set."""
        if self._rows is None:
            self._rows = self.problem.rows_of(self.columns)
        return self._rows

    def usual_curvature(self, stand_in: Criterion) -> float:
        """Roughly, of one row's loss."""
        rise = np.diff(stand_in.slopes(np.array([-self.spread, self.spread])))[0]
        return abs(float(rise)) / (2 * self.spread) or 1 / self.spread

    def step(self, point: Point, penalty: Penalty) -> tuple[Point, float]:
        """A better point and the share of the step that led to it, or the same point and zero."""
        if point.excess < 2 * point.blur and point.stand_in != self.problem.criterion:
            sharper = self.problem.criterion.softened(point.stand_in.width / NARROWING)
            point = self.at(point.real.coef, sharper, penalty)
            self.forget_curvature()
        self.admit(point, penalty)
        columns = self.columns
        coef, pull, own = point.real.coef[columns], point.real.pull[columns], penalty.on(columns)
        target = self._proposal(point, coef, pull, own)
        promised = float(pull @ (target - coef)) + own.value(coef) - own.value(target)
        for length in 0.5 ** np.arange(MAX_CUTS):
            moved = target if length == 1 else coef + length * (target - coef)
            moved = self._projected(moved, coef, pull, own)
            trial = self.at(self.problem.spread_out(moved, columns), point.stand_in, penalty)
            level = abs(trial.value - point.value) < LEVEL * abs(point.value)
            needed = self._sufficient * length * max(promised, 0.0)
            if trial.excess < point.excess if level else trial.value < point.value - needed:
                break
            if level or (self._sufficient and promised < 0):
                trial, length = point, 0.0
                break
        else:
            trial, length = point, 0.0
        factor = 1 / DAMPING_FACTOR if length == 1 else DAMPING_FACTOR / max(length, 0.01)
        self._damping = min(
            max(self._damping * factor, LEAST_DAMPING if length == 1 else 1e-6), 1e6
        )
        if not trial.excess < STILL_GOOD * point.excess:
            self.forget_curvature()
        return trial, float(length)

    def _damper(self, stand_in: Criterion) -> Floats:
        return (
            self._damping * self.usual_curvature(stand_in) * self.problem.spreads[self.columns] ** 2
        )

    def _span(self, stand_in: Criterion) -> float:
        """Over which a slope's rise is taken."""
        return (
            self.spread
            if stand_in.kind == SQUARED
            else 0.01 * (stand_in.width or 1e-3 * self.spread)
        )
