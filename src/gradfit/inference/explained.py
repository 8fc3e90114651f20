"""R², and for the pinball loss the pseudo R² of Koenker and Machado (1999)."""

from dataclasses import replace

import numpy as np

from gradfit.inference.baseline import least_losses
from gradfit.losses.criterion import PINBALL, SQUARED, Criterion
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.solve import Fit, criterion_for


def _measure(criterion: Criterion, quantile: float | None) -> Criterion:
    """The loss whose share is reported."""
    if quantile is None and criterion.kind != PINBALL:
        return Criterion(SQUARED)
    return replace(criterion, family=PINBALL, width=0.0)


def baselines(rows: Rows, options: Options) -> Floats:
    """For each fit that the options ask for, the loss of one with no slopes."""
    bare = rows.target_only()
    criteria = [_measure(criterion_for(options, level), level) for level in options.quantiles]
    if criteria[0].kind == SQUARED:
        gram = bare.gram() / bare.total_weight
        return gram[-1, -1:] - rows.has_intercept * gram[0, -1:] ** 2
    if not rows.has_intercept:
        return np.array([bare.loss_at(criterion, np.empty(0)) for criterion in criteria])
    levels = np.array([criterion.quantile for criterion in criteria])
    return criteria[0].factor * least_losses(bare, levels, options.seed)


def explained(rows: Rows, fits: list[Fit], baselines: Floats) -> list[float | None]:
    """For each fit, the share of its baseline that it saves."""
    criteria = [_measure(fit.criterion, fit.quantile) for fit in fits]
    losses = [
        fit.loss
        if fit.criterion == criterion
        else rows.loss_at(criterion, fit.plane(rows.has_intercept))
        for fit, criterion in zip(fits, criteria, strict=True)
    ]
    shares = [
        float(1 - loss / baseline) if baseline > 0 else None
        for loss, baseline in zip(losses, baselines, strict=True)
    ]
    # A fit with no slopes is its own baseline, to rounding.
    return [
        0.0 if own and rows.width == rows.has_intercept and abs(own) < 1e-7 else own
        for own in shares
    ]
