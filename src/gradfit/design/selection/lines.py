"""When a straight line serves better than a curve.

A line costs no degree of freedom for its bends, and goes on beyond the training range, where a
curve is flat.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature
from gradfit.design.selection.pilot import standardised
from gradfit.runtime.arrays import Floats

# A column is strong above the first of these chi-squared statistics, and its bends are put down to
# chance below the second.
STRONG, STRAIGHT = 6.0, 5.0
# So many gaps at each end of a column show how far beyond it a new row may be. An error of one
# standard deviation there adds about as much to a pinball loss as this chi-squared takes from it.
GAPS, FLAT_COST = 5, 4.0
# Under so many rows, a stiffness is too uncertain to be sure of beating lines that have this many
# rows for each coefficient.
FEW_ROWS, ROWS_EACH = 200, 4
# A sum is sought in so many rows and rounds, among up to so many columns.
SUM_ROWS, SUM_ROUNDS, SUM_COLUMNS = 1000, 4, 100
# It is exact if this share of the rows are within this share of the spread of y.
EXACT_SHARE, ROUNDING = 0.85, 1e-9


class Evidence(NamedTuple):
    """The chi-squared statistics of a number, and of its bends."""

    feature: Feature
    strength: float
    bends: float

    @property
    def is_straight(self) -> bool:
        """Whether the bends gain less than being flat beyond the range would lose.

        Of as many new rows as there are old, one is expected beyond each end.
        """
        line = np.sort(standardised(self.feature.values))
        gaps = np.diff(line[-GAPS - 1 :])[::-1], np.diff(line[: GAPS + 1])
        # In an exponential tail, the kth gap from the end is a kth of the first.
        beyond = sum(np.mean(side * np.arange(1, len(side) + 1)) for side in gaps)
        slope = np.sqrt(max(self.strength, 0) / len(line))
        return bool(self.bends < STRAIGHT + FLAT_COST * beyond * slope)

    @property
    def favours_a_line(self) -> bool:
        """A weak column is better as a curve, which can shrink to nothing."""
        return self.strength > STRONG and self.is_straight


def lines_will_do(features: Sequence[Feature], evidence: Iterable[Evidence]) -> bool:
    """Tell whether a small table gives no reason to leave the ordinary fit."""
    width = 1 + sum(max(feature.levels - 1, 1) for feature in features)
    return (
        ROWS_EACH * width <= len(features[0].values) < FEW_ROWS
        and all(feature.kind != "time" for feature in features)
        and all(one.is_straight for one in evidence)
    )


def is_a_sum(features: Sequence[Feature], y: Floats) -> bool:
    """Tell whether straight lines give y exactly in nearly every row, as they do a total.

    Each round fits the rows that the last fitted best (Rousseeuw and Van Driessen 2006).
    """
    rows = slice(None, None, len(y) // SUM_ROWS + 1)
    y, numbers = (
        y[rows] - np.median(y),
        [one.values[rows] for one in features if one.kind == "number"],
    )
    X = np.column_stack([np.ones(len(y)), *(standardised(x) for x in numbers if np.ptp(x))])
    spread, kept = np.median(abs(y)), np.arange(len(y))
    if not spread or X.shape[1] > min(EXACT_SHARE * len(y) - 3, SUM_COLUMNS):
        return False
    for _ in range(SUM_ROUNDS):
        sizes = abs(y - X @ np.linalg.lstsq(X[kept], y[kept])[0])
        kept = np.argsort(sizes)[: int(EXACT_SHARE * len(y)) + 1]
    return bool(sizes[kept[-1]] < ROUNDING * spread)
