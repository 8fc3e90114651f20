"""Proximal Newton steps on a working set (Lee, Sun and Saunders 2014), for any smooth loss.

Each step minimises the penalty plus a damped quadratic model of the loss: exactly if the set has a
Gram matrix, by coordinate descent on sparse rows, and otherwise by conjugate gradients with the
signs held.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.proximal import ProximalMethod, Subproblem, typical_curvature
from gradfit.solvers.linalg.coordinates import Coordinates
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.penalised_problem import Optimum

# An inexact solve of the model stops at this share of its first residual.
FORCING = 0.02
# If the model is the loss itself, coordinate descent goes on to this share of the tolerance.
TOLERANCE_SHARE = 0.1
# Conjugate gradients take at most this many Hessian products.
MAX_PRODUCTS = 100
# After this many sweeps, coordinate descent gives way to a Gram matrix if the set may have one.
MAX_SWEEPS = 300
# `minimise` gives up after this many steps, or after a few failures in a row.
MAX_STEPS, MAX_FAILURES = 500, 4


class ProximalNewton(ProximalMethod):
    def __init__(self, objective: Objective, tol: float) -> None:
        super().__init__(objective)
        self._tol, self._has_stalled = tol, False
        self._coordinates: Coordinates | None = None
        self._quadratic: Quadratic | None = None

    def minimise(self, objective: Objective, start: Floats | None) -> Optimum:
        """Solve at another strength with no history. The working set and the damping carry over."""
        self._objective, surrogate = objective, objective.criterion
        self._forget_hessian()
        if start is None or surrogate.has_kink:
            surrogate = objective.first_surrogate(self._spread)
        with np.errstate(all="ignore"):
            point = self._at(objective.intercept_only() if start is None else start, surrogate)
            optimum, failures = objective.with_duality_gap(point), 0
            for _ in range(MAX_STEPS):
                if optimum.gap <= self._tol or failures == MAX_FAILURES:
                    break
                point, length = self._step(point)
                optimum, failures = objective.with_duality_gap(point), 0 if length else failures + 1
        return optimum

    def _forget_hessian(self) -> None:
        self._quadratic = None

    @property
    def _has_room_for_gram(self) -> bool:
        return len(self._columns) <= self._problem.max_gram_columns

    @property
    def _may_sweep(self) -> bool:
        problem = self._problem
        return bool(problem.suits_sweeps and len(self._columns) and problem.unit.kinked.any())

    def _propose(self, subproblem: Subproblem) -> Floats:
        if self._has_grown:
            self._coordinates = None
        sweeps_are_quick = self._is_squared and not self._has_stalled
        if self._may_sweep and (sweeps_are_quick or not self._has_room_for_gram):
            return self._by_coordinate_descent(subproblem)
        if self._has_room_for_gram:
            return self._by_active_set(subproblem)
        return self._by_conjugate_gradients(subproblem)

    def _project(self, coef: Floats, subproblem: Subproblem) -> Floats:
        """Stop at zero any coefficient that conjugate gradients took across the penalty's kink."""
        if self._may_sweep or self._has_room_for_gram:
            return coef
        penalty = subproblem.penalty
        crossed = (coef * _orthant(subproblem) < 0) | (penalty.positive & (coef < 0))
        return np.where(penalty.kinked & crossed, 0.0, coef)

    def _by_active_set(self, subproblem: Subproblem) -> Floats:
        point, coef, neg_gradient, penalty = subproblem
        if self._quadratic is None:
            hessian = self._rows.hessian(point.surrogate, coef, self._span(point.surrogate))
            damping = np.diag(self._damping_diagonal(point.surrogate))
            self._quadratic = Quadratic(hessian + damping, coef)
        return self._quadratic.minimum(neg_gradient, penalty, coef)

    def _by_coordinate_descent(self, subproblem: Subproblem) -> Floats:
        point, coef, neg_gradient, penalty = subproblem
        problem, surrogate, columns = self._problem, point.surrogate, self._columns
        if self._coordinates is None or not self._is_squared:
            entries = problem.rows.entries
            assert entries is not None
            root = entries.hessian_root(surrogate, point.coef, self._span(surrogate), columns)
            self._coordinates = Coordinates(root, False, problem.rows.has_intercept)
        share, may_grow = FORCING, self._has_grown and len(columns) < problem.usable.sum()
        if self._is_squared and not may_grow:
            gap = self._objective.with_duality_gap(point).gap
            share = min(share, TOLERANCE_SHARE * self._tol / max(gap, self._tol))
        target = self._coordinates.minimum(
            neg_gradient, penalty, coef, (0, share), MAX_SWEEPS, self._damping_diagonal(surrogate)
        )
        self._has_stalled |= self._coordinates.stalled
        return target

    def _by_conjugate_gradients(self, subproblem: Subproblem) -> Floats:
        """Each Hessian product is a finite difference of gradients, and so costs one pass."""
        point, coef, neg_gradient, penalty = subproblem
        surrogate, sizes = point.surrogate, self._problem.sizes[self._columns]
        moving = (coef != 0) | (penalty.strength(neg_gradient) > penalty.absolute)
        signs = _orthant(subproblem)
        residual = (neg_gradient - penalty.absolute * signs - penalty.squared * coef) * moving
        diagonal = penalty.squared + self._damping_diagonal(surrogate)
        preconditioner = 1 / (typical_curvature(surrogate, self._spread) * sizes**2 + diagonal)
        step, direction = np.zeros(len(coef)), preconditioner * residual
        norm = first_norm = residual @ direction
        for _ in range(MAX_PRODUCTS):
            if norm <= FORCING**2 * first_norm:
                break
            nudge = self._span(surrogate) / np.linalg.norm(direction * sizes)
            nudged = self._rows.evaluate(surrogate, coef + nudge * direction, surrogate)
            product = ((neg_gradient - nudged.neg_gradient) / nudge + diagonal * direction) * moving
            if (curvature := direction @ product) <= 0:
                return coef + (step if step.any() else direction)
            step = step + norm / curvature * direction
            residual = residual - norm / curvature * product
            last_norm, norm = norm, residual @ (preconditioner * residual)
            direction = preconditioner * residual + norm / last_norm * direction
        return coef + step


def _orthant(subproblem: Subproblem) -> Floats:
    """Return the sign that each coefficient has, or would get if it left zero."""
    return np.sign(np.where(subproblem.coef != 0, subproblem.coef, subproblem.neg_gradient))
