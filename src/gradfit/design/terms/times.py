"""The parts of a time, on the clock of its own zone, and numbered as pandas numbers them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.tables.column import DAY_MS, Column
from gradfit.text import shown

HOUR_MS = DAY_MS // 24
DAY_MINUTES = 24 * 60
# The first day of 1970 was a Thursday.
FIRST_WEEKDAY = 3
YEAR_DAYS = 365.2425
# Daylight saving moves a clock by at most this many minutes.
SAVING_MINUTES = 60
# The date on which it does so varies by up to this many days from year to year.
SAVING_DRIFT = 8


def _hour(milliseconds: Indices) -> Indices:
    return milliseconds // HOUR_MS % 24


def _weekday(milliseconds: Indices) -> Indices:
    return (milliseconds // DAY_MS + FIRST_WEEKDAY) % 7


def _month(milliseconds: Indices) -> Indices:
    days = (milliseconds // DAY_MS).astype("datetime64[D]")
    return days.astype("datetime64[M]").astype(np.int64) % 12 + 1


def _dayofyear(milliseconds: Indices) -> Indices:
    days = (milliseconds // DAY_MS).astype("datetime64[D]")
    return (days - days.astype("datetime64[Y]")).astype(np.int64) + 1


# Each takes the milliseconds since 1970.
TIME_PARTS: dict[str, Callable[[Indices], Indices]] = {
    "hour": _hour,
    "weekday": _weekday,
    "month": _month,
    "dayofyear": _dayofyear,
}


def time_part(part: str, times: Column) -> Floats:
    days = times.on_own_clock().values
    is_known = np.isfinite(days)
    milliseconds = np.rint(np.where(is_known, days, 0) * DAY_MS).astype(np.int64)
    return np.where(is_known, TIME_PARTS[part](milliseconds), np.nan)


class Clock(NamedTuple):
    """The zone of a column's training rows, as far as their offsets from UTC show it.

    The same moment has another hour in another zone, so such a row must not pass unnoticed.
    """

    least: int  # These two are minutes ahead of UTC.
    most: int
    first: float  # These two are days since 1970.
    last: float

    @classmethod
    def learn(cls, times: Column) -> Clock | None:
        """Return None if the times have no zone, or are from several."""
        if (rows := cls.example_rows(times)) is None:
            return None
        minutes, days = _minutes_ahead(times[rows]), times.values[rows]
        clock = cls(int(minutes.min()), int(minutes.max()), float(days.min()), float(days.max()))
        return clock if clock.most - clock.least <= SAVING_MINUTES else None

    @staticmethod
    def example_rows(times: Column) -> Indices | None:
        if times.offsets is None or not len(rows := np.flatnonzero(_are_given(times))):
            return None
        offsets, days = times.offsets[rows], times.values[rows]
        return rows[[offsets.argmin(), offsets.argmax(), days.argmin(), days.argmax()]]

    def refuse_other_zones(self, name: str, times: Column, place: Callable[[int], str]) -> None:
        """In a season that the training rows lack, daylight saving may explain an offset."""
        if times.offsets is None:
            return
        minutes = _minutes_ahead(times)
        if not (is_other := (minutes < self.least) | (minutes > self.most)).any():
            return
        season = (times.values - self.first - SAVING_DRIFT) % YEAR_DAYS
        may_save = (minutes >= self.most - SAVING_MINUTES) & (
            minutes <= self.least + SAVING_MINUTES
        )
        may_save &= season > self.last - self.first - 2 * SAVING_DRIFT
        if (is_other := is_other & ~may_save & _are_given(times)).any():
            row = int(is_other.argmax())
            known = " and ".join(map(_zone, sorted({self.least, self.most})))
            raise DataError(
                f"Column {shown(name)} is at {_zone(int(minutes[row]))} {place(row)}, and the "
                f"model learnt its hours and days at {known}. Convert the times to that zone, or "
                "remove their zone to use their clock as it stands."
            )


def _are_given(times: Column) -> Flags:
    is_given = np.isfinite(times.values)
    return is_given if times.filled is None else is_given & ~times.filled


def _minutes_ahead(times: Column) -> Floats:
    assert times.offsets is not None
    return np.rint(times.offsets * DAY_MINUTES)


def _zone(minutes: int) -> str:
    return f"UTC{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
