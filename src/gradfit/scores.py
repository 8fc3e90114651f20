"""How well predictions match their targets."""

import math
from dataclasses import dataclass

import numpy as np

from gradfit.arrays import Flags, Floats


@dataclass(frozen=True)
class Score:
    """Weighted means over one set of rows, for one fit. It is saved in model files."""

    set: str
    quantile: float | None
    rows: int
    mse: float
    rmse: float
    mae: float
    r2: float | None  # None if the target is constant.
    pinball: float | None
    coverage: float | None  # The share of targets at or under the prediction.


def score(
    name: str, quantile: float | None, y: Floats, predictions: Floats, weights: Floats | None
) -> Score:
    def mean(values: Floats | Flags) -> float:
        return float(np.average(values, weights=weights))

    residuals = y - predictions
    mse, variance = mean(residuals**2), mean((y - mean(y)) ** 2)
    pinball = coverage = None
    if quantile is not None:
        pinball = mean(np.maximum(quantile * residuals, (quantile - 1) * residuals))
        # A row that the plane passes through is covered, whichever way it rounds.
        coverage = mean(residuals <= 1e-12 * (np.abs(y) + mean(np.abs(y))))
    r2 = 1 - mse / variance if np.ptp(y) else None
    return Score(
        name, quantile, len(y), mse, math.sqrt(mse), mean(np.abs(residuals)), r2, pinball, coverage
    )
