"""Proximal SVRG (Xiao and Zhang 2014): stochastic and mini-batch descent under a penalty.

Each update takes one batch's gradient, less that batch's gradient where the epoch started, plus
that of all the rows there. The penalty's proximal map follows. Nothing else moves the coefficients:
the line search only chooses how much of an epoch's change to keep.

Updates are preconditioned by the loss's curvature on the working set, so the proximal map is taken
in that metric too, by a warm active-set method. That costs the square of the set's size for each
update. A large set therefore starts with a diagonal preconditioner, under which the map is a soft
threshold and sparse rows cost only their entries. Such epochs make up for the columns' correlations
with momentum: each starts some way further along the last one's change.
"""

from dataclasses import replace

import numpy as np

from gradfit.losses.criterion import SQUARED
from gradfit.penalty import Penalty
from gradfit.rows import Stride
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.proximal import Point, ProximalMethod
from gradfit.solvers.descent.stochastic import FASTER, SLOWER, fastest_pace
from gradfit.solvers.problem import FEW_COLUMNS, Problem

# The least share of the highest rate. Below it, an epoch that fails is not failing from noise.
LEAST_SHARE = 1e-2
# Rows enter and leave a loss's bend during an epoch, so its curvature is averaged over this many
# of the bend's widths, and damped by at least this much where no row is near.
WIDTHS, LEAST_DAMPING = 2.0, 1e-6
# After this many epochs in a row that were kept whole, each one narrows that span by this factor.
# Otherwise a heavy row just outside the bend would keep the steps short for ever.
SETTLED, NARROWER = 5, 0.5
# The Newton steps that an epoch's updates add up to at most, under a diagonal preconditioner.
DIAGONAL_PACE = 100.0
# After k epochs that were kept whole, the momentum is k / (k + this), as in Nesterov's method.
MOMENTUM_DELAY = 3
# An epoch's other work for each row, in the multiplications that the full metric costs an update.
ROW_COST = 2000
# A coefficient that an epoch has shrunk by this factor was set to zero, but for rounding.
ROUNDING = 1e-14


class ProximalSVRG(ProximalMethod):
    """`stride` gives the batch size, the shuffles and the number of updates to record."""

    _sufficient = 0.2  # An epoch that overshoots to the other side of the optimum is cut back.

    def __init__(self, problem: Problem, spread: float, stride: Stride) -> None:
        super().__init__(problem, spread)
        self._stride, self._share, self._epochs = stride, 1.0, 0
        self._curvature: Floats | None = None
        self._widths = WIDTHS
        # The last epoch's change, and the number of epochs in a row that were kept whole.
        self._last_change, self._streak = np.zeros(problem.rows.width), 0
        # The last epoch's rate, and the coefficients after its recorded updates.
        self.rate, self.updates = 0.0, np.empty((0, problem.rows.width))

    def forget_curvature(self) -> None:
        if self._grown or self.problem.criterion.kind != SQUARED:
            self._curvature = None

    def step(self, point: Point, penalty: Penalty) -> tuple[Point, float]:
        before = point.real.coef
        point, length = super().step(point, penalty)
        self._last_change = point.real.coef - before
        self._streak = self._streak + 1 if length == 1 else 0
        self._widths = self._widths * NARROWER if self._streak > SETTLED else WIDTHS
        self._share = min(max(self._share * (FASTER if length == 1 else SLOWER), LEAST_SHARE), 1)
        self._epochs += 1
        return point, length

    def _proposal(self, point: Point, coef: Floats, pull: Floats, penalty: Penalty) -> Floats:
        if not len(coef):
            return coef
        stride = replace(self._stride, anchor=pull, penalty=penalty)
        stride = (self._full if self._metric_pays() else self._diagonal)(stride, point, coef)
        change, _, updates = self.rows.epoch(point.stand_in, coef, stride)
        self.rate, self.updates = stride.rate, np.zeros((len(updates), self.problem.rows.width))
        self.updates[:, self.columns] = coef + updates
        self._stride = replace(self._stride, record=stride.record - len(updates))
        return np.where(np.abs(coef + change) > ROUNDING * np.abs(coef), coef + change, 0.0)

    def _metric_pays(self) -> bool:
        """Whether the set is small, or diagonal epochs have cost as much as a full one would."""
        size = len(self.columns)
        spent = self._epochs * ROW_COST * self._stride.batch_size
        return size <= FEW_COLUMNS or (size**2 <= spent and size <= self.problem.most_in_gram)

    def _full(self, stride: Stride, point: Point, coef: Floats) -> Stride:
        rows, stand_in = self.rows, point.stand_in
        if self._curvature is None:
            span = max(self._span(stand_in), self._widths * stand_in.width)
            self._curvature = rows.curvature(stand_in, coef, span)
        if stand_in.kind != SQUARED:
            self._damping = max(self._damping, LEAST_DAMPING)
        pace = self._share * fastest_pace(rows.n, len(coef), stride.batch_size)
        return replace(
            stride,
            rate=pace * stride.batch_size / rows.n,
            scales=np.zeros(len(coef)),
            metric=self._curvature + np.diag(self._damper(stand_in)),
        )

    def _diagonal(self, stride: Stride, point: Point, coef: Floats) -> Stride:
        stand_in, size, count = point.stand_in, stride.batch_size, len(coef)
        span = self._span(stand_in)
        usual = self.usual_curvature(stand_in)
        peak = max(float(np.ptp(stand_in.slopes(np.array([-span, span])))) / (2 * span), usual)
        rate = min(size / (count * peak), DIAGONAL_PACE * size / (self.rows.n * usual), 1 / usual)
        momentum = self._streak / (self._streak + MOMENTUM_DELAY)
        ahead = coef + momentum * self._last_change[self.columns]
        assert stride.penalty is not None
        return replace(
            stride,
            rate=self._share * rate,
            scales=1 / self.problem.sizes[self.columns] ** 2,
            lead=np.where(stride.penalty.kinked & (ahead * coef <= 0), 0.0, ahead) - coef,
        )
