"""Find the pairs, and the finer curves, that best explain what an additive fit leaves.

As in Lou, Caruana, Gehrke and Hooker (2013), a candidate is judged from a table of the residuals
in bins, at a cost of one pass. The best is subtracted from the residuals, as in boosting, until no
gain stands out from noise or the budget of coefficients is spent.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature, Margins, hats
from gradfit.design.selection.pilot import Pilot
from gradfit.runtime.arrays import Floats, Indices

# These numbers of knots are tried for a curve.
CURVE_TRIALS = 6, 12, 24, 48, 96, 192
# These are tried for each side of a pair.
PAIR_TRIALS = 3, 5, 8, 12, 18, 26
# Each number is cut into so many bins, for a curve and for a pair.
CURVE_BINS, PAIR_BINS = 192, 40
# A gain must be this many standard errors.
SIGNIFICANT = 3.0
# It must also be this share of the sum of squares for each coefficient.
LEAST_GAIN = 1e-5
# A pair slows every pass over the rows as much as so many more coefficients would slow the steps.
PAIR_COST = 15
# A knot's mean residual is shrunk as if by so many more rows.
SHRINKAGE = 3.0
# At most so many steps are taken. A term may take several, to finish its fit or to grow finer.
MAX_ROUNDS = 60


class Step(NamedTuple):
    """The fit of one candidate to the residuals."""

    merit: float  # This is the fall in the sum of squares, over the cost.
    cost: int
    knots: int  # Each number has so many.
    table: Floats  # This is its value in each bin.


class Found(NamedTuple):
    knots: int
    gain: float  # This is the fall in the sum of squares, in units of the residuals' variance.


def _size(margins: Margins, count: int) -> int:
    return math.prod(len(feature.knots(count)) for feature in margins)


def screen(
    candidates: Iterable[Margins],
    knots: Mapping[Feature, int],
    pilot: Pilot,
    residuals: Floats,
    budget: int,
) -> dict[Margins, Found]:
    """Return the candidates that are worth their cost. Each curve has so many `knots` already."""
    chosen, gains = dict[Margins, int](), defaultdict[Margins, float](float)
    weights, residuals = pilot.weights, residuals - pilot.fitted(residuals)
    total = float(weights @ residuals**2)

    @cache
    def bins(feature: Feature, count: int) -> Indices:
        return feature.bins(count)

    @cache
    def basis(feature: Feature, fine: int, count: int) -> Floats:
        return hats(feature.knots(fine), feature.knots(count))

    def cost(margins: Margins, count: int | None) -> int:
        if len(margins) == 1:
            return _size(margins, count or knots[margins[0]])
        return _size(margins, count) + PAIR_COST if count else 0

    def cells(margins: Margins) -> Indices:
        if len(margins) == 1:
            return bins(margins[0], CURVE_BINS)
        first, second = (bins(feature, PAIR_BINS) for feature in margins)
        return first * len(margins[1].knots(PAIR_BINS)) + second

    def best_step(margins: Margins) -> Step | None:
        fine, counts = (CURVE_BINS, CURVE_TRIALS) if len(margins) == 1 else (PAIR_BINS, PAIR_TRIALS)
        shape = [len(feature.knots(fine)) for feature in margins] + [1] * (2 - len(margins))
        at, scores = cells(margins), weights * residuals
        sums = [np.bincount(at, v, math.prod(shape)) for v in (scores, weights, scores**2)]
        steps, tried = [], set()
        for count in counts:
            extra = cost(margins, count) - cost(margins, chosen.get(margins))
            if 0 <= extra <= budget and extra not in tried:
                tried.add(extra)
                bases = [basis(feature, fine, count) for feature in margins] + [np.ones((1, 1))]
                gain, table = _smoothed(*(one.reshape(shape) for one in sums), *bases[:2])
                steps.append(Step(gain / (extra + PAIR_COST), extra, count, table))
        worthy = (step for step in steps if step.merit > LEAST_GAIN * total)
        return max(worthy, key=attrgetter("merit"), default=None)

    # A gain seldom grows as other terms come in, so only the leader is judged afresh.
    queue = [(-math.inf, k, margins) for k, margins in enumerate(candidates)]
    rounds = 0
    while queue and rounds < MAX_ROUNDS:
        _, k, margins = heapq.heappop(queue)
        if (step := best_step(margins)) is None:
            continue
        if not queue or step.merit >= -queue[0][0]:
            chosen[margins], budget, rounds = step.knots, budget - step.cost, rounds + 1
            gains[margins] += step.merit * (step.cost + PAIR_COST) * len(weights) / total
            residuals = residuals - step.table.ravel()[cells(margins)]
            residuals -= pilot.fitted(residuals)
        heapq.heappush(queue, (-step.merit, k, margins))
    return {margins: Found(chosen[margins], gains[margins]) for margins in chosen}


def _smoothed(
    sums: Floats, weights: Floats, squares: Floats, left: Floats, right: Floats
) -> tuple[float, Floats]:
    """Smooth a table of residuals, and return the gain on left-out rows and the smooth table.

    Each knot takes the mean of the residuals near it, and the step has the best length. A row's
    own residual adds its square to its product with the step, so that part is taken out.
    """
    totals, masses = left @ sums @ right.T, left @ weights @ right.T + SHRINKAGE
    noise = left**2 @ squares @ right.T**2 / masses
    table = left.T @ (totals / masses) @ right
    product = np.vdot(table, sums) - noise.sum()
    if product <= SIGNIFICANT * math.sqrt(2 * np.vdot(noise, noise)):
        return 0.0, table
    length = product / np.vdot(table, weights * table)
    return float(length * product), length * table
