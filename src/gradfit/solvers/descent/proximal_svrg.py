"""Proximal SVRG (Xiao and Zhang 2014): stochastic and mini-batch descent under a penalty.

Each update takes one batch's gradient, less that batch's gradient where the epoch started, plus
that of all the rows there. The penalty's proximal map follows. Nothing else moves the coefficients:
the line search only chooses how much of an epoch's change to keep.

Updates are preconditioned by the loss's Hessian on the working set, so the proximal map is taken
in that metric too, by a warm active-set method. That costs the square of the set's size for each
update. A large set therefore starts with a diagonal preconditioner, under which the map is a soft
threshold and sparse rows cost only their entries. Such epochs make up for the columns' correlations
with momentum: each starts some way further along the last one's change.
"""

from dataclasses import replace

import numpy as np

from gradfit.rows import EpochSettings, Trail
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Objective, Point
from gradfit.solvers.descent.proximal import ProximalMethod, Subproblem, typical_curvature
from gradfit.solvers.descent.svrg import SLOW_DOWN, SPEED_UP, highest_pace
from gradfit.solvers.penalised_problem import FEW_COLUMNS

# Under this share of the highest rate, an epoch that fails is not failing from noise.
MIN_RATE_SHARE = 1e-2
# Rows enter and leave a loss's bend during an epoch, so its Hessian is averaged over this many
# of the bend's widths, and damped by at least this much where no row is near.
SPAN_WIDTHS, MIN_DAMPING = 2.0, 1e-6
# After this many epochs in a row that were kept whole, each one narrows that span by this factor.
# Otherwise a heavy row just outside the bend would keep the steps short for ever.
SETTLED_EPOCHS, SPAN_NARROWING = 5, 0.5
# Under a diagonal preconditioner, an epoch's updates add up to this many Newton steps at most.
DIAGONAL_PACE = 100.0
# After k epochs that were kept whole, the momentum is k / (k + this), as in Nesterov's method.
MOMENTUM_DELAY = 3
# An epoch's other work on each row costs about this many of the full metric's multiplications.
ROW_COST = 2000
# A coefficient that an epoch has shrunk by this factor was set to zero, but for rounding.
ROUNDING = 1e-14


class ProximalSVRG(ProximalMethod):
    """`settings` gives the batch size, the shuffles and the number of updates to record."""

    _sufficient_decrease = 0.2  # An epoch that overshoots to the far side of the optimum is cut.

    def __init__(self, objective: Objective, settings: EpochSettings) -> None:
        super().__init__(objective)
        self._settings, self._rate_share, self._span_widths = settings, 1.0, SPAN_WIDTHS
        self._hessian: Floats | None = None
        self._epochs = self._whole_epochs_in_a_row = 0
        self._last_rate, self._last_change = 0.0, np.zeros(objective.rows.width)
        self._last_updates = np.empty((0, objective.rows.width))
        self._last_trail: Trail = ()

    def _forget_hessian(self) -> None:
        if self._has_grown or not self._is_squared:
            self._hessian = None

    def _report(self, point: Point, length: float, gap: float) -> Step:
        return Step(point, self._last_rate, gap, self._last_updates, self._last_trail)

    def _step(self, point: Point) -> tuple[Point, float]:
        better, length = super()._step(point)
        self._epochs += 1
        self._last_change = better.coef - point.coef
        self._whole_epochs_in_a_row = self._whole_epochs_in_a_row + 1 if length == 1 else 0
        has_settled = self._whole_epochs_in_a_row > SETTLED_EPOCHS
        self._span_widths = self._span_widths * SPAN_NARROWING if has_settled else SPAN_WIDTHS
        share = self._rate_share * (SPEED_UP if length == 1 else SLOW_DOWN)
        self._rate_share = min(max(share, MIN_RATE_SHARE), 1)
        return better, length

    def _propose(self, subproblem: Subproblem) -> Floats:
        point, coef, neg_gradient, penalty = subproblem
        if not len(coef):
            return coef
        precondition = self._with_hessian if self._hessian_pays() else self._with_diagonal
        settings = replace(precondition(subproblem), anchor=neg_gradient, penalty=penalty)
        result = self._rows.run_epoch(point.surrogate, coef, settings)
        self._last_rate, change = settings.rate, result.change
        self._last_updates, self._last_trail = result.recorded(
            lambda moved: self._problem.expand(coef + moved, self._columns)
        )
        left = settings.recorded_updates - len(result.updates)
        self._settings = replace(self._settings, recorded_updates=left, traced=False)
        return np.where(np.abs(coef + change) > ROUNDING * np.abs(coef), coef + change, 0.0)

    def _hessian_pays(self) -> bool:
        """Tell whether the set is small, or diagonal epochs have cost as much as a full one."""
        size, spent = len(self._columns), self._epochs * ROW_COST * self._settings.batch_size
        return size <= FEW_COLUMNS or (size**2 <= spent and size <= self._problem.max_gram_columns)

    def _with_hessian(self, subproblem: Subproblem) -> EpochSettings:
        rows, surrogate, coef = self._rows, subproblem.point.surrogate, subproblem.coef
        batch_size = self._settings.batch_size
        if self._hessian is None:
            span = max(self._span(surrogate), self._span_widths * surrogate.width)
            self._hessian = rows.hessian(surrogate, coef, span)
        if not self._is_squared:
            self._damping = max(self._damping, MIN_DAMPING)
        pace = self._rate_share * highest_pace(rows.n, len(coef), batch_size)
        return replace(
            self._settings,
            rate=pace * batch_size / rows.n,
            preconditioner=np.zeros(len(coef)),
            metric=self._hessian + np.diag(self._damping_diagonal(surrogate)),
        )

    def _with_diagonal(self, subproblem: Subproblem) -> EpochSettings:
        surrogate, coef = subproblem.point.surrogate, subproblem.coef
        size, span = self._settings.batch_size, self._span(surrogate)
        typical = typical_curvature(surrogate, self._spread)
        rise = float(np.ptp(surrogate.derivatives(np.array([-span, span]))))
        peak = max(rise / (2 * span), typical)
        paced = DIAGONAL_PACE * size / (self._rows.n * typical)
        momentum = self._whole_epochs_in_a_row / (self._whole_epochs_in_a_row + MOMENTUM_DELAY)
        ahead = coef + momentum * self._last_change[self._columns]
        ahead[subproblem.penalty.kinked & (ahead * coef <= 0)] = 0.0
        return replace(
            self._settings,
            rate=self._rate_share * min(size / (len(coef) * peak), paced, 1 / typical),
            preconditioner=1 / self._problem.sizes[self._columns] ** 2,
            initial_change=ahead - coef,
        )
