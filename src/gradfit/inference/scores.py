"""How well predictions match their targets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.frequencies import size_of
from gradfit.solvers.fit import Fit


@dataclass(frozen=True)
class Score:
    """Weighted means over one set of rows, for one fit."""

    set: str
    quantile: float | None
    rows: int
    mse: float
    rmse: float
    mae: float
    r2: float | None  # This is None if the target is constant.
    pinball: float | None
    coverage: float | None  # This is the share of targets at or under the prediction.


def mean_pinballs(scores: Iterable[Score]) -> dict[str, float]:
    """Average the pinball loss over the quantiles, for each set of rows."""
    losses: dict[str, list[float]] = {}
    for score in scores:
        if score.pinball is not None:
            losses.setdefault(score.set, []).append(score.pinball)
    return {name: math.fsum(own) / len(own) for name, own in losses.items()}


class Tally(NamedTuple):
    """What the scores need of one block of rows."""

    rows: int
    weight: float
    y_mean: float
    y_variance: float
    y_least: float
    y_most: float
    means: Floats  # Each fit has its mean square, absolute error, pinball loss and coverage.


def tally(
    fits: Sequence[Fit],
    y: Floats,
    predictions: Floats,
    weights: Floats | None,
    frequencies: Floats | None = None,
) -> Tally:
    """Summarise one block, whose `predictions` have a column for each fit."""
    weight = len(y) if weights is None else weights.sum()

    def mean(values: Floats | Flags) -> float:
        return float(np.average(values, weights=weights)) if weight else 0.0

    # A row that the fit passes through is covered, whichever way it rounds.
    means, slack = np.zeros((len(fits), 4)), 1e-12 * (np.abs(y) + mean(np.abs(y)))
    for fit_means, fit, column in zip(means, fits, predictions.T, strict=True):
        residuals, level = y - column, fit.quantile
        fit_means[:2] = mean(residuals**2), mean(np.abs(residuals))
        if level is not None:
            fit_means[2] = mean(np.maximum(level * residuals, (level - 1) * residuals))
            fit_means[3] = mean(residuals <= slack)
    centre = mean(y)
    rows = size_of(len(y), frequencies)
    return Tally(rows, weight, centre, mean((y - centre) ** 2), y.min(), y.max(), means)


def scores_from(name: str, fits: Sequence[Fit], tallies: Sequence[Tally]) -> list[Score]:
    """Combine the blocks of one set of rows into a score for each fit."""
    rows, weights, centres, variances, least, most, means = map(
        np.array, zip(*tallies, strict=True)
    )
    if not weights.any():
        raise DataError("There is no complete row to score: every weight is zero.")
    shares = weights / weights.sum()
    variance = float(shares @ (variances + (centres - shares @ centres) ** 2))
    return [
        Score(
            name,
            fit.quantile,
            int(rows.sum()),
            mse,
            math.sqrt(mse),
            mae,
            1 - mse / variance if least.min() < most.max() and variance else None,
            *((None, None) if fit.quantile is None else (pinball, min(coverage, 1.0))),
        )
        for fit, (mse, mae, pinball, coverage) in zip(
            fits, np.tensordot(shares, means, 1).tolist(), strict=True
        )
    ]
