"""What a model keeps for its errors and intervals."""

from dataclasses import dataclass

import numpy as np

from gradfit.runtime.arrays import Floats


@dataclass(frozen=True)
class FitErrors:
    """One fit's. Its coefficients are the intercept, if it has one, and then the terms."""

    std_error: list[float | None]
    root: bytes | None  # A row for each coefficient. Times its transpose, it is the covariance.
    r2: float | None
    notes: list[str]


@dataclass(frozen=True)
class Inference:
    se: str
    method: str
    df: int  # Of the t distribution.
    clusters: int | None
    samples: int | None  # The clusters or draws that the covariance was estimated from.
    variance: float | None  # For least squares: of the noise in a row of the mean weight.
    correlation: bytes | None  # Fits k and l covary by entry (k, l) times their roots' product.
    least_squares: list[float] | None  # Coefficients to plot beside several quantiles'.
    fits: list[FitErrors]


@dataclass(frozen=True)
class Margins:
    """How far the calibration rows fell outside the interval between two fits' predictions."""

    low: int
    high: int
    scores: list[float]  # At the calibration's ranks.


@dataclass(frozen=True)
class Calibration:
    rows: int
    ranks: list[int]  # From 1, ascending. With many rows, only some are kept.
    margins: list[Margins]


def packed(matrix: Floats) -> bytes:
    return matrix.astype("<f8", copy=False).tobytes()


def unpacked(content: bytes, rows: int) -> Floats:
    return np.frombuffer(content, "<f8").reshape(rows, -1)
