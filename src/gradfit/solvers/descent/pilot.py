"""Complete a loss with what only the data can say: an automatic width, or a user's kink.

A threshold or a bandwidth follows from the spread of the residuals. That is measured at the exact
median fit to a sample, which outliers in y cannot move.
"""

from dataclasses import replace

import numpy as np

from gradfit.losses.families import CUSTOM
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.rows import Rows, rows_for, target_only
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.linalg.basis import ILL_CONDITIONED, WELL_CONDITIONED, Basis, find_basis
from gradfit.solvers.quantile.exact import exact_quantiles

# This is the median size of a standard normal variable.
NORMAL_MEDIAN_SIZE = 0.6744897501960817
# This relative gap is enough for a pilot fit.
TOLERANCE = 1e-6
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


def complete_loss(criterion: LossFunction, sample: Sample, n: int, seed: int) -> LossFunction:
    """Complete the loss for `n` rows that are like those of the sample."""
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
    is_narrow = rows.width <= min(rows.n / PENALISED_ROWS_EACH, PENALISED_COLUMNS)
    rows = rows if is_narrow and criterion.needs_width else target_only(rows)
    sample = Sample.for_loss(rows, criterion, spec)
    completed = complete_loss(criterion, sample, rows.n, spec.run.seed)
    if not criterion.needs_width:
        return completed
    # A perfect fit has no width to speak of, but its penalised counterpart has residuals.
    least = PENALISED_LEAST_WIDTH * sample.spread(sample.subset.y)
    return replace(completed, width=max(completed.width, least))


def _residual_spread(sample: Sample, seed: int) -> tuple[float, int]:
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
            if reduced <= full * (1 + CHANCE_GAIN * (rank - len(strong)) / (rows.n - rank)):
                return spread, len(strong)
    return sample.spread(sizes), rank


def _median_fit(rows: Rows, seed: int, basis: Basis | None = None) -> Floats:
    return exact_quantiles(rows, basis or find_basis(rows), [0.5], TOLERANCE, seed)[0].coef


def _residual_sizes(sample: Sample, coef: Floats, rank: int) -> Floats:
    """Return the residuals' sizes, with zero for the rows that the exact fit passes through.

    There is one such row for each independent column, and any copies of those. Their residuals are
    the rounding error of a sum of terms, which near-collinear columns make far larger than y.
    """
    sizes = np.abs(sample.residuals(coef))
    sizes[np.argsort(sizes)[:rank]] = 0
    sizes[sizes <= TERM_ROUNDING * (abs(sample.subset.X) @ np.abs(coef))] = 0
    return sizes
