"""Many quantiles at once: which to fit first, and how the others start from their neighbours.

The coefficients move little from one quantile to the next (Chernozhukov, Fernández-Val and Melly
2022). So the outer levels and the middle one are fitted first, and each later round fills the gaps.
A plane between two fitted neighbours starts close enough to need one narrow band and no sample.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gradfit.rows import Rows
from gradfit.solvers.quantile.descent import Guess

# Fits that run at once. More save little more reading.
MOST_AT_ONCE = 16
# Their bands may hold this share of the rows, or this many values.
HELD_SHARE, HELD_VALUES = 0.2, 1_000_000
# A gap with more levels than this is cut in three before it is filled.
FILLED_AT_ONCE = 4
# Rows in a band, over the error expected of its start, and for each row between the neighbours.
BAND_FOR_NOISE, BAND_FOR_BEND = 11.0, 0.03
# The most that the pace is believed to differ from its mean between two neighbours.
BEND = 3.0
# Neighbours whose densities differ by this factor give no start.
UNLIKE = 1e4


class Landmark(NamedTuple):
    """A plane that is close to the optimum at a level."""

    level: float
    guess: Guess
    jitter: float


def fits_at_once(rows: Rows, band_rows: float) -> int:
    room = min(max(HELD_SHARE * rows.n, HELD_VALUES / (rows.width + 1)), rows.room / 1.5)
    return int(min(max(room / band_rows, 2), MOST_AT_ONCE))


def rounds(quantiles: Sequence[float], most: int) -> Iterator[list[float]]:
    """The quantiles, in groups that start together."""
    order = sorted(quantiles)
    done: list[int] = []
    chosen = sorted({0, len(order) // 2, len(order) - 1})
    while chosen:
        for group in np.array_split(chosen, -(-len(chosen) // most)):
            yield [order[place] for place in group]
        done, chosen = sorted(done + chosen), []
        for low, high in pairwise(done):
            third = round((high - low) / 3)
            few = high - low <= FILLED_AT_ONCE + 1
            chosen += range(low + 1, high) if few else (low + third, high - third)


class Neighbours:
    """The levels that have been fitted to `n` rows, in the order of their rounds."""

    def __init__(self, n: int, rank: int, landmarks: list[Landmark]) -> None:
        self._n, self._rank, self._landmarks = n, rank, sorted(landmarks, key=_level)
        self._first = landmarks[:3]

    def band_rows(self, level: float) -> float | None:
        """Rows for a band around the start at this level, or None if it is between no two."""
        if (pair := self._around(level)) is None:
            return None
        below, above = level - pair[0].level, pair[1].level - level
        # The quantile process is a Brownian bridge, so this is the start's error, counted in rows.
        noise = math.sqrt(self._n * self._rank * below * above / (below + above))
        return BAND_FOR_NOISE * noise + BAND_FOR_BEND * self._n * min(below, above)

    def start(self, level: float) -> Landmark | None:
        if (pair := self._around(level)) is None:
            return None
        (_, low, _), (_, high, _) = pair
        ends = [_logit(landmark.level) for landmark in pair]
        t = (_logit(level) - ends[0]) / (ends[1] - ends[0])
        # On the logit scale a plane moves at a nearly steady pace, which its density gives.
        slopes = [self._n * end.level * (1 - end.level) / end.guess.density for end in pair]
        change, share = high.coef - low.coef, t
        # If the first column is the intercept's, this is how far the rows at the plane see it move.
        rise = sum(end.curvature[0] @ change / end.curvature[0, 0] for end in (low, high)) / 2
        first, last = (slope * (ends[1] - ends[0]) / rise for slope in slopes)
        if 1 / BEND < first < BEND and 1 / BEND < last < BEND:  # Hermite's cubic.
            share += t * (1 - t) * ((first - 1) * (1 - t) - (last - 1) * t)
        density = self._n * level * (1 - level) / (slopes[0] ** (1 - t) * slopes[1] ** t)
        curvature = (1 - t) * density / low.density * low.curvature
        curvature += t * density / high.density * high.curvature
        # Bands that have the same probes share the work of applying them.
        model = min(self._first, key=lambda landmark: abs(_logit(landmark.level) - _logit(level)))
        guess = model.guess._replace(
            coef=low.coef + share * change,
            curvature=curvature,
            density=density,
        )
        return Landmark(level, guess, pair[0].jitter + share * (pair[1].jitter - pair[0].jitter))

    def _around(self, level: float) -> list[Landmark] | None:
        place = bisect_left(self._landmarks, level, key=_level)
        if not 0 < place < len(self._landmarks):
            return None
        pair = self._landmarks[place - 1 : place + 1]
        # A level in a mass of ties says nothing of one outside it.
        return pair if 1 / UNLIKE < pair[0].guess.density / pair[1].guess.density < UNLIKE else None


def _level(landmark: Landmark) -> float:
    return landmark.level


def _logit(level: float) -> float:
    return math.log(level / (1 - level))
