"""Where a curve has its knots: at quantiles of the training rows, with care for ties and outliers.

A large table gives a sample of its rows. Which they are depends only on their places among the
training rows, so the knots are the same however the table is cut into blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices

# A sample of this many rows puts a quantile within about 0.2% of the rows from its true place.
SAMPLED_ROWS = 65_536
# Values are one and the same if they differ by less than this share of their size.
ROUNDING = 1e-14
# A phase has the rounding error of the largest value, up to this share of its period.
PHASE_ROUNDING = 1e-9
# A tail ends at this many times its median length, if some value is twice as far out as that.
# It is no round number, lest values on a grid fall on the limit, where rounding would decide.
TAIL_LENGTHS = 8.0001
# Ties are weighed in this many rounds, each of which gives their spare knots to other values.
ROUNDS = 20


def sampled_rows(n: int, start: int, stop: int) -> Indices:
    """Return those of `n` rows that are sampled from `start` to `stop`, counting from `start`."""
    if n <= SAMPLED_ROWS:
        return np.arange(stop - start)
    edges = np.arange(SAMPLED_ROWS + 1) * n // SAMPLED_ROWS
    # Each of equal stretches gives one row, at random lest the rows have a period.
    rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return rows[rows.searchsorted(start) : rows.searchsorted(stop)] - start


class Distinct(NamedTuple):
    """The different values in some rows."""

    values: Floats  # These ascend.
    before: Indices  # Each value comes after so many rows. One more entry counts them all.

    @classmethod
    def of(cls, ascending: Floats, error: Floats | float) -> Distinct:
        is_new = np.concatenate([[True], ascending[1:] - ascending[:-1] > error, [True]])
        before = np.flatnonzero(is_new)
        return cls(ascending.take(before[:-1]), before)

    def at_quantiles(self, count: int) -> Floats:
        """A value that many rows share counts only as much as earns it one knot."""
        if len(self.values) <= count:
            return self.values
        before, weights = self.before, np.diff(self.before)
        for _ in range(ROUNDS):
            if weights.max() <= (share := -((before[0] - before[-1]) // count)):
                break
            before = np.append(0, np.cumsum(weights := np.minimum(weights, share)))
        places = np.linspace(before[:2].mean(), before[-2:].mean(), count).astype(np.int64)
        return self.values[np.unique(before.searchsorted(places, "right") - 1)]


class Sample:
    """Some training values, which include the least and the greatest."""

    def __init__(self, pieces: Sequence[Floats]) -> None:
        """Each piece comes from `piece`, for one block of the rows. No values count as one."""
        pieces = [piece for piece in pieces if len(piece)] or [np.zeros(3)]
        ends = np.concatenate([piece[:2] for piece in pieces])
        values = np.concatenate([piece[2:] for piece in pieces])
        values.sort()
        values[[0, -1]] = ends.min(), ends.max()
        self._distinct = Distinct.of(values, ROUNDING * abs(values[1:]))
        self._on_line: dict[int, Floats] = {}

    @staticmethod
    def piece(values: Floats, rows: Indices) -> Floats:
        sampled = values if len(rows) == len(values) else values.take(rows)
        return np.concatenate([[values.min(), values.max()], sampled]) if len(values) else values

    def on_line(self, count: int) -> Floats:
        """Return at most `count` knots, from the least value to the greatest."""
        if count not in self._on_line:
            self._on_line[count] = _on_line(self._distinct, count)
        return self._on_line[count]

    def on_cycle(self, count: int, period: float) -> Floats:
        """Return at most `count` knots within one period."""
        values, before = self._distinct
        error = min(ROUNDING * max(period, -values[0], values[-1]), PHASE_ROUNDING * period)
        values = np.repeat(values, np.diff(before))
        if values[-1] - values[0] >= period - error:
            values = values % period
            values = np.sort(np.where(values < period - error, values, 0))
        values, before = Distinct.of(values, error)
        # The first value comes round again, and is then the last knot of a line.
        values = np.append(values, values[0] + period)
        before = np.append(before, before[-1] + before[1])
        return Distinct(values, before).at_quantiles(count + 1)[:-1]


def _on_line(distinct: Distinct, count: int) -> Floats:
    """Far outliers get an interval to themselves, or they would flatten that of the whole tail."""
    (values, before), knots = distinct, distinct.at_quantiles(count)
    if len(values) <= count or len(knots) < 5:
        return knots
    start = _outliers(knots[1] - values[: values.searchsorted(knots[1])][::-1])
    stop = len(values) - _outliers(values[values.searchsorted(knots[-2], "right") :] - knots[-2])
    if not (spent := (start > 0) + (stop < len(values))):
        return knots
    inner = Distinct(values[start:stop], before[start : stop + 1]).at_quantiles(count - spent)
    return np.unique(np.concatenate([values[[0, -1]], inner]))


def _outliers(lengths: Floats) -> int:
    """Count those of a tail's ascending distances from a knot that are far beyond the rest."""
    reach = TAIL_LENGTHS * lengths[(len(lengths) - 1) // 2]
    return int(np.count_nonzero(lengths > reach)) if lengths[-1] > 2 * reach else 0
