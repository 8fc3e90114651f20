"""Where a curve has its knots: at quantiles of the training rows, with care for ties and outliers.

A large table gives a sample of its rows. Which they are depends only on their places among the
training rows, so the knots are the same however the table is cut into blocks.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.runtime.arrays import Floats, Indices

# A sample of this many rows puts a quantile within about 0.2% of the rows from its true place.
SAMPLED_ROWS = 65_536
# Values are one and the same if they differ by less than this share of their size.
ROUNDING = 1e-14
# The same holds on a cycle, where a phase has the rounding error of a much larger number.
PHASE_ROUNDING = 1e-9
# A tail ends at this many times its median length, if some value is twice as far out as that.
TAIL_LENGTHS = 8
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


class Sample:
    """Some training values in ascending order, which include the least and the greatest."""

    def __init__(self, pieces: Sequence[Floats]) -> None:
        """Each piece comes from `piece`, for one block of the rows."""
        ends = np.concatenate([piece[:2] for piece in pieces])
        self._values = np.sort(np.concatenate([piece[2:] for piece in pieces]))
        self._values[[0, -1]] = ends.min(), ends.max()

    @staticmethod
    def piece(values: Floats, rows: Indices) -> Floats:
        return np.concatenate([[values.min(), values.max()], values[rows]])

    def on_line(self, count: int) -> Floats:
        """Return at most `count` knots, from the least value to the greatest."""
        values, counts = _distinct(self._values, ROUNDING * abs(self._values[1:]))
        knots = _at_quantiles(values, counts, count)
        if len(values) <= count or len(knots) < 5:
            return knots
        # Far outliers get an interval to themselves, or they would flatten that of the whole tail.
        start = _outliers(-values[::-1], -knots[1])
        stop = len(values) - _outliers(values, knots[-2])
        if not (spent := (start > 0) + (stop < len(values))):
            return knots
        inner = _at_quantiles(values[start:stop], counts[start:stop], count - spent)
        return np.unique([values[0], *inner, values[-1]])

    def on_cycle(self, count: int, period: float) -> Floats:
        """Return at most `count` knots within one period."""
        values, error = self._values, PHASE_ROUNDING * period
        if values[-1] - values[0] >= period - error:
            values = values % period
            values = np.sort(np.where(values < period - error, values, 0))
        values, counts = _distinct(values, error)
        if len(values) <= count:
            return values
        # The first value comes round again, and is then the last knot of a line.
        values, counts = np.append(values, values[0] + period), np.append(counts, counts[0])
        return _at_quantiles(values, counts, count + 1)[:-1]


def _distinct(ascending: Floats, error: Floats | float) -> tuple[Floats, Indices]:
    """Return the different values, and how often each occurs."""
    firsts = np.flatnonzero(np.append(True, ascending[1:] - ascending[:-1] > error))
    return ascending[firsts], np.diff(firsts, append=len(ascending))


def _at_quantiles(values: Floats, counts: Indices, count: int) -> Floats:
    """A value that many rows share counts only as much as earns it one knot."""
    if len(values) <= count:
        return values
    weights = counts.astype(np.float64)
    for _ in range(ROUNDS):
        if weights.max() <= (share := weights.sum() / count):
            break
        np.minimum(weights, share, out=weights)
    ends = np.cumsum(weights)
    places = np.linspace(weights[0] / 2, ends[-1] - weights[-1] / 2, count)
    return values[np.unique(ends.searchsorted(places))]


def _outliers(values: Floats, knot: float) -> int:
    """Count those of the ascending values that lie far beyond the rest of the tail after a knot."""
    lengths = values[values.searchsorted(knot, "right") :] - knot
    reach = TAIL_LENGTHS * lengths[(len(lengths) - 1) // 2]
    return int(np.count_nonzero(lengths > reach)) if lengths[-1] > 2 * reach else 0
