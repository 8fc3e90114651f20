"""What a model keeps for its errors and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.first_stage import FirstStage
from gradfit.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class FitErrors:
    """The errors of one fit, whose coefficients are any intercept and then the terms."""

    std_error: Floats  # A coefficient with no error has NaN.
    root: Floats | None  # This has a row for each coefficient, and the covariance is root @ root.T.
    r2: float | None
    notes: list[str]
    within_r2: float | None = None  # This is the share explained of what fixed effects leave.
    # If this is not empty it has an entry for each coefficient, and a curve gives its interval.
    confidence: tuple[ConfidenceCurve | None, ...] = ()
    method: str = ""  # If this is not empty, it describes these errors in place of the model's.
    # A note that is about some terms lists a few of them, and has all their names here.
    noted_terms: Mapping[str, list[str]] = frozendict()

    def at(self, places: list[int]) -> Self:
        """Keep only these coefficients."""
        return replace(
            self,
            std_error=self.std_error[places],
            root=None if self.root is None else self.root[places],
            confidence=tuple(self.confidence[j] for j in places) if self.confidence else (),
        )


@dataclass(frozen=True, eq=False)
class Inference:
    se: str
    method: str
    df: int  # These are the degrees of freedom of the t distribution.
    fits: list[FitErrors]
    clusters: tuple[int, ...]  # Each way of clustering has this many clusters.
    samples: int | None = None  # The covariance comes from this many clusters or draws.
    variance: float | None = None  # Least squares has this noise in a row of the mean weight.
    correlation: Floats | None = None  # Fits k and l covary by entry (k, l) times their roots.
    least_squares: Floats | None = None  # These coefficients are plotted beside the quantiles'.
    cluster_names: tuple[str, ...] = ()  # A model file before format 4 has none.
    first_stage: FirstStage | None = None  # Only a model with instruments has one.
    singletons: int = 0  # The errors and R² leave out this many rows.
    residual_df: int | None = None  # This is the other observations, less coefficients and levels.


@dataclass(frozen=True, eq=False)
class Margins:
    """How far the calibration rows fell outside the interval between two fits' predictions."""

    low: int
    high: int
    scores: Floats  # There is one for each of the calibration's ranks.


@dataclass(frozen=True, eq=False)
class Calibration:
    rows: int
    ranks: Indices  # These ascend from 1. With many rows, only some are kept.
    margins: list[Margins]
    is_scaled: bool = False  # If this is true, the scores are on the scale that the fit chose.
