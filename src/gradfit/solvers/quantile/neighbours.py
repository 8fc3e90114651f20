"""A start for one quantile from those on either side of it.

The coefficients move little from one quantile to the next (Chernozhukov, Fernández-Val and Melly
2022). So a start between two fitted neighbours needs only one narrow band and no sample.
"""

import math
from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.guess import Guess

# A band has this many times the error expected of its start, this share of the rows up to the
# nearer neighbour, and this many more rows for each column.
BAND_FOR_NOISE, BAND_FOR_BEND, LEAST_EACH = 11.0, 0.03, 10
# Between two neighbours, the fit's speed is believed to stay within this factor of its mean.
BEND = 3.0
# Neighbours whose densities differ by this factor give no start.
UNLIKE = 1e4


class Landmark(NamedTuple):
    """A guess that is close to the optimum at a level."""

    level: float
    guess: Guess


class Neighbours:
    """What is known so far of other quantiles of `n` rows. `landmarks` are in the order fitted."""

    def __init__(
        self, n: int, rank: int, landmarks: list[Landmark], coefs: dict[float, Floats]
    ) -> None:
        self._n, self._rank, self._coefs = n, rank, coefs
        self._first, self._landmarks = landmarks[:3], sorted(landmarks, key=attrgetter("level"))

    def nearest(self, level: float) -> Floats | None:
        """Return the coefficients of the closest level that has any."""
        levels = sorted(self._coefs, key=lambda other: (abs(other - level), other))
        return self._coefs[levels[0]] if levels else None

    def band_rows(self, level: float) -> float | None:
        """Return the size of a band around the start at this level, if there is a start."""
        if (pair := self._around(level)) is None:
            return None
        below, above = level - pair[0].level, pair[1].level - level
        # The quantile process is a Brownian bridge, so this is the start's error, counted in rows.
        noise = math.sqrt(self._n * self._rank * below * above / (below + above))
        bend = BAND_FOR_BEND * self._n * min(below, above)
        return BAND_FOR_NOISE * noise + bend + LEAST_EACH * self._rank

    def start(self, level: float) -> Guess | None:
        if (pair := self._around(level)) is None:
            return None
        (_, low), (_, high) = pair
        ends = [_logit(landmark.level) for landmark in pair]
        t = (_logit(level) - ends[0]) / (ends[1] - ends[0])
        # On the logit scale the fit moves at a nearly steady speed, which its density gives.
        speeds = [self._n * end.level * (1 - end.level) / end.guess.density for end in pair]
        change, share = high.coef - low.coef, t
        # If the first column is the intercept's, this is how far the rows at the fit see it move.
        rise = sum(end.curvature[0] @ change / end.curvature[0, 0] for end in (low, high)) / 2
        first, last = (speed * (ends[1] - ends[0]) / rise for speed in speeds)
        if 1 / BEND < first < BEND and 1 / BEND < last < BEND:  # This is Hermite's cubic.
            share += t * (1 - t) * ((first - 1) * (1 - t) - (last - 1) * t)
        density = self._n * level * (1 - level) / (speeds[0] ** (1 - t) * speeds[1] ** t)
        curvature = (1 - t) * density / low.density * low.curvature
        curvature += t * density / high.density * high.curvature
        # Bands that have the same probes share the work of applying them.
        model = min(self._first, key=lambda landmark: abs(_logit(landmark.level) - _logit(level)))
        coef, jitter = low.coef + share * change, low.jitter + share * (high.jitter - low.jitter)
        return model.guess._replace(coef=coef, curvature=curvature, density=density, jitter=jitter)

    def _around(self, level: float) -> list[Landmark] | None:
        place = bisect_left(self._landmarks, level, key=attrgetter("level"))
        if not 0 < place < len(self._landmarks):
            return None
        pair = self._landmarks[place - 1 : place + 1]
        # A level in a mass of ties says nothing of one outside it.
        return pair if 1 / UNLIKE < pair[0].guess.density / pair[1].guess.density < UNLIKE else None


def _logit(level: float) -> float:
    return math.log(level / (1 - level))
