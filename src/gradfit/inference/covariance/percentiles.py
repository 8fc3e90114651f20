"""Percentile intervals from draws that may move in steps, and errors that agree with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import Covariance, stretched
from gradfit.inference.distributions import t_critical
from gradfit.runtime.arrays import Flags, Floats

# Intervals are kept at these levels. The first is the estimate itself.
LEVELS = np.array([0, 0.25, 0.5, 0.68, 0.8, 0.9, 0.95, 0.975, 0.99])
# If this share of a term's draws are repeats, t times its error spans its interval at this level.
REPEATED, SPANNED = 0.25, 0.95
# A limit is a round number if it would round to the same with this many digits fewer.
SPARE_DIGITS = 2
# Between those levels, intervals follow Student's t with at most these degrees of freedom.
MOST_DF = 100
# One more interval is extrapolated, at this level.
FURTHEST = 0.99999

FROM_PERCENTILES = (
    "; p-values and intervals come from those percentiles, and not from the estimate over its "
    "error, which spans the interval's longer side"
)
HELD = (
    "An error of 0 means that ties in the target held the estimate in place. Its p-value is then "
    "only an upper bound, and a small shift in the target's distribution would not show in it."
)


class Moves(NamedTuple):
    """How far each coefficient's interval reaches from the estimate. Each level has a row."""

    levels: Floats
    down: Floats  # None of these is positive.
    up: Floats
    in_steps: Flags


def with_percentiles(data: FittedRows, k: int, found: Covariance, changes: Floats) -> Covariance:
    """Add the intervals for fit `k`, given each draw's `changes` to the user's coefficients."""
    rounding = data.zero_residual[k] * np.linalg.norm(data.to_user, axis=1)
    changes = np.sort(changes * (np.abs(changes) > rounding), axis=0)
    ranks = np.floor((len(changes) + 1) * (1 - LEVELS) / 2 + 1e-9).astype(np.int64)
    levels, ranks = LEVELS[ranks > 0], ranks[ranks > 0]
    down, up = np.minimum(changes[ranks - 1], 0), np.maximum(changes[-ranks], 0)
    down[0] = up[0] = 0.0
    in_steps = (np.diff(changes, axis=0) <= rounding).mean(axis=0) > REPEATED
    return with_intervals(data, k, found, Moves(levels, down, up, in_steps), data.zero_residual[k])


def with_intervals(
    data: FittedRows, k: int, found: Covariance, moves: Moves, zero: float
) -> Covariance:
    """Add intervals for fit `k`, and errors to match. A residual up to `zero` is rounding."""
    assert found.root is not None
    (levels, down, up, in_steps), df = moves, data.interval_df
    estimates = data.fits[k].full_coef(data.rows.has_intercept)
    rounding, does_move = zero * np.linalg.norm(data.to_user, axis=1), up[-1] > down[-1]
    lows = np.minimum.accumulate(np.minimum(_limits(estimates + down, -rounding), estimates))
    highs = np.maximum.accumulate(np.maximum(_limits(estimates + up, rounding), estimates))
    # Tests and combinations of terms use the covariance, which makes too little of a rare step.
    place = min(int(levels.searchsorted(SPANNED)), len(levels) - 1)
    least = in_steps * np.maximum(-down[place], up[place]) / t_critical(SPANNED, df)
    root = stretched(found.root * does_move[:, None], least)
    # Beyond the level that the draws resolve, an interval grows by at least its error for each unit
    # of t. On a side to which no draw moved, nothing is known there.
    scale, errors = min(df, MOST_DF), np.linalg.norm(root, axis=1)
    last = t_critical(float(levels[-1]), scale)
    further = t_critical(FURTHEST, scale) - last
    below, above = (
        np.where(reach > 0, further * np.maximum(errors, reach / last), np.inf)
        for reach in (-down[-1], up[-1])
    )
    lows, highs = np.vstack([lows, lows[-1] - below]), np.vstack([highs, highs[-1] + above])
    curves = ConfidenceCurve.of_intervals(np.append(levels, FURTHEST), lows, highs, scale)
    is_held = ~np.any([does_move, data.basis.redundant, *found.withheld.values()], axis=0)
    notes = found.notes + [HELD] * bool(is_held.any())
    return replace(found, root=root, notes=notes, confidence=curves)


def _limits(values: Floats, outward: Floats) -> Floats:
    """Keep rounding from shutting out a true value that is exactly at a limit, as is usual here."""
    digits = -np.floor(np.log10(np.maximum(np.abs(outward), 1e-290))) - SPARE_DIGITS
    # Only whole powers of ten are exact, and so give the double that is nearest to a decimal.
    up, down = 10.0 ** np.maximum(digits, 0), 10.0 ** np.maximum(-digits, 0)
    short = np.rint(values * up / down) * down / up
    return np.where(np.abs(short - values) <= np.abs(outward) / 10, short, values + outward) + 0.0
