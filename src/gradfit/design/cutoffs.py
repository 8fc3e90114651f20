"""A cut-off for `holdout`: the date or the number from which the rows are held out."""

import math
import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np

from gradfit.errors import OptionError
from gradfit.options.sections import Cutoff
from gradfit.runtime.arrays import Flags
from gradfit.tables.cells.dates import days, names_its_zone, plain_date, utc_offset
from gradfit.tables.column import DAY_MS, Column, label
from gradfit.text import shown


class Moment(NamedTuple):
    day: float  # These are days since 1970.
    has_zone: bool  # Without one it is read on each row's own clock, as a date in `where` is.


def moment_of(cutoff: Cutoff) -> Moment:
    """Read a cut-off as a time. A year stands for its first day."""
    if isinstance(cutoff, date):
        return Moment(days(cutoff), utc_offset(cutoff) is not None)
    if isinstance(cutoff, np.datetime64):
        return Moment(int(cutoff.astype("datetime64[ms]").astype(np.int64)) / DAY_MS, False)
    text = written(cutoff).strip()
    is_year = re.fullmatch("[0-9]{4}", text)
    if (day := plain_date(f"{text}-01-01" if is_year else text)) is None:
        raise OptionError(
            "holdout must be a share of the rows, such as 0.2, or a date with its year first, such "
            f"as '2024-07-01', not {shown(text)}."
        )
    return Moment(day, names_its_zone(text))


def reaching(cutoff: Cutoff, name: str, column: Column) -> Flags:
    """Flag the rows whose date or number is at the cut-off or after it."""
    if column.kind == "date":
        day, has_zone = moment_of(cutoff)
        times = (column if has_zone else column.on_own_clock()).values
        return np.round(times * DAY_MS) >= round(day * DAY_MS)
    with suppress(ValueError):
        if math.isfinite(number := float(written(cutoff))):
            return column.values >= (float(np.float32(number)) if column.is_single else number)
    raise OptionError(
        f"{shown(name)} holds numbers, so holdout must be a share or one of those numbers, not "
        f"{shown(cutoff)}."
    )


def written(cutoff: Cutoff) -> str:
    if isinstance(cutoff, str | date | np.datetime64):
        return str(cutoff).removesuffix(" 00:00:00")
    return label("number", cutoff)
