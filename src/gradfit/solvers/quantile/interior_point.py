"""The primal-dual interior-point method, for any program.

This is the Frisch-Newton method of Portnoy and Koenker (1997), started from any coefficients and
not from a feasible dual. A dense step costs n·p², so it is usually given only a sample or the rows
near the optimum. Where the optimum is not unique, it ends in the middle of the optimal set.
"""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.threads import sum_blocks
from gradfit.solvers.quantile.kernels import interior_point as kernels
from gradfit.solvers.quantile.kernels.columns import gram
from gradfit.solvers.quantile.kernels.interior_point import Limits
from gradfit.solvers.quantile.normal_equations import (
    RENEWED_COLUMNS,
    AugmentedRows,
    RenewedGram,
    gram_of,
)
from gradfit.solvers.quantile.polish import polished
from gradfit.solvers.quantile.program import PrimalDual, Program, typical_size

# A step with a smaller n·p² than this is over before a second thread could help.
SMALL_STEP = 20_000_000
# These shares of its diagonal are added to a general normal matrix, in a step and in balancing.
# They only still flat directions.
STEP_DAMPING, BALANCE_DAMPING = 1e-14, 1e-13
# This limit is far above the 10 to 40 steps that are usual.
MAX_STEPS = 300
# A rough fit has this many steps to cut its duals' imbalance to this share of the smaller bound.
ROUGH_STEPS, ROUGH_IMBALANCE = 120, 0.1
# Steps on a renewed normal matrix are given up after this many.
RENEWED_STEPS = 80
# Duals with a larger mean imbalance than this belong to no optimum.
BALANCED = 1e-10
# The last barrier is this share of the typical size of y. Steps converge quadratically by then.
FINAL_BARRIER = 1e-15
# Under a penalty, rounding can spoil the last steps. So each is judged from this barrier on, and
# they end at this error, or once so many in a row fail to improve on the best.
LATE_BARRIER, FINAL_ERROR, PATIENCE = 1e-6, 1e-14, 4
# A residual under this share of y's typical size, times its dual's slacks, is on its way to zero.
NEGLIGIBLE_RATIO = 1e-10
# A collapsed program's steps are damped by this share of the loss's curvature.
DAMPING = 1e-4
# A mean imbalance under this share of the smaller bound on the duals is rounding error.
ROUNDING = 1e-14
# A dual with less than this share of the most freedom is not worth its row's products.
MIN_FREEDOM = 1e-14
# Each round of balancing takes up what damping and clipping have left.
BALANCE_ROUNDS = 6


@dataclass
class Iterate:
    """A point on the way along the central path."""

    coef: Floats
    state: Floats  # It has the primal and dual variables of each row, as the kernels lay them out.
    barrier: float
    undecided: float = math.inf  # This many rows have not yet taken a side of the fit.
    objective: float = math.inf
    imbalance: float = 1.0  # This share of the first duals' imbalance is left.


class TileSteps:
    """Steps for a plain program, which one kernel takes on a transposed copy of its rows."""

    def __init__(self, program: Program, start: Floats, scale: float, ratios: Floats) -> None:
        self._program, self._n = program, len(program.rows)
        self._columns, state, barrier, self.least_objective = kernels.start(
            program.rows.table, start, program.quantile, scale, ratios
        )
        self.first = Iterate(start.copy(), state, barrier)
        self._row_scales = state[kernels.FACTOR, : self._n].copy()
        self.is_large = self._n * len(self._columns.filled) ** 2 > SMALL_STEP
        self.renewed: RenewedGram | None = None  # If it is set, it supplies the normal matrices.

    def normal_matrix(self, point: Iterate) -> Floats:
        if self.renewed:
            roots = point.state[kernels.ROOT, : self._n] * self._row_scales
            return self.renewed.at(roots * roots).copy()
        width = len(point.coef)
        return sum_blocks(
            lambda start, stop: gram(self._columns, width, point.state, kernels.ROOT, start, stop),
            self._n,
            len(self._columns.filled),
            self._program.n_jobs,
        )

    def advance(self, point: Iterate, damping: Floats | None, limits: Limits) -> int:
        """Take steps, damped as in `kernels.advance`, and return how many were allowed.

        Small steps run without a break. A large one shares its normal matrix among threads.
        """
        program, limits = self._program, limits._replace(steps=1) if self.is_large else limits
        damping = np.zeros((len(point.coef),) * 2) if damping is None else damping
        point.barrier, point.undecided, point.objective, point.imbalance = kernels.advance(
            self._columns,
            point.state,
            self._n,
            program.quantile,
            program.linear,
            point.coef,
            self.normal_matrix(point) if self.is_large else damping[:0],
            damping,
            limits,
            point.barrier,
            point.imbalance,
        )
        return limits.steps


