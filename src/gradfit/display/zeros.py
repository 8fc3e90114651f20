"""Show as zero what differs from it only by rounding, whatever the units."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gradfit.inference.scores import Score
from gradfit.results.result import Result
from gradfit.solvers.fit import Fit

# A fit is perfect if its residuals are under this share of the size of a prediction's parts.
PERFECT = 4e-15
# A part is rounding if it is under this share of that size, which allows for ill conditioning.
ROUNDING = 1e-12
# Unless the fit is perfect, it must also be under this share of a residual, or of its own error.
NEGLIGIBLE = 1e-9


def _size(result: Result, fit: Fit) -> float:
    """Return the usual sum of the sizes of a prediction's parts, or zero if that is not known."""
    if (sizes := result.column_sizes) is None:
        return 0.0
    size = abs(fit.intercept) + np.abs(fit.coef) @ (np.abs(sizes.centres) + sizes.deviations)
    return float(size + sum(np.median(np.abs(effect)) for effect in fit.effects))


def least_estimates(result: Result, fit: Fit) -> dict[str, float]:
    """Return the size under which each term's coefficient is rounding, as far as that is known."""
    if (sizes := result.column_sizes) is None:
        return {}
    size = _size(result, fit)
    noise = min(ROUNDING * size, NEGLIGIBLE * _loss_unless_rounding(result, fit, size) or math.inf)
    limits = (noise / one if one > 0 else 0.0 for one in sizes.deviations.tolist())
    return {"Intercept": noise} | dict(zip(result.terms, limits, strict=True))


def is_rounding(value: float, error: float, least: float) -> bool:
    return abs(value) <= least or abs(value) < NEGLIGIBLE * error < math.inf


def training_loss(result: Result, fit: Fit) -> float:
    """Return the fit's mean loss, or for least squares the root of that."""
    return _loss_unless_rounding(result, fit, _size(result, fit))


def _loss_unless_rounding(result: Result, fit: Fit, size: float) -> float:
    loss = math.sqrt(fit.loss) if result.loss == "squared" else fit.loss
    return 0.0 if abs(loss) <= PERFECT * size else loss


def rounded_terms(results: Iterable[Result]) -> dict[str, float]:
    """Return the least estimate of each term whose coefficient is rounding in every fit."""
    found: dict[str, float] = {}
    for result in results:
        for fit in result.fits:
            limits = least_estimates(result, fit)
            values = dict(zip(result.terms, fit.coef, strict=True), Intercept=fit.intercept)
            for term, value in values.items():
                least = limits.get(term, 0.0)
                found[term] = min(found.get(term, math.inf), least * (abs(value) <= least))
    return found


def cleaned_scores(result: Result, scores: list[Score] | None = None) -> list[Score]:
    """Unless `scores` of other rows are given, they are the result's own."""
    if not (scores := result.scores if scores is None else scores):
        return []
    noises = {fit.quantile: PERFECT * _size(result, fit) for fit in result.fits}
    return [
        replace(score, mse=0.0, rmse=0.0, mae=0.0, pinball=score.pinball and 0.0)
        if score.rmse <= noises.get(score.quantile, 0) and not result.recipe.scale
        else score
        for score in scores
    ]
