"""A quick additive fit by ridge regression, which the choice of terms starts from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature, hats
from gradfit.runtime.arrays import Floats

# The pilot has about this many columns at most.
COLUMNS = 400
# It has this many rows for each.
ROWS_EACH = 4
# A number has up to this many knots.
KNOTS = 9
# Up to this many of a category's commonest levels have a column.
LEVELS = 80
# Each bend or level is shrunk as if by this many rows.
RIDGE = 1.0
# A slope is hardly shrunk at all.
SLOPE_RIDGE = 1e-6
# No row's spread is under this share of the mean, however small its fitted one.
LEAST_SPREAD = 1 / 3


class Wald(NamedTuple):
    """Chi-squared statistics, less their means, for a feature and for its bends."""

    strength: float
    bends: float


class Pilot:
    """Each feature has a block of columns. That of a number is its line, and then its bends."""

    def __init__(self, features: Sequence[Feature], others: list[Floats], weights: Floats) -> None:
        """The `others` are columns that belong to no feature."""
        room = max(min(COLUMNS, len(weights) // ROWS_EACH) // len(features), 2)
        blocks = [_block(feature, room) for feature in features]
        ends = np.cumsum([1, *map(len, blocks)])
        self.places = {one: slice(ends[k], ends[k + 1]) for k, one in enumerate(features)}
        self._columns = np.vstack([np.ones(len(weights)), *blocks, *others])
        self._ridge = np.full(len(self._columns), RIDGE)
        slopes = [at.start for feature, at in self.places.items() if feature.has_knots]
        # Where slopes could fit any target, they are shrunk until together they are like the noise.
        self._ridge[slopes] = len(slopes) if 2 * len(slopes) > len(weights) else SLOPE_RIDGE
        self._ridge[0] = SLOPE_RIDGE
        self.weigh(weights)

    def straight_columns(self) -> Floats:
        """Return the design of the ordinary fit, which lacks the bends, with no intercept."""
        is_kept = np.arange(len(self._columns)) > 0
        for feature, at in self.places.items():
            is_kept[at.start + 1 : at.stop] = not feature.has_knots
        return self._columns[is_kept].T

    def weigh(self, weights: Floats) -> None:
        """Use these weights from now on."""
        self.weights = weights / weights.mean()
        scaled = self._columns * np.sqrt(self.weights)
        self._inverse = np.linalg.inv(scaled @ scaled.T + np.diag(self._ridge))

    def coef(self, y: Floats) -> Floats:
        return self._inverse @ (self._columns @ (self.weights * y))

    def fitted(self, y: Floats) -> Floats:
        return self.coef(y) @ self._columns

    def spreads(self, residuals: Floats) -> Floats:
        """Estimate the mean size of each row's residual. That is above zero in a perfect fit."""
        sizes = abs(residuals)
        return np.maximum(self.fitted(sizes), LEAST_SPREAD * sizes.mean() or 1.0)

    def without_rare_levels(self, residuals: Floats) -> Floats:
        """Subtract the shrunk mean of each level that has no column."""
        for feature, at in self.places.items():
            if feature.levels > at.stop - at.start:
                codes, scores = feature.values.astype(np.int64), self.weights * residuals
                sums, masses = np.bincount(codes, scores), np.bincount(codes, self.weights)
                residuals = residuals - (sums / (masses + RIDGE))[codes]
        return residuals

    def wald(self, y: Floats) -> dict[Feature, Wald]:
        coef, shrunk = self.coef(y), self._ridge * self._inverse.diagonal()
        spare = max(len(y) - len(coef) + shrunk.sum(), 1)
        variance = self.weights @ (y - coef @ self._columns) ** 2 / spare or np.inf

        def statistic(at: slice) -> float:
            return float(coef[at] @ np.linalg.solve(self._inverse[at, at], coef[at]) / variance)

        def excess(at: slice) -> float:
            return statistic(at) - float((1 - shrunk[at]).sum())

        return {
            feature: Wald(excess(at), excess(slice(at.start + 1, at.stop)))
            for feature, at in self.places.items()
        }


def standardised(values: Floats) -> Floats:
    """Give values that vary a mean of 0 and a variance of 1, whatever their size."""
    line = values - np.median(values)
    line /= abs(line).max()
    return (line - line.mean()) / line.std()


def _block(feature: Feature, room: int) -> Floats:
    values = feature.values
    if not feature.has_knots:
        return (values == np.arange(min(feature.distinct, LEVELS, 4 * room))[:, None]) * 1.0
    return np.vstack([standardised(values), hats(values, feature.knots(min(KNOTS, room)))[1:-1]])
