"""From the features of a sample to the terms of a formula, and the scale of y."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from gradfit.design.selection.features import Feature, Margins
from gradfit.design.selection.pilot import Pilot, standardised
from gradfit.design.selection.sample import TrainingSample
from gradfit.design.selection.scale import best_scale, slopes_of
from gradfit.design.selection.screening import screen
from gradfit.design.terms.scales import Scale, scaled
from gradfit.runtime.arrays import Floats

# A curve starts with so many knots, or with fewer if all the curves would then have more than this.
KNOTS, ALL_KNOTS = 12, 800
# Pairs and finer curves may add so many coefficients for each root of the sample's rows. The
# fit's time grows as the cube of all its coefficients.
BUDGET = 8
# Pairs are sought among so many of the strongest features, each with up to so many levels.
PAIRED, PAIRED_LEVELS = 16, 100
# For a robust loss, a residual counts as no more than so many times its row's spread.
CLIP = 2.5
# A wild value of y keeps this share of its weight.
WILD_WEIGHT = 1e-3
# A number is a plain line if its chi-squared statistic is over the first of these, and that of its
# bends is under the second. A line goes on beyond the training range, where a curve is flat.
STRONG, STRAIGHT = 6.0, 5.0
# So many gaps at each end of a column show how far beyond it a new row may be. An error of one
# standard deviation there adds about as much to a pinball loss as this chi-squared takes from it.
GAPS, FLAT_COST = 5, 4.0
# A sum is sought in so many rows and rounds. It is exact if this share of them are within rounding.
SUM_ROWS, SUM_ROUNDS, EXACT_SHARE, ROUNDING = 1000, 4, 0.85, 1e-9


def choose_terms(
    features: Sequence[Feature], sample: TrainingSample, is_robust: bool, quantiles: Sequence[float]
) -> tuple[dict[Margins, int | None], Scale]:
    """Return each term's knots, or None for a plain line. Only `quantiles` may change the scale."""
    y = _without_wild_values(sample.y) if is_robust else sample.y
    weights = np.where(y == sample.y, sample.weights, sample.weights * WILD_WEIGHT)
    numbers = [feature for feature in features if feature.kind == "number"]
    knots = min(max(ALL_KNOTS // max(len(numbers), 1), 2), KNOTS)
    terms: dict[Margins, int | None] = {(feature,): knots for feature in features}
    if not (varying := [one for one in features if one.distinct > 1]) or y.min() == y.max():
        return terms, None
    y = y / abs(y).max()
    pilot = Pilot(varying, sample.indicators, weights)
    scale = best_scale(pilot, y, quantiles, sample.least) if quantiles else None
    z = scaled(y, scale)
    fitted = pilot.fitted(z)
    residuals = z - fitted
    of_spread = pilot.wald(abs(residuals)) if quantiles else {}
    if is_robust:
        # An error adds to a pinball loss its square over the spread, both on the scale of y.
        spreads = pilot.spreads(residuals)
        residuals = np.clip(residuals, -CLIP * spreads, CLIP * spreads)
        pilot.weigh(weights * slopes_of(fitted.clip(z.min(), z.max()), scale) / spreads)
    tests = pilot.wald(fitted + residuals)
    strengths = {one: tests[one][0] + of_spread.get(one, (0, 0))[0] for one in varying}
    found = screen(_candidates(strengths), knots, pilot, residuals, int(BUDGET * len(y) ** 0.5))
    terms |= {margins: one.knots for margins, one in found.items()}
    # On another scale, a line that went on beyond the range could give an absurd y.
    for feature in numbers if scale is None else ():
        (strength, bends), (_, spread_bends) = (
            one.get(feature, (0, 0)) for one in (tests, of_spread)
        )
        bends = max(bends, spread_bends, found[feature,].gain if (feature,) in found else 0)
        if strength > STRONG and bends < STRAIGHT + _loss_if_flat(feature, strength):
            terms[feature,] = None
    return terms, scale


def _loss_if_flat(feature: Feature, strength: float) -> float:
    """Estimate, as a chi-squared, what new rows lose if a straight line is flat beyond its range.

    Of as many new rows as there are old, one is expected beyond each end, by about the gap there.
    """
    line = np.sort(standardised(feature.values))
    gaps = np.diff(line[-GAPS - 1 :])[::-1], np.diff(line[: GAPS + 1])
    # In an exponential tail, the gap at rank k is a kth of the first.
    beyond = sum(np.mean(side * np.arange(1, len(side) + 1)) for side in gaps)
    return float(FLAT_COST * beyond * np.sqrt(strength / len(line)))


def _candidates(strengths: dict[Feature, float]) -> list[Margins]:
    """A pair has any category last."""
    ranked = sorted(strengths, key=lambda feature: -strengths[feature])
    paired = {one: None for one in ranked if one.has_knots or one.distinct <= PAIRED_LEVELS}
    leaders = set(list(paired)[:PAIRED])
    in_order = sorted(filter(leaders.__contains__, strengths), key=lambda one: not one.has_knots)
    return [*((one,) for one in strengths if one.has_knots), *combinations(in_order, 2)]


def _without_wild_values(y: Floats) -> Floats:
    """Move any value that is far beyond all but a few, such as a code for a missing one."""
    ordered, few = np.sort(y), len(y) // 50 + 1
    low, high = ordered[min(few, len(y) // 2)], ordered[-1 - min(few, (len(y) - 1) // 2)]
    return np.clip(y, low - 3 * (high - low), high + 3 * (high - low)) if low < high else y


def is_a_sum(features: Sequence[Feature], y: Floats) -> bool:
    """Tell whether straight lines give y exactly in nearly every row, as they do a total.

    Each round fits the rows that the last fitted best (Rousseeuw and Van Driessen 2006).
    """
    rows = slice(None, None, len(y) // SUM_ROWS + 1)
    numbers = [one.values[rows] for one in features if one.kind == "number"]
    X = np.array([np.ones(len(y := y[rows])), *(standardised(x) for x in numbers if np.ptp(x))]).T
    spread, kept = float(np.median(abs(y - np.median(y)))), np.arange(len(y))
    if not spread or EXACT_SHARE * len(y) <= X.shape[1] + 2 or X.shape[1] > 100:
        return False
    y = y - np.median(y)
    for _ in range(SUM_ROUNDS):
        sizes = abs(y - X @ np.linalg.lstsq(X[kept], y[kept])[0])
        kept = np.argsort(sizes)[: int(EXACT_SHARE * len(y)) + 1]
    return bool(sizes[kept[-1]] < ROUNDING * spread)
