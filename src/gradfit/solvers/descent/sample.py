"""The rows from which a descent takes its scales and its preconditioner."""

from functools import cached_property

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.basis import find_basis, sampled_basis
from gradfit.solvers.linalg.redundancy import wide_basis
from gradfit.solvers.quantile.program import typical_size

# A sample has a number of rows for each column, plus a base. A parabola's curvature needs fewer.
ROWS_EACH, SQUARED_ROWS_EACH, BASE_ROWS = 300, 60, 1000
# However little memory there is, a sample needs this many rows for each column.
LEAST_ROWS_EACH = 10
# A loss may bend only near zero, so its curvature is measured over a span of residuals that holds
# this many sampled rows for each column, or at most this share of them.
SPAN_ROWS_EACH, WIDEST_SPAN = 30, 0.3
# Relative to the size of y, a residual this small is rounding error.
ROUNDING = 1e-11
# Relative to the size of y, a perfect fit is given this spread.
PERFECT_SPREAD = 1e-9


class Sample:
    """Some rows in memory, with a basis for the columns of all the rows.

    `shortest` and `standardize` choose the basis of more columns than rows, as in `wide_basis`.
    """

    def __init__(
        self,
        rows: Rows,
        seed: int,
        count: int = BASE_ROWS,
        shortest: bool = True,
        standardize: bool = True,
    ) -> None:
        self._rows, self._last_residuals = rows, np.empty(0)
        self._last_coef: bytes | None = None
        count = int(min(count, max(rows.traits.max_rows_held / 2, LEAST_ROWS_EACH * rows.width)))
        is_partial = 2 * count < rows.n
        self.subset = rows.sample(count, seed) if is_partial else rows.materialise()
        if rows.n < rows.width:
            self.basis = wide_basis(rows, shortest, standardize)
        else:
            self.basis = sampled_basis(rows, self.subset) if is_partial else find_basis(rows)

    @classmethod
    def for_loss(
        cls, rows: Rows, criterion: LossFunction, spec: Spec, shortest: bool = True
    ) -> Sample:
        """Draw enough rows to measure the curvature of this loss."""
        each = SQUARED_ROWS_EACH if criterion.family is SQUARED else ROWS_EACH
        count = each * rows.width + BASE_ROWS
        return cls(rows, spec.run.seed, count, shortest, spec.solver.standardize)

    @cached_property
    def target_size(self) -> float:
        """A typical size of the centred y. It is zero only if that is zero in all the rows."""
        sampled = typical_size(self.subset.y)
        return sampled or float(self._rows.column_stats().mean_squares[-1]) ** 0.5

    @cached_property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that all the rows are worth, by Kish's formula."""
        weights = self.subset.weights
        return float(self._rows.n * weights.mean() / self.mean(weights))

    def residuals(self, coef: Floats) -> Floats:
        """Return read-only residuals. They are kept, since an epoch asks for them several times."""
        if (key := coef.tobytes()) != self._last_coef:
            self._last_coef, self._last_residuals = key, self.subset.y - self.subset.X @ coef
            self._last_residuals.flags.writeable = False
        return self._last_residuals

    def quantile(self, values: Floats, level: float) -> float:
        weights = self.subset.weights
        if weights.min() == weights.max():
            place = min(int(level * len(values)), len(values) - 1)
            return float(np.partition(values, place)[place])
        return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))

    def mean(self, values: Floats | Flags) -> float:
        return float(values @ self.subset.weights / self.subset.weights.sum())

    def mean_change(self, step: Floats) -> float:
        """Return the mean distance by which this change of coefficients moves a prediction."""
        return self.mean(np.abs(self.subset.X @ step))

    def spread(self, residuals: Floats) -> float:
        """Return the median size of the residuals that are not rounding error, or a tiny size."""
        sizes = np.abs(residuals)
        zero_share = self.mean(sizes <= ROUNDING * self.target_size)
        if zero_share > 1 - 1e-12:
            return PERFECT_SPREAD * (self.target_size or abs(self._rows.y_centre)) or 1e-100
        return max(self.quantile(sizes, (1 + zero_share) / 2), 1e-100)

    def measurable_span(self, residuals: Floats) -> float:
        """Return the narrowest span over which these rows can measure a Hessian."""
        share = min(SPAN_ROWS_EACH * self._rows.width / len(residuals), WIDEST_SPAN)
        return self.quantile(np.abs(residuals), share)

    def curvature(self, criterion: LossFunction, residuals: Floats, span: float) -> float:
        """Return the mean rate at which the loss's derivative rises over ± `span`."""
        rises = criterion.derivatives(residuals + span) - criterion.derivatives(residuals - span)
        return self.mean(np.abs(rises)) / (2 * span) or 1 / span
