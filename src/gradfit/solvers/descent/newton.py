"""Proximal Newton steps on a working set (Lee, Sun and Saunders 2014), for any loss with a slope.

Each step minimises the penalty plus a damped quadratic model of the loss: exactly if the set has a
Gram matrix, by coordinate descent on sparse rows, and otherwise by conjugate gradients with the
signs held.
"""

from collections.abc import Callable

import numpy as np

from gradfit.losses.criterion import SQUARED
from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.proximal import Point, ProximalMethod
from gradfit.solvers.linalg.coordinates import Coordinates
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.problem import Problem

# Conjugate gradients stop at this share of the first pull, or after this many products.
FORCING, MOST_PRODUCTS = 0.02, 100
# Coordinate descent stops there too while the model may change, and otherwise this far inside the
# tolerance. After this many sweeps, it gives way to a Gram matrix if the set may have one.
INSIDE, MOST_SWEEPS = 0.1, 300


class Newton(ProximalMethod):
    def __init__(self, problem: Problem, spread: float, tol: float = 1.0) -> None:
        super().__init__(problem, spread)
        self._tol, self._stalled = tol, False
        self._coordinates: Coordinates | None = None
        self._quadratic: Quadratic | None = None

    def forget_curvature(self) -> None:
        self._quadratic = None

    def _proposal(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        if self._grown:
            self._coordinates = None
        return self._solver()(point, coef, pull, penalty)

    def _projected(self, moved: Floats, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        """A step by conjugate gradients may cross zero, where the penalty turns."""
        if self._solver() != self._by_products:
            return moved
        signs = np.where(coef != 0, coef, pull)
        crossed = (moved * signs < 0) | (penalty.positive & (moved < 0))
        return np.where(penalty.kinked & crossed, 0.0, moved)

    def _solver(self) -> Callable[[Point, Floats, Floats, Penalty], Floats]:
        problem = self.problem
        small = len(self.columns) <= problem.most_in_gram
        if problem.takes_coordinates and len(self.columns) and problem.unit.kinked.any():
            quick = problem.criterion.kind == SQUARED and not self._stalled
            return self._by_coordinates if quick or not small else self._by_gram
        return self._by_gram if small else self._by_products

    def _by_gram(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        if self._quadratic is None:
            stand_in = point.stand_in
            curvature = self.rows.curvature(stand_in, coef, self._span(stand_in))
            self._quadratic = Quadratic(curvature + np.diag(self._damper(stand_in)), coef)
        return self._quadratic.minimum(pull, penalty, coef)

    def _by_coordinates(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        rows, stand_in = self.problem.rows, point.stand_in
        exact = stand_in.kind == SQUARED
        if self._coordinates is None or not exact:
            root = rows.curvature_root(
                stand_in, point.real.coef, self._span(stand_in), self.columns
            )
            self._coordinates = Coordinates(root, False, rows.has_intercept)
        share, damper = FORCING, self._damper(stand_in)
        if exact and not (self._grown and len(self.columns) < self.problem.usable.sum()):
            share = min(share, INSIDE * self._tol / max(point.real.gap, self._tol))
        target = self._coordinates.minimum(pull, penalty, coef, (0, share), MOST_SWEEPS, damper)
        self._stalled |= self._coordinates.stalled
        return target

    def _by_products(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        rows, stand_in = self.rows, point.stand_in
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
