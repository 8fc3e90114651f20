"""From the features of a sample to the terms of a formula, and the scale of y."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gradfit.design.selection.features import Feature, Margins
from gradfit.design.selection.lines import STRONG, Signs, is_a_sum, lines_will_do, loss_of_lines
from gradfit.design.selection.pilot import Pilot, Wald
from gradfit.design.selection.sample import TrainingSample
from gradfit.design.selection.scale import best_scale, pinball_losses, slopes_of
from gradfit.design.selection.screening import Found, screen
from gradfit.design.terms.scales import Scale, scaled
from gradfit.runtime.arrays import Floats

# A curve starts with this many knots.
KNOTS = 12
# That of a column which is not strong starts with this many.
WEAK_KNOTS = 4
# All the curves together start with about this many at most.
ALL_KNOTS = 600
# A time has this many. Finer detail would hand every forecast the luck of the last day.
TIME_KNOTS = 8
# It gets more only if they would explain this share of what is left.
TIME_SHARE = 0.5
# Pairs and finer curves may add this many coefficients for each root of the sample's rows.
BUDGET = 16
# They add no more than this, since the fit's time grows as the cube.
MAX_BUDGET = 1100
# The fit's time doubles with this many levels in one category.
DOUBLING_LEVELS = 1000
# Pairs are sought among this many of the strongest features.
PAIRED = 16
# A category in a pair may have this many levels.
PAIRED_LEVELS = 100
# For a robust loss, a residual counts as no more than this many times its row's spread.
CLIP = 2.5
# The usual range of y leaves out this share of the rows at each end.
WILD_SHARE = 0.02
# A value is wild if it is this many usual ranges beyond it.
WILD_RANGES = 3
# A wild value keeps this share of its weight.
WILD_WEIGHT = 1e-3
# On a chosen scale, no prediction is above this multiple of the greatest training y.
CEILING = 1.25


class Chosen(NamedTuple):
    knots: dict[Margins, int | None]  # Each term has its number of knots, or None if it is plain.
    scale: Scale | None = None


def choose_terms(
    features: Sequence[Feature], sample: TrainingSample, is_robust: bool, quantiles: Sequence[float]
) -> Chosen | None:
    """Return None if the ordinary fit is best. Only `quantiles` may change the scale."""
    y, varying = sample.y, [feature for feature in features if feature.distinct > 1]
    if not varying or y.min() == y.max() or is_a_sum(varying, y):
        return None
    y, weights = _tamed(y, sample.weights) if is_robust else (y, sample.weights)
    y = y / abs(y).max()
    pilot, scale = Pilot(varying, sample.indicators, weights), None
    if quantiles and not sample.is_transformed:
        scale = best_scale(pilot, y, quantiles, sample.least)
    loss = float(pinball_losses(pilot, y, quantiles, scale).mean()) if quantiles else 0.0
    residuals, statistics = _examined(pilot, scaled(y, scale), scale, is_robust, bool(quantiles))
    strengths = {one: sum(wald.strength for wald in statistics[one]) for one in varying}
    start = dict.fromkeys(features, KNOTS) | _starting_knots(strengths)
    found = _screened(strengths, start, pilot, residuals)
    signs = [_signs(one, statistics[one], found) for one in varying if one.kind == "number"]
    has_pairs = any(len(margins) > 1 for margins in found)
    if not has_pairs and all(feature.kind != "time" for feature in varying):
        if not scale and lines_will_do(varying, signs):
            return None
        if quantiles and loss_of_lines(pilot.straight_columns(), y, weights, quantiles) < loss:
            return None
    knots: dict[Margins, int | None] = {(one,): start[one] for one in features}
    knots |= {margins: one.knots for margins, one in found.items()}
    if scale is None:  # On another scale, a line far beyond its range could give an absurd y.
        knots |= {(one.feature,): None for one in signs if one.favours_a_line}
    for one in varying:
        if one.distinct == 2 and one.kind != "time":
            knots[one,] = None if strengths[one] > STRONG else 2
    return Chosen(knots, scale and scale._replace(ceiling=CEILING * sample.greatest))


def _examined(
    pilot: Pilot, z: Floats, scale: Scale | None, is_robust: bool, has_quantiles: bool
) -> tuple[Floats, dict[Feature, list[Wald]]]:
    """Return the residuals, and each feature's statistics for the middle and for any spread.

    For a robust loss, the pilot is weighted from here on as that loss would weigh the rows.
    """
    residuals = z - (fitted := pilot.fitted(z))
    of_spread = [pilot.wald(abs(residuals))] if has_quantiles else []
    if is_robust:
        # An error adds to a pinball loss its square over the spread, both on the scale of y.
        spreads = pilot.spreads(residuals)
        residuals = np.clip(residuals, -CLIP * spreads, CLIP * spreads)
        pilot.weigh(pilot.weights * slopes_of(fitted.clip(z.min(), z.max()), scale) / spreads)
    tests = [pilot.wald(fitted + residuals), *of_spread]
    return residuals, {feature: [test[feature] for test in tests] for feature in pilot.places}


def _signs(feature: Feature, statistics: list[Wald], found: dict[Margins, Found]) -> Signs:
    finer = found.get((feature,), Found(0, 0)).gain
    return Signs(feature, statistics[0].strength, max(finer, *(one.bends for one in statistics)))


def _starting_knots(strengths: dict[Feature, float]) -> dict[Feature, int]:
    numbers = sorted((one for one in strengths if one.kind == "number"), key=strengths.__getitem__)
    strong = [one for one in numbers if strengths[one] > STRONG][-(ALL_KNOTS // KNOTS) :]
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
