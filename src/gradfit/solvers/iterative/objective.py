"""The mean loss as a descent sees it: its value, its slope, and a preconditioner from a sample."""

import math
from dataclasses import dataclass

import numpy as np

from gradfit.arrays import Flags, Floats
from gradfit.losses.criterion import SIGMOID, SQUARED, USER, Criterion
from gradfit.rows import Rows, Subset
from gradfit.solvers.basis import WELL_CONDITIONED, Basis, find_basis, inverse_root, sampled_basis
from gradfit.solvers.redundancy import wide_basis
from gradfit.solvers.result import LOSS_FLOOR, relative_gap

# A sample's rows must measure the curvature of a loss that bends only near zero, so the slope's
# rise is taken over a span that holds this many of them for each column.
IN_SPAN = 30
# The least curvature in any direction, beside the usual, when steps are as long as a residual.
# Without it a direction in which no row bends would get an endless step.
LEAST_CURVATURE = 0.1
# A gap is the Newton decrement times this, since the curvature behind it is an estimate.
MARGIN = 4.0


@dataclass(frozen=True)
class Point:
    """A plane under a loss that stands in for the real one, and may be the real one."""

    coef: Floats
    stand_in: Criterion
    value: float  # Of the stand-in.
    loss: float  # The real loss.
    pull: Floats  # Minus the stand-in's gradient.
    blur: float  # How far the stand-in's optimum may be above the real one, in real loss.


@dataclass(frozen=True)
class Prior:
    """Earlier rows, reduced to a quadratic around their own optimum."""

    coef: Floats
    curvature: Floats  # For each unit of the present rows' weight.


class Sample:
    """Some rows in memory, with a basis for the columns of all the rows."""

    def __init__(
        self, rows: Rows, count: int, seed: int, shortest: bool | None, standardize: bool
    ) -> None:
        """`shortest` is as for `wide_basis`. None asks for a Gram matrix however few the rows."""
        self.subset: Subset = rows.sample(count if 2 * count < rows.n else rows.n, seed)
        self.basis: Basis
        if rows.n < rows.width and shortest is not None:
            self.basis = wide_basis(rows, shortest, standardize)
        elif 2 * count < rows.n:
            self.basis = sampled_basis(rows, self.subset)
        else:
            self.basis = find_basis(rows)

    def residuals(self, coef: Floats) -> Floats:
        return self.subset.y - self.subset.X @ coef

    def quantile(self, values: Floats, level: float) -> float:
        weights = self.subset.weights
        if weights.min() == weights.max():
            place = min(int(level * len(values)), len(values) - 1)
            return float(np.partition(values, place)[place])
        return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))

    def mean(self, values: Floats | Flags) -> float:
        return float(values @ self.subset.weights / self.subset.weights.sum())

    def spread(self, residuals: Floats) -> float:
        """The median size of the residuals that are not rounding error, or else any size."""
        sizes = np.abs(residuals)
        on_plane = self.mean(sizes <= 1e-12 * self.mean(np.abs(self.subset.y)))
        if on_plane > 1 - 1e-12:
            return 1e-6 * self.mean(np.abs(self.subset.y)) or 1.0
        return self.quantile(sizes, (1 + on_plane) / 2)


