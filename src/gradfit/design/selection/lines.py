"""When a straight line serves better than a curve.

A line costs no degree of freedom for its bends, and goes on beyond the training range, where a
curve is flat.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature
from gradfit.design.selection.pilot import standardised
from gradfit.errors import ConvergenceWarning, ignoring
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.runtime.arrays import Floats
from gradfit.solvers.solve import solve

# A column is strong above this chi-squared statistic.
STRONG = 6.0
# Its bends are put down to chance below this one.
STRAIGHT = 5.0
# This many gaps at each end of a column show how far beyond it a new row may be.
GAPS = 5
# An error of one standard deviation there adds about as much to a pinball loss as this chi-squared
# takes from it.
FLAT_COST = 4.0
# Under this many rows, a stiffness is too uncertain to be sure of beating lines.
FEW_ROWS = 200
# Lines need this many rows for each coefficient.
ROWS_EACH = 4
# Lines are fitted on trial if they have no more coefficients than this.
TRIAL_COLUMNS = 80
# A sum is sought in this many rows.
SUM_ROWS = 1000
# The search takes this many rounds.
SUM_ROUNDS = 4
# It may have this many columns.
SUM_COLUMNS = 100
# A sum is exact if it holds in this share of the rows.
EXACT_SHARE = 0.85
# It holds where it is within this share of the spread of y, which allows for single precision.
ROUNDING = 1e-6


class Signs(NamedTuple):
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


def lines_will_do(features: Sequence[Feature], signs: Iterable[Signs]) -> bool:
    """Tell whether a small table gives no reason to leave the ordinary fit."""
    width = 1 + sum(max(feature.levels - 1, 1) for feature in features)
    is_small = ROWS_EACH * width <= len(features[0].values) < FEW_ROWS
    return is_small and all(one.is_straight for one in signs)


def loss_of_lines(X: Floats, y: Floats, weights: Floats, quantiles: Sequence[float]) -> float:
    """Sum the mean losses of exact straight quantiles. Too many columns give an infinite loss.

    Noise that grows with a column can look like a bend, or favour a scale that bends a line.
    """
    if X.shape[1] > min(TRIAL_COLUMNS, len(y) / ROWS_EACH):
        return math.inf
    rows = rows_for(X, y, weights, intercept=True, n_jobs=1)
    with ignoring(ConvergenceWarning):  # A trial needs no proof, and is not the user's fit.
        fitted = solve(rows, Spec.of(quantile=quantiles), shortest=False)
    return sum(fit.loss for fit in fitted.fits)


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
