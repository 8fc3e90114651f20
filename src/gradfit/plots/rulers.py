"""The knots of a curve as an axis of a plot: how much of them to show, and how to label it."""

import calendar
import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator, MultipleLocator
from numpy.typing import NDArray

from gradfit.design.terms.smooth import Knots
from gradfit.plots.axes import as_times, mark_dates, plain
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import label

# A few far values would squeeze all the others into a corner. So an axis may leave out part of
# each tail that has this share of the rows.
TAIL_ROWS = 0.03
# The axis goes on into each tail for this share of the span of the other rows.
TAIL_SPAN = 0.5

_LATITUDE = re.compile(r"(?i)(?<![a-z])lat(itude)?(?![a-z])")
_LONGITUDE = re.compile(r"(?i)(?<![a-z])(lon|long|lng|longitude)(?![a-z])")
# The parts of a time that have names start from these numbers.
_NAMED_PARTS = {"weekday": (0, list(calendar.day_abbr)), "month": (1, calendar.month_abbr[1:])}


@dataclass(frozen=True)
class Ruler:
    margin: Knots
    low: float
    high: float

    @classmethod
    def of(cls, margin: Knots, shares: Floats, rows: int) -> Self:
        """Each knot has one of the `shares` of so many `rows`."""
        if margin.period is not None:
            start = _start_of_cycle(margin, margin.period)
            return cls(margin, start, start + margin.period)
        first, *_, last = (edges := margin.edges).tolist()
        tail = max(TAIL_ROWS, 1.5 / rows)
        left = edges[np.argmax(shares.cumsum() > tail)]
        right = edges[-1 - np.argmax(shares[::-1].cumsum() > tail)]
        reach = TAIL_SPAN * (right - left)
        low, high = max(first, left - reach), min(last, right + reach)
        is_worth_cropping = 0 < 2 * (high - low) < last - first
        return cls(margin, low, high) if is_worth_cropping else cls(margin, first, last)

    @property
    def is_latitude(self) -> bool:
        return bool(_LATITUDE.search(self.margin.text)) and max(-self.low, self.high) <= 90

    @property
    def is_longitude(self) -> bool:
        return bool(_LONGITUDE.search(self.margin.text))

    @property
    def knots(self) -> Floats:
        """The knots that are in view."""
        return np.array([knot for knot in self.margin.knots if self.low <= knot <= self.high])

    @property
    def corners(self) -> Floats:
        """The points between which a curve is straight."""
        return np.unique([self.low, *self.knots, self.high])

    def corners_around(self, shares: Floats) -> Floats:
        """Return the corners from the first to the last that has a share of some rows."""
        corners = self.corners
        reached = np.flatnonzero(self.weights(corners) @ shares > 0)
        return corners[reached[0] : reached[-1] + 1] if len(reached) else corners[:0]

    @property
    def widths(self) -> Floats:
        """The length that belongs to each knot, as a share of the length in view."""
        halves = np.diff(self.margin.edges) / (2 * (self.high - self.low))
        halves = halves if self.margin.period else np.append(halves, 0)
        return halves + np.roll(halves, 1)

    def weights(self, points: Floats) -> Floats:
        """Return the matrix that takes values at the knots to those at some points."""
        knots, period = self.margin.knots, self.margin.period
        return np.transpose(
            [np.interp(points, knots, one, period=period) for one in np.eye(len(knots))]
        )

    def placed(self, points: Floats) -> NDArray[np.float64 | np.datetime64]:
        margin = self.margin
        if margin.is_date and margin.period is not None:
            return points - margin.knots[0] // margin.period * margin.period
        return as_times(points) if margin.is_date else points

    def label(self, axis: Axis, ticks: int = 5) -> None:
        margin, text = self.margin, plain(self.margin.text, 32)
        if margin.is_date and margin.period is not None:
            text += f", days into a cycle of {margin.period:g}"
        elif margin.is_date:
            mark_dates(axis, ticks + 2)
        elif (part := _named_part(margin)) and self.high < 14:
            start, names = part
            places = range(int(self.low), int(self.high) + 1, 2 if self.high - self.low > 7 else 1)
            axis.set_ticks(places, [names[(j - start) % len(names)] for j in places])
        elif margin.period == 24:
            axis.set_major_locator(MultipleLocator(6))
        else:
            is_whole = all(knot.is_integer() for knot in margin.knots)
            axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=is_whole))
        ends = margin.edges[[0, -1]].tolist()
        if margin.period is None and ends != [self.low, self.high]:
            first, last = (
                label("date", math.floor(x)) if margin.is_date else f"{x:,.7g}" for x in ends
            )
            text += f"\n(part of {first} to {last})"
        axis.set_label_text(text, fontsize="small")


def _named_part(margin: Knots) -> tuple[int, list[str]] | None:
    """Return the first number and the names, if the margin is of weekdays or of months."""
    call = re.fullmatch(r"(weekday|month)\([^()]*\)", margin.text)
    return _NAMED_PARTS[call[1]] if call else None


def _start_of_cycle(margin: Knots, period: float) -> float:
    """Start at a round value such as midnight, unless the knots lie on both sides of it."""
    origin = part[0] if (part := _named_part(margin)) else 0
    start = origin + (margin.knots[0] - origin) // period * period
    return start if margin.knots[-1] <= start + period else margin.knots[0]
