"""R², and for the pinball loss the pseudo R² of Koenker and Machado (1999)."""

import numpy as np

from gradfit.inference.constant_quantile import least_pinball_losses
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.losses.function import ABSOLUTE_LOSS, SQUARED_LOSS, LossFunction, pinball_loss
from gradfit.options import ModelOptions
from gradfit.rows import Rows, mean_loss, target_only
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit


def reported_losses(model: ModelOptions) -> list[LossFunction]:
    """Return the loss in which each fit's R² is measured."""
    return [_reported(level, model.loss == "absolute") for level in model.quantiles]


def _reported(quantile: float | None, absolute: bool) -> LossFunction:
    if quantile is not None:
        return pinball_loss(quantile)
    return ABSOLUTE_LOSS if absolute else SQUARED_LOSS


def null_losses(rows: Rows, losses: list[LossFunction], seed: int) -> Floats:
    """Return the least value of each loss for a model with no slopes."""
    bare = target_only(rows)
    if losses[0].family is SQUARED:
        gram = bare.gram() / bare.total_weight
        return gram[-1, -1:] - rows.has_intercept * gram[0, -1:] ** 2
    if not rows.has_intercept:
        return np.array([mean_loss(bare, loss, np.empty(0)) for loss in losses])
    levels = np.array([loss.quantile for loss in losses])
    return losses[0].factor * least_pinball_losses(bare, levels, seed)


def r_squared(rows: Rows, fits: list[Fit], nulls: Floats) -> list[float | None]:
    """Return the share of its null loss that each fit saves, or None if there is none to save."""
    shares: list[float | None] = []
    for fit, null in zip(fits, nulls, strict=True):
        reported, loss = _reported(fit.quantile, fit.criterion.family is PINBALL), fit.loss
        if reported != fit.criterion:
            loss = mean_loss(rows, reported, fit.plane(rows.has_intercept))
        share = float(1 - loss / null) if null > 0 else None
        # A fit with no slopes is the null model, apart from rounding.
        is_null = share and rows.width == rows.has_intercept and abs(share) < 1e-7
        shares.append(0.0 if is_null else share)
    return shares
