"""Fit any number of quantiles with no penalty, so that they share passes and starts.

The coefficients move little from one quantile to the next (Chernozhukov, Fernández-Val and Melly
2022). So the outer levels and the middle one are fitted first, and each later round fills the gaps.
A start between two fitted neighbours needs only one narrow band and no sample.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter

import numpy as np

from gradfit.rows import DualResult, Rows, require_memory
from gradfit.runtime.threads import serial_blas, serial_blas_for
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.quantile.certificate import Candidate, Certificate, balancing_shift, certify
from gradfit.solvers.quantile.collapse import band_plans, usual_band
from gradfit.solvers.quantile.ladder import HELD_EACH, Ladder, Landmark
from gradfit.solvers.quantile.lockstep import Lockstep, Task, run_alone
from gradfit.solvers.quantile.program import QuantileProblem
from gradfit.solvers.quantile.smoothing import Guess

# The lowest, the middle and the highest level are fitted first.
FIRST_ROUND = 3
# Up to this many fits run at once. More save little more reading.
MAX_AT_ONCE = 16
# Their bands may hold this share of the rows, or this many values.
HELD_SHARE, HELD_VALUES = 0.2, 1_000_000
# A gap with more levels than this is cut in three before it is filled.
FILLED_AT_ONCE = 4
# A band has this many times the error expected of its start, this share of the rows up to the
# nearer neighbour, and this many more rows for each column.
BAND_FOR_NOISE, BAND_FOR_BEND, MIN_EACH = 11.0, 0.03, 10
# Between two neighbours, the fit's speed is believed to stay within this factor of its mean.
BEND = 3.0
# Neighbours whose densities differ by this factor give no start.
UNLIKE = 1e4


def fit_grid(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    seed: int,
    zero_loss: float = 0.0,
) -> list[Certificate]:
    """Certify each quantile. If y is a fit's residuals, `zero_loss` is that of the first target."""
    require_memory(rows, min(rows.n, HELD_EACH * basis.rank))
    ladder = Ladder(rows, tol, seed, basis)

    def judge(quantile: float, candidate: Candidate, result: DualResult) -> Certificate:
        def balanced_on(basis: Basis) -> Certificate:
            shift = balancing_shift(basis, result.imbalance, quantile, tol)
            found = certify(candidate, result, quantile, rows.total_weight, shift)
            return found._replace(zero_loss=zero_loss or found.zero_loss)

        found = balanced_on(basis)
        # In a far tail, a sample's duals have too little room for the rounding of all the rows.
        if found.gap > tol and basis.rows is not rows:
            found = balanced_on(ladder.whole_basis)
        return found._replace(flat=candidate.flat() if candidate.flat else None)

    def climb(quantile: float, neighbours: Neighbours) -> Task[Certificate]:
        warm, problem = None, QuantileProblem(rows, basis, quantile)
        if wanted := neighbours.band_rows(quantile):
            plan = next(band_plans(problem, min(wanted, usual), ladder.bands_at_once), None)
            if plan and (guess := neighbours.start(plan.quantile)):
                warm = guess, plan
        return ladder.climb(quantile, partial(judge, quantile), warm=warm)

    # Sparse fits have no passes to share, and each holds all the rows.
    if len(quantiles) == 1 or rows.traits.dense_is_costly:
        with serial_blas_for(rows.n, rows.width):
            return [run_alone(rows, ladder.climb(q, partial(judge, q))) for q in quantiles]

    most = fits_at_once(rows, usual := usual_band(rows, basis.rank))
    ladder.bands_at_once = min(most, len(quantiles))
    ladder.has_neighbours = len(quantiles) > FIRST_ROUND
    fits, started = Lockstep[float, Certificate](rows), list[float]()
    with serial_blas():
        for group in rounds(quantiles, most):
            while fits.running + len(group) > most or fits.queries.keys() - ladder.landmarks:
                fits.step()
            landmarks = [ladder.landmarks[level] for level in started if level in ladder.landmarks]
            neighbours = Neighbours(rows.n, basis.rank, landmarks)
            fits.start({level: climb(level, neighbours) for level in group})
            started += group
        found = fits.finish()
    return [found[quantile] for quantile in quantiles]


def fits_at_once(rows: Rows, band_rows: float) -> int:
    held = min(
        max(HELD_SHARE * rows.n, HELD_VALUES / (rows.width + 1)), rows.traits.max_rows_held / 1.5
    )
    return int(min(max(held / band_rows, 2), MAX_AT_ONCE))


def rounds(quantiles: Sequence[float], most: int) -> Iterator[list[float]]:
    """Yield the quantiles in groups that start together."""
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
    """What is known so far of other quantiles of `n` rows. `landmarks` are in the order fitted."""

    def __init__(self, n: int, rank: int, landmarks: list[Landmark]) -> None:
        self._n, self._rank = n, rank
        self._first = landmarks[:FIRST_ROUND]
        self._landmarks = sorted(landmarks, key=attrgetter("level"))

    def band_rows(self, level: float) -> float | None:
        """Return the size of a band around the start at this level, if there is a start."""
        if (pair := self._around(level)) is None:
            return None
        below, above = level - pair[0].level, pair[1].level - level
        # The quantile process is a Brownian bridge, so this is the start's error, counted in rows.
        noise = math.sqrt(self._n * self._rank * below * above / (below + above))
        bend = BAND_FOR_BEND * self._n * min(below, above)
        return BAND_FOR_NOISE * noise + bend + MIN_EACH * self._rank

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
