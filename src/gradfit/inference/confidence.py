"""Intervals that are not an estimate plus and minus a multiple of its error."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gradfit.inference.distributions import f_tail, t_critical
from gradfit.runtime.arrays import Floats

# The usual levels of an interval have at most this many decimals.
LEVEL_DIGITS = 5


@dataclass(frozen=True, eq=False)
class ConfidenceCurve:
    """The t at which each value of one coefficient is just rejected, as a line through some points.

    Both arrays ascend, and either may repeat. The statistics span zero, and an interval holds the
    values whose statistic is within the critical t. An end's value may be infinite, which means
    that nothing further out is rejected more strongly than the last finite value. From a finite
    end, the curve goes on along the line from its centre.
    """

    values: Floats
    statistics: Floats
    df: int

    @classmethod
    def of_intervals(cls, levels: Floats, low: Floats, high: Floats, df: int) -> tuple[Self, ...]:
        """Join nested intervals, into a curve for each column of the limits.

        The levels ascend, and a level of zero gives the centre.
        """
        critical = np.array([t_critical(level, df) if level else 0.0 for level in levels.tolist()])
        statistics = np.append(-critical[::-1], critical)
        limits = np.concatenate([low[::-1], high]).reshape(len(statistics), -1).T.copy()
        return tuple(cls(values, statistics, df) for values in limits)

    def interval(self, level: float) -> tuple[float, float]:
        critical = t_critical(level, self.df)
        low = 0.0 - self._mirrored()._upper_limit(critical)  # A plain minus could give −0.
        return low, self._upper_limit(critical)

    def test(self, value: float = 0.0) -> tuple[float, float]:
        """Return the t, which is positive if `value` is too low, and its two-sided p-value."""
        statistic = self._mirrored()._excess(-value) - self._excess(value)
        return statistic, self._p_value(statistic)

    @property
    def least_resolved(self) -> float:
        """The p-value at the last point but one, beyond which draws measure nothing."""
        return self._p_value(float(self.statistics[-2]))

    def _p_value(self, statistic: float) -> float:
        """A limit is often exactly at the value, and rounding must not then decide on a star."""
        short = round(chance := f_tail(statistic * statistic, 1, self.df), LEVEL_DIGITS)
        return short if math.isclose(chance, short, rel_tol=1e-10) else chance

    def _mirrored(self) -> ConfidenceCurve:
        return ConfidenceCurve(-self.values[::-1], -self.statistics[::-1], self.df)

    def _upper_limit(self, critical: float) -> float:
        """Return the greatest value whose statistic is at most `critical`."""
        values, statistics = self.values.tolist(), self.statistics.tolist()
        k = int(np.searchsorted(self.statistics, critical, "right"))
        if k == len(values):
            return values[-1] + (critical - statistics[-1]) * self._last_slope()
        if critical == statistics[k - 1] or math.isinf(values[k - 1]):
            return values[k - 1]
        share = (critical - statistics[k - 1]) / (statistics[k] - statistics[k - 1])
        return values[k - 1] + share * (values[k] - values[k - 1])

    def _excess(self, value: float) -> float:
        """Return the least critical t, from zero up, whose upper limit reaches `value`."""
        values, statistics = self.values.tolist(), self.statistics.tolist()
        if value <= self._upper_limit(0.0):
            return 0.0
        k = int(np.searchsorted(self.values, value))
        if k == len(values):
            slope = self._last_slope()
            return statistics[-1] + (value - values[-1]) / slope if slope else math.inf
        share = (value - values[k - 1]) / (values[k] - values[k - 1])
        return statistics[k - 1] + share * (statistics[k] - statistics[k - 1])

    def _last_slope(self) -> float:
        """Return the value that each unit of t adds beyond the last point."""
        last, statistic = float(self.values[-1]), float(self.statistics[-1])
        if math.isinf(last) or not statistic:
            return 0.0
        return (last - self._upper_limit(0.0)) / statistic
