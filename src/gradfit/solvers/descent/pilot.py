"""The spread of the residuals, from which an automatic threshold or bandwidth follows.

It is measured at the exact median fit to a sample, which outliers in y cannot move.
"""

from dataclasses import replace

import numpy as np

from gradfit.rows import Rows, rows_for
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.linalg.basis import WELL_CONDITIONED, find_basis
from gradfit.solvers.quantile.exact import ILL_CONDITIONED, exact_quantiles

# The relative gap that is enough for a pilot fit.
TOLERANCE = 1e-6
# The rounding error of a prediction, relative to the sum of its terms' sizes, with a wide margin.
TERM_ROUNDING = 1e-14
# A column of noise lowers the mean residual by less than this over the degrees of freedom.
CHANCE_GAIN = 20.0
# When two fits are compared, a residual counts as no more than this many spreads.
OUTLIER = 5.0


def pilot_spread(sample: Sample, seed: int) -> tuple[float, int]:
    """The median size of the residuals, and the rank of the fit that left them.

    On few rows, one more column changes that size a good deal by chance. So a column that all but
    repeats others counts as an exact copy, unless its small difference from them explains y.
    """
    subset, basis = sample.subset, sample.basis
    rows = rows_for(subset.X, subset.y, subset.weights, n_jobs=basis.rows.n_jobs)
    rank = len(basis.lines)
    if basis.rows.n == rows.n and basis.condition <= ILL_CONDITIONED and basis.gram is not None:
        coef = exact_quantiles(rows, replace(basis, rows=rows), [0.5], TOLERANCE, seed)[0].coef
    elif rows.is_sparse and rows.n > rows.width:
        coef = _median(rows, seed)
    else:
        coef = _median(rows.combined(basis.lines), seed) @ basis.lines
    sizes = _residual_sizes(sample, coef, rank)
    if basis.condition > WELL_CONDITIONED and not rows.is_sparse and rows.n > rank:
        mixtures, magnifications, _ = np.linalg.svd(basis.lines * basis.sizes, full_matrices=False)
        strong = mixtures.T[magnifications <= WELL_CONDITIONED] @ basis.lines
        if 0 < len(strong) < rank:
            coef = _median(rows.combined(strong), seed) @ strong
            without = _residual_sizes(sample, coef, len(strong))
            spread = sample.spread(without)
            before, after = (sample.mean(own.clip(0, OUTLIER * spread)) for own in (without, sizes))
            if before <= after * (1 + CHANCE_GAIN * (rank - len(strong)) / (rows.n - rank)):
                return spread, len(strong)
    return sample.spread(sizes), rank


def _median(rows: Rows, seed: int) -> Floats:
    return exact_quantiles(rows, find_basis(rows), [0.5], TOLERANCE, seed)[0].coef


def _residual_sizes(sample: Sample, coef: Floats, rank: int) -> Floats:
    """They are zero in the rows that an exact quantile fit was made to pass through.

    There is one for each independent column, and any copies of those. Their residuals are the
    rounding error of a sum of terms, which near-collinear columns make far larger than y.
    """
    sizes = np.abs(sample.residuals(coef))
    sizes[np.argsort(sizes)[:rank]] = 0
    sizes[sizes <= TERM_ROUNDING * (abs(sample.subset.X) @ np.abs(coef))] = 0
    return sizes
