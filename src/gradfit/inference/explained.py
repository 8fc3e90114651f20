"""R², and for the pinball loss the pseudo R² of Koenker and Machado (1999)."""

from dataclasses import replace

import numpy as np

from gradfit.arrays import Floats
from gradfit.fitting import EXACT_TOLERANCE, Fit
from gradfit.losses.criterion import PINBALL, SQUARED, Criterion
from gradfit.rows import Rows
from gradfit.solvers.basis import find_basis
from gradfit.solvers.exact.quantile import exact_quantiles

# Sorting y beats fitting it with no slopes, up to this many rows for each quantile, and in all.
SORTED_EACH, SORTED = 250_000, 5_000_000


def explained(rows: Rows, fits: list[Fit], seed: int) -> list[float | None]:
    """For each fit, the share that it saves of the loss of a fit with no slopes."""
    bare = rows.target_only()
    if fits[0].quantile is None and fits[0].criterion.kind != PINBALL:
        criteria, columns = [Criterion(SQUARED)], bare.columns()
        baselines = columns.mean_squares[-1:] - rows.has_intercept * columns.means[-1:] ** 2
    else:
        criteria = [replace(fit.criterion, kind=PINBALL, width=0.0, has_kink=True) for fit in fits]
        levels = np.array([criterion.quantile for criterion in criteria])
        baselines = criteria[0].factor * _least_losses(bare, levels, seed)
    losses = [
        fit.loss
        if fit.criterion == criterion
        else rows.loss_at(criterion, fit.plane(rows.has_intercept))
        for fit, criterion in zip(fits, criteria, strict=True)
    ]
    return [
        float(1 - loss / baseline) if baseline > 0 else None
        for loss, baseline in zip(losses, baselines, strict=True)
    ]


def _least_losses(bare: Rows, levels: Floats, seed: int) -> Floats:
    if bare.n > min(SORTED_EACH * len(levels), SORTED) or bare.is_weighted or not bare.width:
        solutions = exact_quantiles(bare, find_basis(bare), levels.tolist(), EXACT_TOLERANCE, seed)
        return np.array([solution.loss for solution in solutions])
    y = np.concatenate(list(bare.scan(lambda block, _: block.y.copy())))
    y.sort()
    places, sums = np.minimum(levels * len(y), len(y) - 1).astype(int), np.cumsum(y)
    below = (places + 1) * y[places] - sums[places]
    return (levels * (sums[-1] - len(y) * y[places]) + below) / len(y)
