"""The primal-dual interior-point method, for any program.

This is the Frisch-Newton method of Portnoy and Koenker (1997), started from any coefficients and
not from a feasible dual. A dense step costs n·p², so it is usually given only a sample or the rows
near the optimum. Where the optimum is not unique, it ends in the middle of the optimal set.
"""

import math
from copy import deepcopy

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.augmented import AugmentedRows
from gradfit.solvers.quantile.balance import balanced
from gradfit.solvers.quantile.kernels import interior_point as kernels
from gradfit.solvers.quantile.newton import Limits, MatrixSteps, TileSteps
from gradfit.solvers.quantile.polish import polished
from gradfit.solvers.quantile.program import PrimalDual, Program, typical_size
from gradfit.solvers.quantile.renewed_gram import RENEWED_COLUMNS, RenewedGram

# This limit is far above the 10 to 40 steps that are usual.
MAX_STEPS = 300
# Steps on a renewed normal matrix are given up after this many.
RENEWED_STEPS = 80
# Duals with a larger mean imbalance than this belong to no optimum.
BALANCED = 1e-10
# The last barrier is this share of the typical size of y. Steps converge quadratically by then.
FINAL_BARRIER = 1e-15
# Under a penalty, rounding stalls the steps and spoils the duals not far below this barrier.
PENALISED_BARRIER = 1e-14
# A collapsed program's steps are damped by this share of the loss's curvature.
DAMPING = 1e-4


class InteriorPoint:
    """The method's state on one program. `scale` is the typical size of y.

    A start close to the optimum comes with `ratios`, which say how much further each row may have
    to move than is usual.
    """

    def __init__(
        self, program: Program, start: Floats, scale: float, ratios: Floats | None = None
    ) -> None:
        self._program, self._scale, self._rows = program, scale, AugmentedRows(program)
        self.steps: TileSteps | MatrixSteps
        if program.is_plain:
            self.steps = TileSteps(program, start, scale, np.empty(0) if ratios is None else ratios)
        else:
            self.steps = MatrixSteps(self._rows, start, scale)
        self.point = self.steps.first

    @property
    def densities(self) -> Floats:
        """Each row's share of the curvature is a kernel estimate of its density at the fit."""
        return self.point.state[kernels.CURVATURE, : len(self._program.rows)]

    def solve(self, damping: Floats | None = None) -> PrimalDual:
        """Step until the gap is rounding error, or until there proves to be no minimum.

        `damping` is added to each normal matrix and fades with the barrier. It lets the steps run
        away, and not stall, in a direction that has a linear term and no rows.
        """
        steps, quantile = self.steps, self._program.quantile
        goal = FINAL_BARRIER * self._scale * min(quantile, 1 - quantile)
        goal = goal if self._program.penalty is None else PENALISED_BARRIER * self._scale
        limits = Limits(MAX_STEPS, goal, -math.inf if damping is None else steps.least_objective)
        damping = None if damping is None else damping / self.point.barrier
        if (
            isinstance(steps, TileSteps)
            and steps.is_large
            and len(self.point.coef) >= RENEWED_COLUMNS
        ):
            first = deepcopy(self.point)
            steps.renewed = RenewedGram(self._program.rows.X, self._program.n_jobs)
            found = self._follow_path(damping, limits._replace(steps=RENEWED_STEPS))
            if found.bounded or self.point.objective <= limits.objective:
                return found
            # Among ties the barrier can outrun such inexact steps, so go back to where they began.
            self.point, steps.renewed = first, None
        return self._follow_path(damping, limits)

    def _follow_path(self, damping: Floats | None, limits: Limits) -> PrimalDual:
        point, program, taken = self.point, self._program, 0
        while taken < limits.steps:
            taken += self.steps.advance(point, damping, limits)
            if not (point.barrier > limits.barrier and point.objective > limits.objective):
                break
        duals, imbalance = kernels.duals(point.state, len(self._rows.y), program.quantile), math.inf
        if point.barrier <= limits.barrier:
            duals, imbalance = balanced(self._rows, point.coef, duals, self._scale)
        found = PrimalDual(point.coef, duals[: len(program.rows)], imbalance < BALANCED)
        if program.penalty is None or not isinstance(self.steps, MatrixSteps):
            return found

        # The path only comes close to a kink, so the coefficients that end there are put on it.
        interpolated, at_kink = np.split(self.steps.interpolated, [len(program.rows)])
        origin, kinked, has_ridge = program.origin, self._rows.kinked, self._rows.ridge.any()
        if not has_ridge:  # No polish would undo a wrong guess.
            at_kink &= (origin + point.coef)[kinked] ** 2 < 100 * limits.barrier * self._scale
        coef = np.where(program.penalty.positive, np.maximum(point.coef, -origin), point.coef)
        coef[kinked[at_kink]] = -origin[kinked[at_kink]]
        found = found._replace(coef=coef)
        return (
            polished(program, program.penalty, found, interpolated, self._scale)
            if has_ridge
            else found
        )


def by_interior_point(program: Program, start: Floats) -> PrimalDual:
    """Solve a program that has no linear term, and so has a minimum."""
    found = InteriorPoint(program, start, typical_size(program.rows.y) or 1.0).solve()
    return found._replace(bounded=True)


def collapsed_by_interior_point(
    program: Program, start: Floats, curvature: Floats, bandwidths: Floats
) -> PrimalDual:
    """Solve on a band's rows from a close start, where the loss has about this curvature."""
    scale = typical_size(program.rows.y) or 1.0
    method = InteriorPoint(program, start, scale, bandwidths / typical_size(bandwidths))
    if (found := method.solve(DAMPING * curvature)).bounded:
        return found
    # Go only as far as it takes to see which collapsed rows are in the way.
    step, furthest = np.nan_to_num(found.coef - start), 8 * scale * program.rows.weights.sum()
    share = math.sqrt(furthest / max(float(step @ curvature @ step), furthest))
    return found._replace(coef=start + share * step)
