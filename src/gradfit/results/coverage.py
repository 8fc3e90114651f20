"""Calibrated prediction intervals, and how often they hold their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gradfit.design.terms.scales import Scale, scaled, unscaled
from gradfit.inference.intervals import calibrated
from gradfit.inference.records import Calibration
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import count_of, repeated


def calibrated_bounds(
    predictions: Floats,
    scale: Scale | None,
    quantiles: Sequence[float],
    calibration: Calibration,
    level: float,
) -> Floats:
    """Calibrate on the scale of the fit, where one margin suits every row, with no ceiling."""
    scale = Scale(scale.name) if scale and calibration.is_scaled else None
    return unscaled(calibrated(scaled(predictions, scale), quantiles, calibration, level), scale)


def interval_tally(y: Floats, intervals: Floats, frequencies: Floats | None = None) -> Floats:
    """Count the rows that have an interval and those below and above it, and sum the widths."""
    low, high = intervals.T
    counts = (count_of(flags, frequencies) for flags in (low == low, y < low, y > high))
    return np.array([*counts, np.nansum(repeated(high - low, frequencies))])


@dataclass(frozen=True)
class IntervalScore:
    """The shares of targets inside, below and above their intervals, and the mean width."""

    level: float
    rows: int
    coverage: float
    below: float
    above: float
    width: float

    @classmethod
    def of(cls, level: float, tallies: Sequence[Floats]) -> Self:
        rows, below, above, width = np.sum(tallies, axis=0).tolist()
        means = (total / (rows or np.nan) for total in (rows - below - above, below, above, width))
        return cls(level, int(rows), *means)


@dataclass(frozen=True)
class Coverage:
    """The part of the held-out rows' `IntervalScore` that a model keeps."""

    level: float
    rows: int
    coverage: float
    width: float

    def described(self, rows: str) -> str:
        return (
            f"The {100 * self.level:g}% intervals cover {self.coverage:.1%} of {rows}, and are "
            f"{self.width:,.6g} wide on average."
        )
