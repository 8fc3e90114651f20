"""From the features of a sample to the terms of a formula, and the scale of y."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature, Margins
from gradfit.design.selection.lines import Evidence, is_a_sum, lines_will_do
from gradfit.design.selection.pilot import Pilot
from gradfit.design.selection.sample import TrainingSample
from gradfit.design.selection.scale import best_scale, slopes_of
from gradfit.design.selection.screening import Found, screen
from gradfit.design.terms.scales import Scale, scaled
from gradfit.runtime.arrays import Floats

# A curve starts with so many knots, or with the second number if its column is no stronger than
# the third. All of them together have about as many as the fourth at most.
KNOTS, WEAK_KNOTS, WEAK, ALL_KNOTS = 12, 4, 6.0, 600
# A time has so many knots, unless more would explain this share of what is left. Finer detail does
# not last: it would hand every forecast the luck of the last day, and make its interval too narrow.
TIME_KNOTS, TIME_SHARE = 8, 0.5
# Pairs and finer curves may add so many coefficients for each root of the sample's rows, up to a
# limit. The fit's time grows as their cube, and doubles with so many levels in one category.
BUDGET, MAX_BUDGET, DOUBLING_LEVELS = 16, 1100, 1000
# Pairs are sought among so many of the strongest features, each with up to so many levels.
PAIRED, PAIRED_LEVELS = 16, 100
# For a robust loss, a residual counts as no more than so many times its row's spread.
CLIP = 2.5
# A value of y is wild if it is so many ranges beyond the range of all but this share at each end.
WILD_RANGES, WILD_SHARE = 3, 0.02
# A wild value keeps this share of its weight.
WILD_WEIGHT = 1e-3


class Chosen(NamedTuple):
    knots: dict[Margins, int | None]  # Each term has its number of knots, or None if it is a line.
    scale: Scale = None


def choose_terms(
    features: Sequence[Feature], sample: TrainingSample, is_robust: bool, quantiles: Sequence[float]
) -> Chosen | None:
    """Return None if straight lines are best. Only `quantiles` may change the scale."""
    y, varying = sample.y, [feature for feature in features if feature.distinct > 1]
    if not varying or y.min() == y.max() or is_a_sum(varying, y):
        return None
    y, weights = _tamed(y, sample.weights) if is_robust else (y, sample.weights)
    y = y / abs(y).max()
    pilot = Pilot(varying, sample.indicators, weights)
    is_free = quantiles and not sample.is_transformed
    scale = best_scale(pilot, y, quantiles, sample.least) if is_free else None
    z = scaled(y, scale)
    residuals = z - (fitted := pilot.fitted(z))
    of_spread = pilot.wald(abs(residuals) * bool(quantiles))
    if is_robust:
        # An error adds to a pinball loss its square over the spread, both on the scale of y.
        spreads = pilot.spreads(residuals)
        residuals = np.clip(residuals, -CLIP * spreads, CLIP * spreads)
        pilot.weigh(weights * slopes_of(fitted.clip(z.min(), z.max()), scale) / spreads)
    of_middle = pilot.wald(fitted + residuals)

    numbers = [feature for feature in varying if feature.kind == "number"]
    strengths = {one: of_middle[one].strength + of_spread[one].strength for one in varying}
    start = dict.fromkeys(features, KNOTS) | _starting_knots(strengths)
    found = _screened(strengths, start, pilot, residuals)
    evidence = {
        one: Evidence(
            one,
            of_middle[one].strength,
            max(of_middle[one].bends, of_spread[one].bends, found.get((one,), Found(0, 0)).gain),
        )
        for one in numbers
    }
    has_pairs = any(len(margins) > 1 for margins in found)
    if not (scale or has_pairs) and lines_will_do(varying, evidence.values()):
        return None
    knots: dict[Margins, int | None] = {(one,): start[one] for one in features}
    knots |= {margins: one.knots for margins, one in found.items()}
    if scale is None:  # On another scale, a line far beyond its range could give an absurd y.
        knots |= {(one,): None for one in numbers if evidence[one].favours_a_line}
    return Chosen(knots, scale)


def _starting_knots(strengths: dict[Feature, float]) -> dict[Feature, int]:
    numbers = sorted((one for one in strengths if one.kind == "number"), key=strengths.__getitem__)
    strong = [one for one in numbers if strengths[one] > WEAK][-(ALL_KNOTS // KNOTS) :]
    spare = (ALL_KNOTS - KNOTS * len(strong)) // max(len(numbers) - len(strong), 1)
    knots = dict.fromkeys(numbers, WEAK_KNOTS if spare >= WEAK_KNOTS else 2)
    times = (one for one in strengths if one.kind == "time")
    return knots | dict.fromkeys(strong, KNOTS) | dict.fromkeys(times, TIME_KNOTS)


def _screened(
    strengths: dict[Feature, float], knots: dict[Feature, int], pilot: Pilot, residuals: Floats
) -> dict[Margins, Found]:
    """A pair has any category last, and no time."""
    may_pair = (one for one in strengths if one.kind != "time" and one.levels <= PAIRED_LEVELS)
    leaders = sorted(may_pair, key=lambda one: -strengths[one])[:PAIRED]
    paired = sorted(filter(leaders.__contains__, strengths), key=lambda one: not one.has_knots)
    candidates = [*((one,) for one in strengths if one.has_knots), *combinations(paired, 2)]
    slowing = 1 + max(one.levels for one in strengths) / DOUBLING_LEVELS
    budget = int(min(BUDGET * math.sqrt(len(residuals)), MAX_BUDGET) / math.sqrt(slowing))
    found = screen(candidates, knots, pilot, pilot.without_rare_levels(residuals), budget)
    return {
        margins: one
        for margins, one in found.items()
        if margins[0].kind != "time" or one.gain > TIME_SHARE * len(residuals)
    }


def _tamed(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Draw in each wild value, such as a code for a missing one, and take away its weight."""
    few = min(int(WILD_SHARE * len(y)) + 1, (len(y) - 1) // 2)
    low, high = np.sort(y)[[few, -1 - few]]
    reach = WILD_RANGES * (high - low) or np.inf
    tame = np.clip(y, low - reach, high + reach)
    return tame, np.where(tame == y, weights, WILD_WEIGHT * weights)
