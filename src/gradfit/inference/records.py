"""What a model keeps for its errors and intervals.

These records are saved in model files as they are, so a change here is a change of format.
"""

from dataclasses import dataclass

import numpy as np

from gradfit.arrays import Floats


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

    def check(self, fits: int, width: int) -> None:
        """Raise unless this suits so many fits and coefficients."""
        sizes = {len(fit.root) for fit in self.fits if fit.root is not None}
        if (
            len(self.fits) != fits
            or min(self.df, self.samples or 1, 1 + (self.variance or 0)) < 1
            or len(self.least_squares or [0] * width) != width
            or (self.correlation is not None and len(self.correlation) != 8 * fits**2)
            or (self.correlation is not None and len(sizes) > 1)
            or not _finite(self.correlation)
        ):
            raise ValueError("parts that do not suit the fits - at `$.inference`")
        for k, fit in enumerate(self.fits):
            if (
                len(fit.std_error) != width
                or (fit.root is not None and (not fit.root or len(fit.root) % (8 * width)))
                or not _finite(fit.root)
                or (fit.root is None and not fit.notes and set(fit.std_error) == {None})
            ):
                raise ValueError(f"errors that do not suit the terms - at `$.inference.fits[{k}]`")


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

    def check(self, fits: int) -> None:
        if (
            self.ranks[-1:] != [self.rows]
            or self.ranks != sorted(self.ranks)
            or {len(own.scores) for own in self.margins} != {len(self.ranks)}
            or not all(0 <= k < fits for own in self.margins for k in (own.low, own.high))
        ):
            raise ValueError("ranks and scores that do not match - at `$.calibration`")


def _finite(content: bytes | None) -> bool:
    return bool(np.isfinite(np.frombuffer(content or b"", "<f8")).all())


def packed(matrix: Floats) -> bytes:
    return matrix.astype("<f8", copy=False).tobytes()


def unpacked(content: bytes, rows: int) -> Floats:
    return np.frombuffer(content, "<f8").reshape(rows, -1)
