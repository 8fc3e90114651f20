"""R², and for the pinball loss the pseudo R² of Koenker and Machado (1999)."""

from dataclasses import replace

import numpy as np

from gradfit.arrays import Floats
from gradfit.fitting import EXACT_TOLERANCE, Fit, criterion_for
from gradfit.losses.criterion import PINBALL, SQUARED, Criterion
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.solvers.basis import find_basis
from gradfit.solvers.exact.quantile import exact_quantiles

# Sorting y beats fitting it with no slopes, up to this many rows for each quantile, and in all.
SORTED_EACH, SORTED = 250_000, 5_000_000


def _measure(criterion: Criterion, quantile: float | None) -> Criterion:
    """The loss whose share is reported."""
    if quantile is None and criterion.kind != PINBALL:
        return Criterion(SQUARED)
    return replace(criterion, kind=PINBALL, width=0.0, has_kink=True)


def baselines(rows: Rows, options: Options) -> Floats:
    """For each fit that the options ask for, the loss of one with no slopes."""
    bare = rows.target_only()
    criteria = [_measure(criterion_for(options, level), level) for level in options.quantiles]
    if criteria[0].kind == SQUARED:
        gram = bare.gram() / bare.total_weight
        return gram[-1, -1:] - rows.has_intercept * gram[0, -1:] ** 2
    levels = np.array([criterion.quantile for criterion in criteria])
    return criteria[0].factor * _least_losses(bare, levels, options.seed)


def explained(rows: Rows, fits: list[Fit], baselines: Floats) -> list[float | None]:
    """For each fit, the share of its baseline that it saves."""
    criteria = [_measure(fit.criterion, fit.quantile) for fit in fits]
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
    many = bare.n > min(SORTED_EACH * len(levels), SORTED) or bare.is_dear
    if many or bare.is_weighted or not bare.width:
        solutions = exact_quantiles(bare, find_basis(bare), levels.tolist(), EXACT_TOLERANCE, seed)
        return np.array([solution.loss for solution in solutions])
    y = np.concatenate(list(bare.scan(lambda block, _: block.y.copy())))
    y.sort()
    places, sums = np.minimum(levels * len(y), len(y) - 1).astype(int), np.cumsum(y)
    below = (places + 1) * y[places] - sums[places]
    return (levels * (sums[-1] - len(y) * y[places]) + below) / len(y)
