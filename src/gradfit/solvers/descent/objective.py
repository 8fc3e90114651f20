"""The mean loss as a descent sees it: its value, its slope, and a preconditioner from a sample."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gradfit.losses.criterion import SIGMOID, SQUARED, UNIFORM, USER, Criterion
from gradfit.rows import Rows
from gradfit.rows.base import Evaluation
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.linalg.basis import WELL_CONDITIONED, find_basis, inverse_root
from gradfit.solvers.result import LOSS_FLOOR

# The least curvature in any direction, beside the usual, when steps are as long as a residual.
# Without it a direction in which no row bends would get an endless step.
LEAST_CURVATURE = 0.1
# A gap is the Newton decrement times this, since the curvature behind it is an estimate.
MARGIN = 4.0
# Residuals beyond this many spreads of y do not count towards the loss that a gap is relative to.
OUTLIER = 50.0
# A user's kink has no known dual, so what smoothing adds to the loss is taken this many times.
UNKNOWN_BLUR = 3.0
# A bend under this share of the distance to the nearest few rows is as good as a kink.
SHARP = 0.1
# A step must gain this share of what its slope promised, and is cut back at most this often.
SUFFICIENT, MAX_CUTS = 1e-4, 30
# A curvature costs a pass over its rows for each so many columns, and is dear from so many passes.
COLUMNS_A_PASS, DEAR_PASSES = 30, 5
# It is measured at once if a step without it leaves more than this share of the gap.
ROUGH_PROGRESS = 0.5


@dataclass(frozen=True)
class Point:
    """A plane under a loss that stands in for the real one, and may be the real one."""

    coef: Floats
    stand_in: Criterion
    value: float  # Of the stand-in.
    loss: float  # The real loss.
    pull: Floats  # Minus the stand-in's gradient.
    blur: float  # How far the stand-in's optimum may be above the real one, in real loss.


def smoothing_bias(criterion: Criterion, stand_in: Criterion, found: Evaluation) -> float:
    """What descending on the stand-in can cost in real loss. `found` has them in that order."""
    if stand_in == criterion:
        return 0.0
    difference = abs(found.value - found.other)
    if stand_in.kind == UNIFORM:  # The smoothed slopes are a dual solution of the pinball loss.
        return max(found.other - found.paired, 0.0 if criterion.has_kink else difference)
    return difference * (UNKNOWN_BLUR if criterion.kind == USER else 1)


class Target(Protocol):
    """What the driver and the textbook update need of an objective, penalised or not."""

    rows: Rows
    criterion: Criterion
    sample: Sample
    zero_loss: float

    def sample_loss(self, coef: Floats) -> float: ...

    def at(self, coef: Floats, stand_in: Criterion) -> Point: ...

    def gap_at(self, point: Point, tol: float) -> float: ...


class Objective:
    def __init__(self, rows: Rows, sample: Sample, criterion: Criterion) -> None:
        self.rows, self.sample, self.criterion = rows, sample, criterion
        self.basis = sample.basis
        # Until the steps have cost as much as a dear curvature, the usual one stands in for it.
        passes = self.basis.rows.n * rows.width // (COLUMNS_A_PASS * rows.n)
        dear = passes >= DEAR_PASSES and not rows.is_sparse
        self._rough_steps = passes if dear else 0
        self._last_gap = math.inf
        self._least = float(criterion.values(np.zeros(1))[0]) if criterion.kind == USER else 0.0
        self._reach = OUTLIER * sample.spread(sample.residuals(self.no_slopes()))
        self.zero_loss = self.sample_loss(rows.centred(np.zeros(rows.width)))
        # Shifting y would raise the zero model's loss, and must not loosen the fit.
        losses = self.zero_loss, self._typical_loss(np.zeros(rows.width))
        self._floor = LOSS_FLOOR * (
            min(abs(loss - self._least) for loss in losses) or abs(losses[0])
        )

    @property
    def hard(self) -> bool:
        """Whether matrices must be formed on orthonormal columns, being too large or too rough."""
        return self.basis.gram is None or self.basis.condition > WELL_CONDITIONED

    def sample_loss(self, coef: Floats) -> float:
        return self.sample.mean(self.criterion.values(self.sample.residuals(coef)))

    def no_slopes(self) -> Floats:
        """The plane that every automatic descent starts from: a typical y, whatever x is."""
        coef, y = np.zeros(self.rows.width), self.sample.subset.y
        if self.rows.has_intercept and self.criterion.kind == SQUARED:
            coef[0] = self.sample.mean(y)
        elif self.rows.has_intercept:
            coef[0] = self.sample.quantile(y, self.criterion.quantile)
        return coef

    def at(self, coef: Floats, stand_in: Criterion) -> Point:
        value, loss, pull, _ = found = self.rows.evaluate(stand_in, coef, self.criterion)
        if not math.isfinite(loss + pull.sum()):
            self.rows.refuse_non_finite()
        return Point(
            coef, stand_in, value, loss, pull, smoothing_bias(self.criterion, stand_in, found)
        )

    def search(self, point: Point, direction: Floats) -> tuple[Point, float]:
        """A lower point along the direction and its distance, or else the same point."""
        slope, length = float(point.pull @ direction), 1.0
        for _ in range(MAX_CUTS if slope > 0 else 0):
            trial = self.at(point.coef + length * direction, point.stand_in)
            ahead, gain = float(trial.pull @ direction), point.value - trial.value
            # Outliers can hide a small gain in the rounding of the loss, but not in its slope.
            if abs(gain) < 1e-13 * abs(point.value):
                gain = length * (slope + ahead) / 2
            if gain >= SUFFICIENT * length * slope:
                return trial, length
            length *= min(max(slope / (slope - ahead), 0.1), 0.5) if ahead < 0 else 0.1
        return point, 0.0

    def measure_all_rows(self) -> None:
        """Stop trusting the sample for the curvature: it has missed rows that matter."""
        if self.basis.rows is not self.rows:
            self.basis = find_basis(self.rows)

    def move(self, change: Floats) -> float:
        """The usual size of the change in a prediction."""
        return self.sample.mean(np.abs(self.sample.subset.X @ change))

    def root(
        self, coef: Floats, stand_in: Criterion, span: float, pull: Floats | None = None
    ) -> Floats:
        """R with R'R the inverse curvature, for steps that move predictions by about `span`."""
        basis, sample = self.basis, self.sample
        if stand_in.kind == SQUARED:
            return basis.lines / math.sqrt(2)
        residuals = sample.residuals(coef)
        spread = sample.spread(residuals)
        if basis.rows is not self.rows:
            span = max(span, sample.measurable_span(residuals, len(residuals)))
        span = max(span, 1e-3 * (stand_in.width or 1e-3 * spread))
        floor = 0.0
        if stand_in.kind != SQUARED:
            floor = LEAST_CURVATURE * sample.curvature(stand_in, residuals, spread)
            floor *= min(max(span / spread, 1e-3), 1)
        if self._rough_steps and pull is None:
            return basis.lines / math.sqrt(sample.curvature(stand_in, residuals, span) + floor)
        if pull is not None and basis.gram is not None:
            # Where a few far rows hold a direction, the step must be free to go as far as they are.
            line = np.append(-coef, 1)
            furthest = max(math.sqrt(max(line @ basis.gram @ line, 0)), spread)
            floor = min(
                floor, max(float(np.linalg.norm(basis.lines @ pull)) / furthest, 1e-6 * floor)
            )
        if self.hard:
            rank = len(basis.lines)
            curvature = basis.rows.combined(basis.lines, coef).curvature(
                stand_in, np.zeros(rank), span
            )
            return inverse_root(curvature + floor * np.eye(rank)) @ basis.lines
        assert basis.gram is not None
        curvature = basis.rows.curvature(stand_in, coef, span) + floor * basis.gram[:-1, :-1]
        return inverse_root(curvature, basis.redundant)

    def assess(self, point: Point, span: float, tol: float) -> tuple[Floats, float]:
        """The preconditioner for the next step, and the gap.

        The least curvature keeps steps safe, but can hide a long, gentle slope. So a gap that is
        small enough to stop on is measured again without it.
        """
        root = self.root(point.coef, point.stand_in, span)
        gap = self.gap(point, root)
        gaining = tol < gap <= ROUGH_PROGRESS * self._last_gap
        self._rough_steps, self._last_gap = max(self._rough_steps - 1, 0) if gaining else 0, gap
        if gap > tol or point.stand_in.kind == SQUARED:
            return root, gap
        root = self.root(point.coef, point.stand_in, span, point.pull)
        return root, self.gap(point, root)

    def shortfall(self, point: Point, root: Floats) -> float:
        """An estimate of how far the stand-in is above its own optimum."""
        whitened = root @ point.pull
        shortfall = MARGIN * float(whitened @ whitened) / 2
        if not (self.criterion.has_kink or self.criterion.width):
            return shortfall
        # The curvature here may end with the rows now in the bend. What is sure is the usual
        # curvature, and that the slope holds no further than the next few rows.
        slope = float(np.linalg.norm(self.basis.lines @ point.pull))
        share = min(len(self.basis.lines) / self.sample.effective_rows, 1)
        residuals = self.sample.residuals(point.coef)
        span = self.sample.quantile(np.abs(residuals), min(4 * share + 0.01, 0.7))
        if self.criterion.width > SHARP * span:
            return shortfall
        usual = self.sample.curvature(self.criterion, residuals, max(span, point.stand_in.width))
        return max(shortfall, slope * (slope + share * self.criterion.factor) / usual)

    def scale(self, point: Point) -> float:
        """The loss that a gap is relative to. One wild y must not make any plane good enough."""
        scale = abs(point.loss - self._least)
        if self.criterion.kind != SQUARED:
            scale = min(scale, 2 * abs(self._typical_loss(point.coef) - self._least) or scale)
        return max(scale, self._floor, 1e-300)

    def gap(self, point: Point, root: Floats) -> float:
        """An estimate of the relative distance from the optimal loss, in no units."""
        shortfall, scale = self.shortfall(point, root), self.scale(point)
        excess = shortfall + point.blur
        if self.criterion.kind not in (SIGMOID, USER):  # Only these can go below zero.
            excess = min(excess, point.loss)
        least = scale - min(shortfall / MARGIN, excess)  # An estimate of the optimal loss.
        return excess / max(least, self._floor, 1e-300)

    def gap_at(self, point: Point, tol: float) -> float:
        """The gap for a descent that has no preconditioner of its own."""
        criterion = self.criterion
        # A kink's own gradient does not vanish at the optimum, but a blunter loss's does.
        if criterion.has_kink:
            sizes = np.abs(self.sample.residuals(point.coef))
            width = self.sample.quantile(sizes, math.sqrt(tol)) + tol * self.sample.spread(sizes)
            point = self.at(point.coef, criterion.softened(width))
        return self.gap(
            point, self.root(point.coef, point.stand_in, point.stand_in.width, point.pull)
        )

    def _typical_loss(self, coef: Floats) -> float:
        residuals, reach = self.sample.residuals(coef), self._reach
        return self.sample.mean(self.criterion.values(np.clip(residuals, -reach, reach)))
