"""The sampled curvature of a loss with no penalty, and what a descent learns from it.

Its inverse is the preconditioner, which is kept as a root R with R'R the inverse Hessian. The
Newton decrement ‖R × gradient‖² / 2 then estimates the distance from the optimum, which says when
to stop and when to sharpen a surrogate.
"""

import math

import numpy as np

from gradfit.losses.families import CUSTOM, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Objective, Point
from gradfit.solvers.linalg.basis import WELL_CONDITIONED
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.solution import LOSS_FLOOR

# When steps are as long as a residual, every direction gets this share of the typical curvature.
# Without it, a direction in which no row bends would get an endless step.
MIN_CURVATURE = 0.1
# The gap is the Newton decrement times this margin, since the curvature behind it is an estimate.
MARGIN = 4.0
# Residuals beyond this many spreads of y do not count towards the loss that a gap is relative to.
OUTLIER = 50.0
# A bend under this share of the distance to the nearest few rows is as good as a kink.
SHARP = 0.1
# A Hessian costs a pass over its rows for each 30 columns, and counts as costly from 5 passes.
COLUMNS_A_PASS, COSTLY_PASSES = 30, 5
# A costly Hessian is measured once a step without it leaves more than this share of the gap.
GRAM_PROGRESS = 0.5
# One stage narrows the bend of a surrogate by a factor between these two.
MIN_NARROWING, MAX_NARROWING = 1.5, 5.0