class MatrixSteps:
    """Steps for sparse rows or a penalty. The normal equations are solved between the kernels."""

    def __init__(self, rows: AugmentedRows, start: Floats, scale: float) -> None:
        self._rows, self._start, self._n, none = rows, start, len(rows.y), np.empty(0)
        table = np.column_stack([rows.y - rows.predictions(start), rows.weights])
        _, state, barrier, self.least_objective = kernels.start(
            table, none, rows.program.quantile, scale, none
        )
        self.first = Iterate(start.copy(), state, barrier)
        self._ratios = self._earlier_ratios = np.zeros(self._n)
        self._negligible = NEGLIGIBLE_RATIO * scale

    @property
    def interpolated(self) -> Flags:
        """The rows whose residuals go to zero, as they shrink faster than their duals' slacks."""
        # Rounding can stall the last step, but by then such a ratio is negligible.
        return self._ratios < np.maximum(self._earlier_ratios, self._negligible)

    def normal_matrix(self, point: Iterate) -> Floats:
        """Return the part that comes from the program's own rows, which must be dense."""
        program = self._rows.program
        curvatures = point.state[kernels.ROOT, : len(program.rows)] ** 2
        return gram_of(program.rows.X, curvatures, program.n_jobs)

    def advance(self, point: Iterate, damping: Floats | None, limits: Limits) -> int:
        """Take one step. The factorisation has its own small damping, and needs no other."""
        rows, state, n, quantile = self._rows, point.state, self._n, self._rows.program.quantile
        solve = rows.factorise(state[kernels.ROOT, :n] ** 2, STEP_DAMPING)

        def direction() -> Floats:
            change = solve(rows.neg_gradient(point.coef, state[kernels.FACTOR, :n]))
            state[kernels.MOVE, :n] = rows.predictions(change)
            return change

        kernels.predict(state, n, quantile)
        direction()
        progress = kernels.correct(state, n, quantile)
        change = direction()
        # A ridge ties the duals to the coefficients, so both must take the same share of the step.
        primal, dual = kernels.take_step(state, n, progress, bool(rows.ridge.any()))
        point.coef += primal * change
        point.imbalance *= 1 - dual
        point.barrier, point.undecided, loss = kernels.weigh(state, n, quantile)
        moved, middle = point.coef - self._start, (point.coef + self._start) / 2
        point.objective = loss + (rows.ridge * (rows.program.origin + middle) - rows.linear) @ moved
        sizes = state[kernels.ABOVE, :n] + state[kernels.BELOW, :n]
        slacks = state[kernels.LOWER_SLACK, :n] * state[kernels.UPPER_SLACK, :n]
        self._ratios, self._earlier_ratios = sizes / slacks, self._ratios
        return 1


class _Ending(NamedTuple):
    coef: Floats
    duals: Floats
    interpolated: Flags
    error: float