class Objective:
    def __init__(
        self, rows: Rows, sample: Sample, criterion: Criterion, prior: Prior | None = None
    ) -> None:
        self.rows, self.sample, self.criterion, self.prior = rows, sample, criterion, prior
        self.basis = sample.basis
        self._fixed_root: Floats | None = None
        self._least = float(criterion.values(np.zeros(1))[0]) if criterion.kind == USER else 0.0
        self.zero_loss = self.sample_loss(rows.centred(np.zeros(rows.width)))
        # Shifting y would raise the zero model's loss, and must not loosen the fit.
        self._floor_loss = min(self.zero_loss, self.sample_loss(np.zeros(rows.width))) - self._least

    @property
    def hard(self) -> bool:
        """Whether matrices must be formed on orthonormal columns, being too large or too rough."""
        return self.prior is None and (
            self.basis.gram is None or self.basis.condition > WELL_CONDITIONED
        )

    def sample_loss(self, coef: Floats) -> float:
        return self.sample.mean(self.criterion.values(self.sample.residuals(coef)))

    def no_slopes(self) -> Floats:
        """The plane that every automatic descent starts from: a typical y, whatever x is."""
        coef, y = np.zeros(self.rows.width), self.sample.subset.y
        if self.rows.has_intercept:
            squared = self.criterion.kind == SQUARED
            coef[0] = (
                self.sample.mean(y) if squared else self.sample.quantile(y, self.criterion.quantile)
            )
        return coef

    def at(self, coef: Floats, stand_in: Criterion) -> Point:
        value, loss, pull, paired = self.rows.evaluate(stand_in, coef, self.criterion)
        blur = abs(value - loss)
        if self.criterion.has_kink and stand_in != self.criterion:
            # The smoothed slopes are a dual solution of the pinball loss. A user's has no known
            # dual.
            blur = 3 * blur if self.criterion.kind == USER else max(loss - paired, 0.0)
        if not math.isfinite(loss + pull.sum()) and np.isfinite(coef).all():
            self.rows.refuse_non_finite()
        if self.prior is not None:
            back = self.prior.curvature @ (self.prior.coef - coef)
            extra = float(back @ (self.prior.coef - coef)) / 2
            value, loss, pull = value + extra, loss + extra, pull + back
        return Point(coef, stand_in, value, loss, pull, blur)

    def measure_all_rows(self) -> None:
        """Stop trusting the sample for the curvature: it has missed rows that matter."""
        if self.basis.rows is not self.rows:
            self._fixed_root, self.basis = None, find_basis(self.rows)

    def move(self, change: Floats) -> float:
        """The usual size of the change in a prediction."""
        return self.sample.mean(np.abs(self.sample.subset.X @ change))

    def root(self, coef: Floats, stand_in: Criterion, span: float) -> Floats:
        """R with R'R the inverse curvature, for steps that move predictions by about `span`."""
        if self._fixed_root is not None:
            return self._fixed_root
        basis = self.basis
        if stand_in.kind == SQUARED and self.prior is None:
            self._fixed_root = basis.lines / math.sqrt(2)
            return self._fixed_root
        residuals = self.sample.residuals(coef)
        spread = self.sample.spread(residuals)
        if self.basis.rows is not self.rows:
            share = min(IN_SPAN * len(basis.lines) / len(residuals), 0.3)
            span = max(span, self.sample.quantile(np.abs(residuals), share))
        span = max(span, 1e-6 * spread if not stand_in.width else 1e-3 * stand_in.width)
        usual = self._usual_curvature(stand_in, residuals, spread)
        floor = (
            LEAST_CURVATURE * usual * min(max(span / spread, 1e-3), 1) * (stand_in.kind != SQUARED)
        )
        if self.hard:
            curvature = self.basis.rows.combined(basis.lines, coef).curvature(
                stand_in, np.zeros(len(basis.lines)), span
            )
            return inverse_root(curvature + floor * np.eye(len(curvature))) @ basis.lines
        assert basis.gram is not None
        curvature = self.basis.rows.curvature(stand_in, coef, span) + floor * basis.gram[:-1, :-1]
        if self.prior is not None:
            return inverse_root(curvature + self.prior.curvature, floor=1e-11)
        return inverse_root(curvature, basis.redundant)

    def shortfall(self, point: Point, root: Floats) -> float:
        """An estimate of how far the stand-in is above its own optimum."""
        whitened = root @ point.pull
        shortfall = MARGIN * float(whitened @ whitened) / 2
        if self.criterion.has_kink:
            # The curvature here may end with the rows now in the bend. What is sure is the usual
            # curvature, and that the slope holds no further than the next few rows.
            whitened = self.basis.lines @ point.pull
            slope = math.sqrt(whitened @ whitened)
            residuals = self.sample.residuals(point.coef)
            span = self.sample.quantile(
                np.abs(residuals), min(4 * len(whitened) / self.rows.n + 0.01, 0.7)
            )
            usual = self._usual_curvature(
                self.criterion, residuals, max(span, point.stand_in.width)
            )
            share = min(len(whitened) / self.rows.n, 1)
            shortfall = max(shortfall, slope * (slope + share * self.criterion.factor) / usual)
        return shortfall

    def _usual_curvature(self, criterion: Criterion, residuals: Floats, span: float) -> float:
        rises = criterion.slopes(residuals + span) - criterion.slopes(residuals - span)
        return self.sample.mean(np.abs(rises)) / (2 * span) or 1 / span

    def gap(self, point: Point, root: Floats) -> float:
        """An estimate of the relative distance from the optimal loss, in no units."""
        excess = self.shortfall(point, root) + point.blur
        if self.criterion.kind in (SIGMOID, USER):  # These may go below their value at zero.
            return excess / max(
                abs(point.loss - self._least), LOSS_FLOOR * abs(self._floor_loss), 1e-300
            )
        return relative_gap(excess, point.loss, self._floor_loss)
