"""The pilot sample, from which a descent takes its scales, its preconditioner and its loss's width.

A threshold or a bandwidth follows from the spread of the residuals. That is measured at the exact
median fit to the sample, which outliers in y cannot move.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gradfit.losses.families import CUSTOM, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.rows import Rows, rows_for, target_only
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.frequencies import ranked
from gradfit.solvers.linalg.basis import (
    ILL_CONDITIONED,
    WELL_CONDITIONED,
    Basis,
    find_basis,
    sampled_basis,
)
from gradfit.solvers.linalg.redundancy import wide_basis
from gradfit.solvers.quantile.exact import exact_quantiles
from gradfit.solvers.quantile.program import typical_size

# A sample has a number of rows for each column, plus a base. A parabola's curvature needs fewer.
ROWS_EACH, SQUARED_ROWS_EACH, BASE_ROWS = 300, 60, 1000
# However little memory there is, a sample needs this many rows for each column.
MIN_ROWS_EACH = 10
# A loss may bend only near zero, so its curvature is measured over a span of residuals that holds
# this many sampled rows for each column, or at most this share of them.
SPAN_ROWS_EACH, WIDEST_SPAN = 30, 0.3
# Relative to the size of y, a residual this small is rounding error.
ROUNDING = 1e-11
# Relative to the size of y, a perfect fit is given this spread.
PERFECT_SPREAD = 1e-9
# This is the median size of a standard normal variable.
NORMAL_MEDIAN_SIZE = 0.6744897501960817
# This relative gap is enough for a pilot fit.
PILOT_TOLERANCE = 1e-6
# This bounds the rounding error of a prediction, relative to the sum of its terms' sizes.
TERM_ROUNDING = 1e-14
# A column of noise lowers the mean residual by less than this over the degrees of freedom.
CHANCE_GAIN = 20.0
# When two fits are compared, a residual counts as no more than this many spreads.
OUTLIER = 5.0
# Under a penalty, the pilot uses the columns only if each has 5 rows and they number 500 at most.
PENALISED_ROWS_EACH, PENALISED_COLUMNS = 5, 500
# Under a penalty, a width is at least this share of the spread of y.
PENALISED_LEAST_WIDTH = 1e-5


class PilotSample:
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
        count = int(min(count, max(rows.traits.max_rows_held / 2, MIN_ROWS_EACH * rows.width)))
        is_partial = 2 * count < rows.n
        self.subset = rows.sample(count, seed) if is_partial else rows.materialise()
        if rows.n < rows.width:
            self.basis = wide_basis(rows, shortest, standardize)
        else:
            self.basis = sampled_basis(rows, self.subset) if is_partial else find_basis(rows)

    @classmethod
    def for_loss(
        cls, rows: Rows, criterion: LossFunction, spec: Spec, shortest: bool = True
    ) -> PilotSample:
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
        subset, weights = self.subset, self.subset.single_weights
        if weights.min() == weights.max():
            n = subset.observations
            return float(ranked(values, min(int(level * n), n - 1), subset.frequencies))
        return float(np.quantile(values, level, weights=subset.weights, method="inverted_cdf"))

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


def complete_loss(criterion: LossFunction, sample: PilotSample, n: int, seed: int) -> LossFunction:
    """Add what only `n` rows like the sample's can say: an automatic width, or a user's kink."""
    if criterion.family is CUSTOM:
        y = sample.subset.y
        reach = sample.quantile(np.abs(y - sample.quantile(y, 0.5)), 0.99) or sample.spread(y)
        return criterion.checked(reach)
    if not criterion.needs_width:
        return criterion
    spread, rank = _residual_spread(sample, seed)
    return criterion.with_automatic_width(spread / NORMAL_MEDIAN_SIZE, n, rank)


def complete_penalised_loss(criterion: LossFunction, rows: Rows, spec: Spec) -> LossFunction:
    """Complete the loss on rows that may have too many columns for an unpenalised pilot."""
    if not (criterion.needs_width or criterion.family is CUSTOM):
        return criterion
    is_narrow = rows.width <= min(rows.observations / PENALISED_ROWS_EACH, PENALISED_COLUMNS)
    rows = rows if is_narrow and criterion.needs_width else target_only(rows)
    sample = PilotSample.for_loss(rows, criterion, spec)
    completed = complete_loss(criterion, sample, rows.observations, spec.run.seed)
    if not criterion.needs_width:
        return completed
    # A perfect fit has no width to speak of, but its penalised counterpart has residuals.
    least = PENALISED_LEAST_WIDTH * sample.spread(sample.subset.y)
    return replace(completed, width=max(completed.width, least))


def _residual_spread(sample: PilotSample, seed: int) -> tuple[float, int]:
    """Return the median size of the residuals, and the rank of the fit that left them.

    On few rows, one more column changes that size a good deal by chance. So a column that all but
    repeats others counts as an exact copy, unless its small difference from them explains y.
    """
    subset, basis = sample.subset, sample.basis
    rows = rows_for(subset.X, subset.y, subset.weights, n_jobs=basis.rows.n_jobs)
    rank, is_sparse = basis.rank, rows.traits.dense_is_costly
    if basis.rows.n == rows.n and basis.condition <= ILL_CONDITIONED and basis.gram is not None:
        coef = _median_fit(rows, seed, replace(basis, rows=rows))
    elif is_sparse and rows.n > rows.width:
        coef = _median_fit(rows, seed)
    else:
        coef = _median_fit(rows.transformed(basis.transform), seed) @ basis.transform
    sizes = _residual_sizes(sample, coef, rank)
    if basis.condition > WELL_CONDITIONED and not is_sparse and rows.n > rank:
        mixtures, magnifications, _ = np.linalg.svd(
            basis.transform * basis.sizes, full_matrices=False
        )
        strong = mixtures.T[magnifications <= WELL_CONDITIONED] @ basis.transform
        if 0 < len(strong) < rank:
            coef = _median_fit(rows.transformed(strong), seed) @ strong
            reduced_sizes = _residual_sizes(sample, coef, len(strong))
            spread = sample.spread(reduced_sizes)
            reduced, full = (
                sample.mean(s.clip(0, OUTLIER * spread)) for s in (reduced_sizes, sizes)
            )
            if reduced <= full * (
                1 + CHANCE_GAIN * (rank - len(strong)) / (subset.observations - rank)
            ):
                return spread, len(strong)
    return sample.spread(sizes), rank


def _median_fit(rows: Rows, seed: int, basis: Basis | None = None) -> Floats:
    return exact_quantiles(rows, basis or find_basis(rows), [0.5], PILOT_TOLERANCE, seed)[0].coef


def _residual_sizes(sample: PilotSample, coef: Floats, rank: int) -> Floats:
    """Return the residuals' sizes, with zero for the rows that the exact fit passes through.

    There is one such row for each independent column, and any copies of those. Their residuals are
    the rounding error of a sum of terms, which near-collinear columns make far larger than y.
    """
    sizes = np.abs(sample.residuals(coef))
    sizes[np.argsort(sizes)[:rank]] = 0
    sizes[sizes <= TERM_ROUNDING * (abs(sample.subset.X) @ np.abs(coef))] = 0
    return sizes
