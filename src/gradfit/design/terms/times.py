"""The parts of a time, on the clock of its own zone, and numbered as pandas numbers them."""

from collections.abc import Callable

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import DAY_MS, Column

HOUR_MS = DAY_MS // 24
# The first day of 1970 was a Thursday.
FIRST_WEEKDAY = 3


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
