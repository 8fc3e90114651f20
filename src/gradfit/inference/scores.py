"""How well predictions match their targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.runtime.arrays import Flags, Floats


@dataclass(frozen=True)
class Score:
    """Weighted means over one set of rows, for one fit."""

    set: str
    quantile: float | None
    rows: int
    mse: float
    rmse: float
    mae: float
    r2: float | None  # None if the target is constant.
    pinball: float | None
    coverage: float | None  # The share of targets at or under the prediction.


class Tally(NamedTuple):
    """What the scores need of one block of rows."""

    rows: int
    weight: float
    mean: float  # Of y.
    variance: float
    least: float
    most: float
    means: Floats  # For each fit: the square, the size, the pinball loss and the coverage.


def tally(fits: Sequence[Any], y: Floats, predictions: Floats, weights: Floats | None) -> Tally:
    """`predictions` has a column for each fit."""

    weight = len(y) if weights is None else weights.sum()

    def mean(values: Floats | Flags) -> float:
        return float(np.average(values, weights=weights)) if weight else 0.0

    # A row that the plane passes through is covered, whichever way it rounds.
    means, slack = np.zeros((len(fits), 4)), 1e-12 * (np.abs(y) + mean(np.abs(y)))
    for own, fit, column in zip(means, fits, predictions.T, strict=True):
        residuals, level = y - column, fit.quantile
        own[:2] = mean(residuals**2), mean(np.abs(residuals))
        if level is not None:
            own[2] = mean(np.maximum(level * residuals, (level - 1) * residuals))
            own[3] = mean(residuals <= slack)
    centre = mean(y)
    return Tally(len(y), weight, centre, mean((y - centre) ** 2), y.min(), y.max(), means)


def scores_from(name: str, fits: Sequence[Any], tallies: Sequence[Tally]) -> list[Score]:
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
