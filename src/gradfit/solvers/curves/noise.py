"""What the residuals of a sample say about a loss: its width, its curvature and its noise."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import CUSTOM, GAUSSIAN, SIGMOID
from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.objective import curvatures
from gradfit.solvers.quantile.program import typical_size

NORMAL = NormalDist()
NORMAL_MEDIAN_SIZE = NORMAL.inv_cdf(0.75)
# A bandwidth is this multiple of (df/n)^0.4 deviations. Smoothing moves a quantile outwards, and
# the fit's own error leaves too few new rows inside it. At this size the two cancel.
BANDWIDTH = 2.0
# A bandwidth is at most this many deviations.
WIDEST = 0.8
# Ties can narrow a bandwidth to this share of what normal noise would get.
NARROWEST = 0.05
# A penalty grows with the loss's curvature, so under too fine a bandwidth even the slackest would
# outweigh the loss's bounded slopes. A bandwidth is at least this many times that limit.
FINEST = 3.0
# Where most residuals are all but zero, a deviation is at least this share of their mean size.
LEAST_DEVIATION = 0.1
# Under this share of the spread of y, a deviation is too small to work with.
PERFECT = 1e-7
# The curvature is measured over this share of the loss's bend.
SPAN = 0.3


class Residuals(NamedTuple):
    """One fit's residuals in a sample, over the rows' scales."""

    values: Floats
    weights: Floats
    scales: Floats
    n: float  # All the rows are worth this many that have equal weights.
    df: float
    usual: float  # This is the spread of y.
    inflation: float  # The fit has taken the residuals' variance down by this factor.

    @property
    def deviation(self) -> float:
        """Estimate the standard deviation, in a way that outliers and ties do not upset."""
        mean = np.minimum(np.abs(self.values), self.usual).mean()
        median = typical_size(self.values) / NORMAL_MEDIAN_SIZE
        return max(median, LEAST_DEVIATION * mean, PERFECT * self.usual) * math.sqrt(self.inflation)

    def left_out(self, loss: LossFunction, curvature: float) -> Residuals:
        """Return about what each residual would be if its row had no part in the fit.

        A quantile draws rows to itself, so its own residuals make it seem surer than it is.
        """
        moves = (self.inflation - 1) * loss.derivatives(self.values) / curvature
        return self._replace(values=self.values + moves, inflation=1.0)

    def curvature(self, loss: LossFunction, bend: float) -> float:
        """Return the loss's mean second derivative, over a span that holds some of the rows."""
        shares = self.weights / self.scales / self.weights.sum()
        for span in SPAN * bend * 4.0 ** np.arange(40):
            if (found := curvatures(loss, self.values, span) @ shares) > 0:
                return float(found)
        return 1 / self.usual

    def variance(self, loss: LossFunction, curvature: float) -> float:
        """Return the variance of the working target, for a row whose weight is 1."""
        scores, total = self.weights * loss.derivatives(self.values) / curvature, self.weights.sum()
        unevenness = (self.weights @ self.scales) * (self.weights @ (1 / self.scales)) / total**2
        least = (PERFECT * self.usual) ** 2 * total / len(scores)
        return max(float(scores @ scores / total * unevenness) * self.inflation, float(least))


def usual_size(y: Floats, centre: float) -> float:
    """Return the usual distance of y from its median, or for a constant y, a tiny one."""
    middle = float(np.median(y))
    return typical_size(y - middle) or PERFECT * (abs(middle + centre) or PERFECT)


def working_loss(
    criterion: LossFunction, residuals: Residuals, deviation: float, misfit: float
) -> LossFunction:
    """Return the smooth loss that is minimised.

    `deviation` is that of a robust fit of the mean. The slackest penalties would move that fit by
    `misfit`.
    """
    if criterion.width:
        return criterion.smoothed(criterion.width)
    if not (criterion.has_kink or criterion.needs_width):
        return criterion
    if criterion.family.tails_scale_with_width:
        return criterion.with_automatic_width(residuals.deviation, 1, 1)
    reach = min(BANDWIDTH * ((residuals.df + math.log(residuals.n)) / residuals.n) ** 0.4, WIDEST)
    if criterion.family is CUSTOM:
        return criterion.smoothed(reach * deviation)
    width = _window(residuals.values, criterion.quantile, reach)
    width = max(min(width, reach * residuals.usual / PERFECT), NARROWEST * reach * deviation)
    width = max(width, FINEST * misfit / min(criterion.quantile, 1 - criterion.quantile))
    if criterion.family in (GAUSSIAN, SIGMOID):
        width /= math.sqrt(3)  # This gives them about the variance of the uniform kernel.
    return criterion.smoothed(width) if criterion.has_kink else replace(criterion, width=width)


def _window(residuals: Floats, quantile: float, reach: float) -> float:
    """Return the distance that holds as many rows as `reach` deviations of normal noise would.

    The side on which the rows are the denser decides, so that a bound or a gap adds little bias.
    """
    z, distances = NORMAL.inv_cdf(quantile), [math.inf]
    for sizes, share in (
        (residuals[residuals >= 0], 1 - NORMAL.cdf(-z - reach) / (1 - quantile)),
        (-residuals[residuals < 0], 1 - NORMAL.cdf(z - reach) / quantile),
    ):
        if len(sizes):
            rank = min(int(share * len(sizes)), len(sizes) - 1)
            distances.append(float(np.partition(sizes, rank)[rank]))
    return min(distances)
