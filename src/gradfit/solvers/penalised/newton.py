"""Proximal Newton steps on a working set (Lee, Sun and Saunders 2014), for any loss with a slope.

Each step minimises the penalty plus a damped quadratic model of the loss: exactly if the set has a
Gram matrix, and otherwise by conjugate gradients with the signs held. A loss with a kink or a
narrow bend starts blunt, and is sharpened as the plane settles.
"""

from typing import NamedTuple

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import SIGMOID, SQUARED, UNIFORM, USER, Criterion
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.solvers.iterative.objective import UNKNOWN_BLUR
from gradfit.solvers.penalised.problem import Optimum, Problem
from gradfit.solvers.quadratic import Quadratic

# Damping beside the usual curvature: at first, at least, and its factor after each step.
FIRST_DAMPING, LEAST_DAMPING, DAMPING_FACTOR = 1e-2, 1e-14, 8.0
# A curvature is kept for as long as each step cuts the gap by this factor.
STILL_GOOD = 0.05
# Objectives this close cannot be told apart, so their gaps decide.
LEVEL = 1e-13
NARROWING, MAX_CUTS = 4.0, 25
# Conjugate gradients stop at this share of the first pull, or after this many products.
FORCING, MOST_PRODUCTS = 0.02, 100


class Point(NamedTuple):
    """A plane under a loss that stands in for the real one, and may be the real one."""

    real: Optimum
    stand_in: Criterion
    value: float  # The stand-in's objective.
    excess: float  # Its own duality gap.
    blur: float  # What the difference between the two losses adds to that.


class Newton:
    """`spread` is a typical residual of the fit with no slopes."""

    def __init__(self, problem: Problem, spread: float) -> None:
        self.problem, self.spread, self.columns = problem, spread, problem.first_columns()
        self._rows: Rows | None = None
        self._quadratic: Quadratic | None = None
        self._damping = LEAST_DAMPING if problem.criterion.kind == SQUARED else FIRST_DAMPING

    def first_stand_in(self) -> Criterion:
        criterion = self.problem.criterion
        return criterion.softened(
            max(self.spread, 2 * criterion.width * (criterion.kind == SIGMOID))
        )

    def at(self, coef: Floats, stand_in: Criterion, penalty: Penalty) -> Point:
        problem, criterion = self.problem, self.problem.criterion
        value, loss, pull, paired = problem.rows.evaluate(stand_in, coef, criterion)
        blur = abs(value - loss) * (UNKNOWN_BLUR if criterion.kind == USER else 1)
        if criterion.has_kink and stand_in.kind == UNIFORM:  # Its slopes are a dual solution.
            blur = max(loss - paired, 0.0)
        real = problem.judged(penalty, coef, loss, pull, blur)
        excess = problem.excess(penalty, coef, value, pull)
        return Point(real, stand_in, value + penalty.value(coef), excess, blur)

    def working_rows(self, point: Point, penalty: Penalty) -> Rows:
        """The rows of the working set, after any columns that are due have joined it."""
        problem, real = self.problem, point.real
        new = np.setdiff1d(np.flatnonzero(real.coef), self.columns)
        if len(problem.joining(penalty, real.pull, self.columns, 1.0)):
            new = np.union1d(new, problem.joining(penalty, real.pull, self.columns))
        if len(new) or self._rows is None:
            self.columns, self._quadratic = np.union1d(self.columns, new), None
            self._rows = problem.rows_of(self.columns)
        return self._rows

    def forget_curvature(self) -> None:
        self._quadratic = None

    def usual_curvature(self, stand_in: Criterion) -> float:
        """Roughly, of one row's loss."""
        rise = np.diff(stand_in.slopes(np.array([-self.spread, self.spread])))[0]
        return abs(float(rise)) / (2 * self.spread) or 1 / self.spread

    def step(self, point: Point, penalty: Penalty) -> tuple[Point, float]:
        """A better point and the share of the step that led to it, or the same point and zero."""
        if point.excess < 2 * point.blur and point.stand_in != self.problem.criterion:
            sharper = self.problem.criterion.softened(point.stand_in.width / NARROWING)
            point, self._quadratic = self.at(point.real.coef, sharper, penalty), None
        rows, columns = self.working_rows(point, penalty), self.columns
        coef, pull, own = point.real.coef[columns], point.real.pull[columns], penalty.on(columns)
        solve = self._by_gram if len(columns) <= self.problem.most_in_gram else self._by_products
        target = solve(rows, point.stand_in, coef, pull, own)
        for length in 0.5 ** np.arange(MAX_CUTS):
            moved = target if length == 1 else coef + length * (target - coef)
            if solve == self._by_products:  # Its step may cross zero, where the penalty turns.
                moved = _with_signs(moved, np.where(coef != 0, coef, pull), own)
            trial = self.at(self.problem.spread_out(moved, columns), point.stand_in, penalty)
            level = abs(trial.value - point.value) < LEVEL * abs(point.value)
            if trial.excess < point.excess if level else trial.value < point.value:
                break
            if level:
                trial, length = point, 0.0
                break
        else:
            trial, length = point, 0.0
        factor = 1 / DAMPING_FACTOR if length == 1 else DAMPING_FACTOR / max(length, 0.01)
        self._damping = min(
            max(self._damping * factor, LEAST_DAMPING if length == 1 else 1e-6), 1e6
        )
        if not trial.excess < STILL_GOOD * point.excess:
            self._quadratic = None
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

    def _by_gram(
        self, rows: Rows, stand_in: Criterion, coef: Floats, pull: Floats, penalty: Penalty
    ) -> Floats:
        if self._quadratic is None:
            curvature = rows.curvature(stand_in, coef, self._span(stand_in))
            self._quadratic = Quadratic(curvature + np.diag(self._damper(stand_in)), coef)
        return self._quadratic.minimum(pull, penalty, coef)

    def _by_products(
        self, rows: Rows, stand_in: Criterion, coef: Floats, pull: Floats, penalty: Penalty
    ) -> Floats:
        moving = (coef != 0) | (penalty.strength(pull) > penalty.absolute)
        signs = np.sign(np.where(coef != 0, coef, pull))
        rest = (pull - penalty.absolute * signs - penalty.squared * coef) * moving
        sizes, diagonal = self.problem.sizes[self.columns], penalty.squared + self._damper(stand_in)
        scales = 1 / (self.usual_curvature(stand_in) * sizes**2 + diagonal)
        step, direction = np.zeros(len(coef)), scales * rest
        energy = first = rest @ direction
        for _ in range(MOST_PRODUCTS):
            if energy <= FORCING**2 * first:
                break
            nudge = self._span(stand_in) / np.linalg.norm(direction * sizes)
            bend = (pull - rows.evaluate(stand_in, coef + nudge * direction, stand_in).pull) / nudge
            bend = (bend + diagonal * direction) * moving
            if (curvature := direction @ bend) <= 0:
                return coef + (step if step.any() else direction)
            step, rest = step + energy / curvature * direction, rest - energy / curvature * bend
            before, energy = energy, rest @ (scales * rest)
            direction = scales * rest + energy / before * direction
        return coef + step


def _with_signs(coef: Floats, signs: Floats, penalty: Penalty) -> Floats:
    crossed = (coef * signs < 0) | (penalty.positive & (coef < 0))
    return np.where(penalty.kinked & crossed, 0.0, coef)