class InteriorPoint:
    """The method's state on one program. `scale` is the typical size of y.

    A start close to the optimum comes with `ratios`, which say how much further each row may have
    to move than is usual.
    """

    def __init__(
        self, program: Program, start: Floats, scale: float, ratios: Floats | None = None
    ) -> None:
        self._program, self._scale = program, scale
        self.steps: TileSteps | MatrixSteps
        if program.is_plain:
            self.steps = TileSteps(program, start, scale, np.empty(0) if ratios is None else ratios)
        else:
            self.steps = MatrixSteps(self._rows, start, scale)
        self.point = self.steps.first

    @cached_property
    def _rows(self) -> AugmentedRows:
        return AugmentedRows(self._program)

    @property
    def densities(self) -> Floats:
        """Each row's share of the curvature is a kernel estimate of its density at the fit."""
        return self.point.state[kernels.CURVATURE, : len(self._program.rows)]

    def approach(self, floor: Floats, undecided: float, least: float, most: float) -> None:
        """Step until so few rows are undecided, with a barrier between the last two limits.

        `floor` is added to each normal matrix.
        """
        quantile, point, taken = self._program.quantile, self.point, 0
        imbalance = ROUGH_IMBALANCE * min(quantile, 1 - quantile)
        limits = Limits(ROUGH_STEPS, least, -math.inf, most, float(undecided), imbalance)
        while taken < limits.steps and not (taken and _has_ended(point, limits)):
            taken += self.steps.advance(point, floor, limits)

    def solve(self, damping: Floats | None = None) -> PrimalDual:
        """Step until the gap is rounding error, or until there proves to be no minimum.

        `damping` is added to each normal matrix and fades with the barrier. It lets the steps run
        away, and not stall, in a direction that has a linear term and no rows.
        """
        steps, quantile = self.steps, self._program.quantile
        goal = FINAL_BARRIER * self._scale * min(quantile, 1 - quantile)
        limits = Limits(MAX_STEPS, goal, -math.inf if damping is None else steps.least_objective)
        damping = None if damping is None else damping / self.point.barrier
        is_wide = len(self.point.coef) >= RENEWED_COLUMNS
        if is_wide and isinstance(steps, TileSteps) and steps.is_large:
            first = deepcopy(self.point)
            steps.renewed = RenewedGram(self._program.rows.X, self._program.n_jobs)
            found = self._follow_path(damping, limits._replace(steps=RENEWED_STEPS))
            if found.bounded or self.point.objective <= limits.objective:
                return found
            # Among ties the barrier can outrun such inexact steps, so go back to where they began.
            self.point, steps.renewed = first, None
        return self._follow_path(damping, limits)

    def _follow_path(self, damping: Floats | None, limits: Limits) -> PrimalDual:
        point, program, scale = self.point, self._program, self._scale
        best, taken, stale = None, 0, 0
        while taken < limits.steps and stale < PATIENCE:
            taken += self.steps.advance(point, damping, limits)
            if point.barrier <= (LATE_BARRIER * scale if program.penalty else limits.barrier):
                last, stale = self._ending(), stale + 1
                if not best or last.error < best.error:
                    best, stale = last, 0
            if _has_ended(point, limits) or (best and best.error < FINAL_ERROR):
                break
        if best is None or point.objective <= limits.objective:
            return PrimalDual(point.coef, self._ending().duals[: len(program.rows)], False)
        duals, imbalance = _balanced(self._rows, best.coef, best.duals, scale)
        found = PrimalDual(best.coef, duals[: len(program.rows)], imbalance < BALANCED)
        if program.penalty and program.penalty.squared.any():
            return polished(program, program.penalty, found, best.interpolated, scale)
        return found

    def _ending(self) -> _Ending:
        """Read a solution off the path, which only comes close to the kinks of a penalty."""
        point, program, rows, scale = self.point, self._program, self._rows, self._scale
        duals = kernels.duals(point.state, len(rows.y), program.quantile)
        if not (program.penalty and isinstance(self.steps, MatrixSteps)):
            return _Ending(point.coef, duals, np.empty(0, bool), 0.0)
        interpolated, at_kink = np.split(self.steps.interpolated, [len(program.rows)])
        origin, barrier = program.origin, abs(point.barrier)  # Rounding can take it under zero.
        if not rows.ridge.any():  # No polish would undo a wrong guess.
            at_kink &= (origin + point.coef)[rows.kinked] ** 2 < 100 * barrier * scale
        coef = np.where(program.penalty.positive, np.maximum(point.coef, -origin), point.coef)
        coef[rows.kinked[at_kink]] = -origin[rows.kinked[at_kink]]
        error = (2 * barrier + np.abs(coef - point.coef).sum()) / scale
        error += _imbalance(rows, point.coef, duals, scale)[1]
        return _Ending(coef, duals, interpolated, error)


def _has_ended(point: Iterate, limits: Limits) -> bool:
    measures = point.barrier, point.undecided, point.objective, point.imbalance
    return bool(kernels.has_ended.py_func(limits, *measures))  # type: ignore[attr-defined]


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
    return method.solve(DAMPING * curvature)


def _imbalance(
    rows: AugmentedRows, coef: Floats, duals: Floats, scale: float
) -> tuple[Floats, float]:
    """Return the objective's negative gradient under these duals, and its mean size."""
    imbalance = rows.neg_gradient(coef, rows.weights * duals)
    sizes = np.abs(imbalance)
    # Under a ridge, an imbalance adds only its square to the gap.
    sizes *= sizes / np.maximum(sizes, rows.ridge * scale + 1e-300)
    return imbalance, float(np.sqrt(sizes @ sizes) / rows.weights.sum())


def _balanced(
    rows: AugmentedRows, coef: Floats, duals: Floats, scale: float
) -> tuple[Floats, float]:
    """Return duals that are closer to X'Wd = 0, and the mean size of their imbalance.

    The last steps solve equations that are all but singular, which can leave a rare level with an
    imbalance that no certificate accepts. The duals inside their bounds absorb it by least squares.
    """
    quantile, (imbalance, size) = rows.program.quantile, _imbalance(rows, coef, duals, scale)
    for _ in range(BALANCE_ROUNDS):
        if not size > ROUNDING * min(quantile, 1 - quantile):
            break
        freedom = (quantile - duals) * (duals - (quantile - 1))
        freedom[rows.weights * freedom < MIN_FREEDOM * (rows.weights * freedom).max()] = 0
        step = rows.factorise(rows.weights * freedom, BALANCE_DAMPING, scale)(imbalance)
        moved = np.clip(duals - freedom * rows.predictions(step), quantile - 1, quantile)
        imbalance, smaller = _imbalance(rows, coef, moved, scale)
        if not smaller < size:
            break
        duals, size = moved, smaller
    return duals, size
