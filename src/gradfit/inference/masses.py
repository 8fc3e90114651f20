"""Quantiles that lie in a mass at the target's top or bottom, such as a top code or zeros."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.rows import Effects, Rows, Subset, centre_coef, sum_over_blocks, target_only
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import count_of, repeated
from gradfit.solvers.fit import Fit
from gradfit.solvers.quantile.program import typical_size

# A mass has this share of the observations and this many, and a fit reaches it for as many.
LEAST_SHARE, LEAST_COUNT = 0.01, 5
# A fit reaches an end if it is within this share of the target's typical distance from that end.
CLOSE = 1e-6
# A sample of this many rows shows which of many rows' fits need no pass.
SAMPLE = 1500


class Mass(NamedTuple):
    is_top: bool
    value: float
    share: float  # This share of the observations has the value.
    is_reached: list[bool]  # Each fit has a flag.
    reach: float  # One of the fits is at the value or beyond it for this share of the observations.


class _End(NamedTuple):
    sign: int  # This is 1 for the top, and −1 for the bottom.
    value: float  # This is centred.
    tolerance: float


def masses_at_ends(rows: Rows, fits: list[Fit], effects: Effects | None) -> list[Mass]:
    """A sample rules most targets out at no cost. The others are counted in one pass."""
    if not (ends := _repeated_ends(rows)):
        return []
    if effects:
        assert isinstance(rows, LocalRows)
        y, each = rows.arrays().y, rows.frequencies
        totals = [
            _tally(ends, y, y - residuals_of(rows, effects, fit.coef, fit.effects)[None], each)
            for fit in fits
        ]
        counts = np.column_stack([totals[0][:, :2], *(total[:, 2:] for total in totals)])
    else:
        coefs = centre_coef(rows, np.array([fit.full_coef(rows.has_intercept) for fit in fits]))
        work = partial(_tally_block, ends, coefs)
        if rows.traits.dense_is_costly:
            counts = work(rows.materialise())
        elif rows.n <= 10 * SAMPLE or rows.has_frequencies or _is_reached(work, rows):
            counts = sum_over_blocks(rows, work)
        else:
            return []
    n, masses = rows.observations, []
    least = max(LEAST_SHARE * n, LEAST_COUNT)
    for end, (beyond, count, *reached) in zip(ends, counts.tolist(), strict=True):
        if not beyond and least <= count < n and max(reached) >= least:
            flags, value = [one >= least for one in reached], end.value + rows.y_centre
            masses.append(Mass(end.sign > 0, value, count / n, flags, max(reached) / n))
    return masses


def _is_reached(tally: Callable[[Subset], Floats], rows: Rows) -> bool:
    """Tell whether any fit reaches an end in a sample of the rows."""
    return bool(tally(rows.sample(SAMPLE, 0, reuse=True))[:, 2:].any())


def _repeated_ends(rows: Rows) -> list[_End]:
    """Return each end that a sample of the target has more than once."""
    y, least = rows.sample_targets(), LEAST_COUNT if rows.n <= 500 else 2
    ends = {-1: float(y.min()), 1: float(y.max())}
    if rows.has_frequencies:  # A single row may be a mass.
        extremes = sum_over_blocks(target_only(rows), _extremes)
        ends, least = {-1: min(extremes), 1: max(extremes)}, 0
    return [
        _End(sign, value, CLOSE * typical_size(y - value))
        for sign, value in ends.items()
        if np.count_nonzero(y == value) >= least
    ]


def _extremes(block: Subset) -> list[float]:
    y = block.y[block.weights > 0]
    return [float(y.min()), float(y.max())] if len(y) else []


def _tally_block(ends: list[_End], coefs: Floats, block: Subset) -> Floats:
    counts = repeated((block.weights > 0).astype(float), block.frequencies)
    return _tally(ends, block.y, coefs @ block.X.T, counts)


def _tally(ends: list[_End], y: Floats, predictions: Floats, counts: Floats | None) -> Floats:
    """For each end, count the targets beyond it and at it, and each fit's values that reach it."""
    table = np.empty((len(ends), 2 + len(predictions)))
    for row, (sign, value, tolerance) in zip(table, ends, strict=True):
        row[0] = count_of(sign * (y - value) > tolerance, counts)
        row[1] = count_of(np.abs(y - value) <= tolerance, counts)
        reach = predictions >= value - tolerance if sign > 0 else predictions <= value + tolerance
        row[2:] = reach.sum(axis=1) if counts is None else reach @ counts
    return table