class Curvature:
    """The preconditioner and the estimated gap of an objective with no penalty."""

    def __init__(self, objective: Objective) -> None:
        rows, criterion = objective.rows, objective.criterion
        self.objective, self._sample, self._criterion = objective, objective.sample, criterion
        # The Gram matrix replaces a costly Hessian until the steps have cost as much as one.
        passes = objective.basis.rows.n * rows.width // (COLUMNS_A_PASS * rows.n)
        is_costly = passes >= COSTLY_PASSES and not rows.traits.dense_is_costly
        self._gram_steps, self._last_gap = passes if is_costly else 0, math.inf
        is_custom = criterion.family is CUSTOM
        self._perfect_loss = float(criterion.values(np.zeros(1))[0]) if is_custom else 0.0
        # Shifting y would raise the loss of predicting zero, and must not loosen the fit.
        losses = objective.zero_loss, self._clipped_loss(np.zeros(rows.width))
        least = min(abs(loss - self._perfect_loss) for loss in losses) or abs(losses[0])
        self._least_scale = max(LOSS_FLOOR * least, 1e-300)

    @property
    def needs_orthonormal_columns(self) -> bool:
        """Whether matrices on the raw columns would be too large or too ill-conditioned."""
        basis = self.objective.basis
        return basis.gram is None or basis.condition > WELL_CONDITIONED

    def root(
        self, coef: Floats, surrogate: LossFunction, span: float, neg_gradient: Floats | None = None
    ) -> Floats:
        """Return the preconditioner's root, for steps that move predictions by about `span`.

        Give `neg_gradient` for a root that is to judge convergence, and so takes no shortcut.
        """
        basis, sample = self.objective.basis, self._sample
        if surrogate.family is SQUARED:
            return basis.transform / math.sqrt(2)
        residuals = sample.residuals(coef)
        spread = sample.spread(residuals)
        if basis.rows is not self.objective.rows:
            span = max(span, sample.measurable_span(residuals))
        span = max(span, 1e-3 * (surrogate.width or 1e-3 * spread))
        floor = MIN_CURVATURE * sample.curvature(surrogate, residuals, spread)
        floor *= min(max(span / spread, 1e-3), 1)
        if self._gram_steps and neg_gradient is None:
            return basis.transform / math.sqrt(sample.curvature(surrogate, residuals, span) + floor)
        if neg_gradient is not None and basis.gram is not None:
            # Where a few far rows hold a direction, the step must be free to go as far as they are.
            to_residual = np.append(-coef, 1)
            furthest = max(math.sqrt(max(to_residual @ basis.gram @ to_residual, 0)), spread)
            slope = float(np.linalg.norm(basis.transform @ neg_gradient))
            floor = min(floor, max(slope / furthest, 1e-6 * floor))
        if self.needs_orthonormal_columns:
            rank, rows = basis.rank, basis.rows.transformed(basis.transform, coef)
            hessian = rows.hessian(surrogate, np.zeros(rank), span)
            return inverse_root(hessian + floor * np.eye(rank)) @ basis.transform
        assert basis.gram is not None
        hessian = basis.rows.hessian(surrogate, coef, span)
        return inverse_root(hessian + floor * basis.gram[:-1, :-1], basis.redundant)

    def assess(self, point: Point, span: float, tol: float) -> tuple[Floats, float]:
        """Return the root for the next step, and the gap.

        The least curvature keeps steps safe, but can hide a long, gentle slope. So a gap that is
        small enough to stop on is measured again without it.
        """
        root = self.root(point.coef, point.surrogate, span)
        gap = self.gap(point, root)
        is_gaining = tol < gap <= GRAM_PROGRESS * self._last_gap
        self._gram_steps, self._last_gap = max(self._gram_steps - 1, 0) if is_gaining else 0, gap
        if gap > tol or point.surrogate.family is SQUARED:
            return root, gap
        root = self.root(point.coef, point.surrogate, span, point.neg_gradient)
        return root, self.gap(point, root)

    def gap(self, point: Point, root: Floats) -> float:
        """Estimate the relative distance from the optimal loss."""
        decrement = self._decrement(point, root)
        excess = decrement + point.smoothing_bias
        if self._criterion.family.is_nonnegative:
            excess = min(excess, point.loss)
        optimum = self.scale(point) - min(decrement / MARGIN, excess)
        return excess / max(optimum, self._least_scale)

    def scale(self, point: Point) -> float:
        """Return the loss that a gap is relative to. One wild y must not make any fit pass."""
        scale = abs(point.loss - self._perfect_loss)
        if self._criterion.family is not SQUARED:
            clipped = abs(self._clipped_loss(point.coef) - self._perfect_loss)
            scale = min(scale, 2 * clipped or scale)
        return max(scale, self._least_scale)

    def sharpened(self, point: Point, root: Floats, tol: float) -> Point | None:
        """Return the point under a narrower surrogate, if the present one has little to give."""
        criterion, width, bias = self._criterion, point.surrogate.width, point.smoothing_bias
        if point.surrogate == criterion or self._decrement(point, root) > 2 * bias > 0:
            return None
        narrowing = MAX_NARROWING
        if criterion.has_kink:
            wanted = tol * self.scale(point) / 3
            if bias <= wanted or width < 1e-14 * abs(self.objective.rows.y_centre):
                return None
            narrowing = min(max(math.sqrt(bias / max(wanted, 1e-300)), MIN_NARROWING), narrowing)
        return self.objective.at(point.coef, criterion.smoothed(width / narrowing))

    def _decrement(self, point: Point, root: Floats) -> float:
        """Estimate, with the margin, how far the surrogate is above its own optimum."""
        criterion, sample, transform = self._criterion, self._sample, self.objective.basis.transform
        whitened = root @ point.neg_gradient
        decrement = MARGIN * float(whitened @ whitened) / 2
        if not (criterion.has_kink or criterion.width):
            return decrement
        share = min(len(transform) / sample.effective_rows, 1)
        residuals = sample.residuals(point.coef)
        span = sample.quantile(np.abs(residuals), min(4 * share + 0.01, 0.7))
        if criterion.width > SHARP * span:
            return decrement
        # The curvature here may end with the rows that are now in the bend. All that is sure is the
        # typical curvature, and that the slope holds no further than the next few rows.
        slope = float(np.linalg.norm(transform @ point.neg_gradient))
        typical = sample.curvature(criterion, residuals, max(span, point.surrogate.width))
        return max(decrement, slope * (slope + share * criterion.factor) / typical)

    def _clipped_loss(self, coef: Floats) -> float:
        limit = OUTLIER * self.objective.spread
        residuals = np.clip(self._sample.residuals(coef), -limit, limit)
        return self._sample.mean(self._criterion.values(residuals))
