"""What every descent minimises: a mean loss, plus a penalty if there is one.

A kink has no curvature to precondition with, and its gradient never vanishes. The loss averaged
over ± h has both, and its optimum is within the difference of the two losses of the real one. A
descent therefore starts on such a surrogate, and narrows h as the coefficients settle.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import CUSTOM, SQUARED, UNIFORM
from gradfit.losses.function import LossFunction
from gradfit.rows import Evaluation, Rows, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.pilot import PilotSample
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.penalised_problem import Optimum, PenalisedProblem

# A user's kink has no known dual, so what smoothing adds to the loss is counted this many times.
UNKNOWN_BIAS_FACTOR = 3.0


class Point(NamedTuple):
    """Coefficients, evaluated under the real loss and a surrogate, which may be the same loss."""

    coef: Floats
    surrogate: LossFunction
    neg_gradient: Floats  # This belongs to the surrogate's mean, and leaves out the penalty.
    surrogate_loss: float = 0.0
    loss: float = 0.0
    penalty: float = 0.0
    smoothing_bias: float = 0.0  # The surrogate's optimum may have this much more real loss.
    excess: float = math.nan  # Proximal methods measure this absolute duality gap of the surrogate.

    @property
    def objective(self) -> float:
        return self.loss + self.penalty

    @property
    def surrogate_objective(self) -> float:
        return self.surrogate_loss + self.penalty


class Objective:
    """The mean loss on some rows, plus the penalty of a `problem` at the strength `alpha`.

    Under a penalty the columns may be too many to sample, so `sample` holds only the target.
    """

    def __init__(
        self,
        rows: Rows,
        criterion: LossFunction,
        sample: PilotSample,
        problem: PenalisedProblem | None = None,
        alpha: float = 0.0,
    ) -> None:
        self.rows, self.criterion, self.sample = rows, criterion, sample
        self.problem, self.alpha = problem, alpha
        self.penalty = problem.unit.times(alpha) if problem else None
        self.basis = sample.basis
        self.first_point: Point | None = None  # It is often the start, whose loss is then known.

    def at(self, coef: Floats, surrogate: LossFunction) -> Point:
        """Evaluate the coefficients in one pass over the rows."""
        found = self.rows.evaluate(surrogate, coef, self.criterion)
        if not math.isfinite(found.other_loss + found.neg_gradient.sum()):
            self.rows.refuse_non_finite()
        penalty = self.penalty.value(coef) if self.penalty else 0.0
        bias = self._smoothing_bias(surrogate, found)
        point = Point(
            coef, surrogate, found.neg_gradient, found.loss, found.other_loss, penalty, bias
        )
        self.first_point = self.first_point or point
        return point

    def with_duality_gap(self, point: Point) -> Optimum:
        """Bound the distance from the optimum. Only a penalty gives this a dual to work with."""
        assert self.problem
        assert self.penalty
        return self.problem.with_gap(
            self.penalty, point.coef, point.loss, point.neg_gradient, point.smoothing_bias
        )

    def estimate(self, coef: Floats) -> float:
        """Estimate the objective, from the sample if that has the columns."""
        if self.penalty:
            return self.at(coef, self.criterion).objective
        return self.sample.mean(self.criterion.values(self.sample.residuals(coef)))

    @cached_property
    def zero_loss(self) -> float:
        """An estimate of the loss of predicting zero."""
        return self.estimate(centre_coef(self.rows, np.zeros(self.rows.width)))

    def intercept_only(self) -> Floats:
        """Return the usual start of a descent, which predicts a typical y whatever x is."""
        coef = np.zeros(self.rows.width)
        coef[: self.rows.has_intercept] = self._typical_target
        return coef

    @cached_property
    def spread(self) -> float:
        """The typical size of the residuals of `intercept_only`."""
        return self.sample.spread(self.sample.subset.y - self._typical_target)

    @cached_property
    def _typical_target(self) -> float:
        if not self.rows.has_intercept:
            return 0.0
        if self.criterion.family is SQUARED and not self.penalty:
            return self.sample.mean(self.sample.subset.y)
        return self.sample.quantile(self.sample.subset.y, self.criterion.quantile)

    def first_surrogate(self, spread: float) -> LossFunction:
        """Return the loss to start on, where the residuals are typically of size `spread`."""
        criterion = self.criterion
        # A loss that is not convex starts on a convex surrogate, however wide its own bend is.
        least_width = 0.0 if criterion.family.is_convex else 2 * criterion.width
        return criterion.smoothed(max(spread, least_width))

    def distrust_sample(self) -> None:
        """Measure curvature on all the rows from now on, since the sample missed important ones."""
        if self.basis.rows is not self.rows:
            self.basis = find_basis(self.rows)

    def _smoothing_bias(self, surrogate: LossFunction, found: Evaluation) -> float:
        if surrogate == self.criterion:
            return 0.0
        difference = abs(found.loss - found.other_loss)
        if surrogate.family is UNIFORM:  # Its derivatives are a dual solution of the pinball loss.
            duality_gap = found.other_loss - found.slope_times_residual
            return max(duality_gap, 0.0 if self.criterion.has_kink else difference)
        return difference * (UNKNOWN_BIAS_FACTOR if self.criterion.family is CUSTOM else 1)
