"""Quantiles that lie in a mass at the target's top or bottom, such as a top code or zeros."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gradfit.rows import Effects, Rows, Subset, centre_coef, sum_over_blocks, target_only
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import LocalRows
from gradfit.rows.stretch import Stretch
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.frequencies import count_of
from gradfit.solvers.fit import Fit
from gradfit.solvers.quantile.program import typical_size

# A mass has this share of the observations and this many, and a fit reaches it for as many.
LEAST_SHARE, LEAST_COUNT = 0.01, 5
# A fit reaches an end if it is within this share of the target's typical distance from that end.
CLOSE = 1e-6
# A sample of this many rows shows which of many rows' fits need no pass. It misses the least
# share once in 2,000 times.
SAMPLE = 750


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

    def holds(self, values: Floats, margin: float) -> Flags:
        """Flag the values that are beyond the end, or short of it by less than `margin`."""
        return values > self.value - margin if self.sign > 0 else values < self.value + margin


def masses_at_ends(rows: Rows, fits: list[Fit], effects: Effects | None) -> list[Mass]:
    """A sample rules most targets out at no cost. The others are counted in one pass."""
    if not (ends := _repeated_ends(rows)):
        return []
    if effects:
        assert isinstance(rows, LocalRows)
        residuals = (residuals_of(rows, effects, fit.coef, fit.effects) for fit in fits)
        counts = _tally(ends, rows.arrays().y, residuals, rows.frequencies)
    else:
        coefs = centre_coef(rows, np.array([fit.full_coef(rows.has_intercept) for fit in fits]))
        if rows.n > 10 * SAMPLE and not (rows.has_frequencies or _is_reached(ends, coefs, rows)):
            return []
        counts = rows.sum_partitions(partial(_tally_partition, ends, coefs))
    n, masses = rows.observations, []
    least = max(LEAST_SHARE * n, LEAST_COUNT)
    for end, (beyond, count, *reached) in zip(ends, counts.T.tolist(), strict=True):
        if not beyond and least <= count < n and max(reached) >= least:
            flags, value = [one >= least for one in reached], end.value + rows.y_centre
            masses.append(Mass(end.sign > 0, value, count / n, flags, max(reached) / n))
    return masses


def _is_reached(ends: list[_End], coefs: Floats, rows: Rows) -> bool:
    """Tell whether any fit reaches an end in a sample of the rows."""
    sample = rows.sample(SAMPLE, 0, reuse=True)
    return bool(_tally(ends, sample.y, sample.y - coefs @ sample.X.T, None)[2:].any())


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
    return [float(block.y.min()), float(block.y.max())]


def _tally_partition(ends: list[_End], coefs: Floats, rows: Rows) -> Floats:
    def work(stretch: Stretch) -> Floats:
        return _tally(ends, stretch.y, stretch.residuals(coefs), stretch.frequencies)

    return sum(rows.map_stretches(work), np.zeros((2 + len(coefs), len(ends))))


def _tally(
    ends: list[_End], y: Floats, residuals: Iterable[Floats], frequencies: Floats | None
) -> Floats:
    """Count the targets beyond each end, those at it or beyond, and each fit's that reach it."""
    beyond = [count_of(end.holds(y, -end.tolerance), frequencies) for end in ends]
    reached = [
        [count_of(end.holds(values, end.tolerance), frequencies) for end in ends]
        for values in chain([y], (y - one for one in residuals))
    ]
    return np.array([beyond, *reached], float)
