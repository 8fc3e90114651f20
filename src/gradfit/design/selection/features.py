"""What a term may vary along: a number, a category, a time, or a part of a time."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from gradfit.design.terms.knots import Sample
from gradfit.design.terms.times import time_part
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import Column

type Kind = Literal["number", "time", "cycle", "levels"]
type Margins = tuple[Feature, ...]

# Each part of a time has its period, and the days that the times must span for it to get a cycle.
# Within fewer, a cycle could not be told from a trend.
CYCLES = frozendict(hour=(24, 2), weekday=(7, 14), dayofyear=(366, 700))


class Feature:
    """`text` is its spelling in a formula. Levels are numbered from the commonest."""

    def __init__(self, text: str, kind: Kind, values: Floats, period: int | None = None) -> None:
        self.text, self.kind, self.values, self.period = text, kind, values, period
        self._sample = Sample([Sample.piece(values, np.arange(len(values)))])
        self._knots: dict[int, Floats] = {}
        self.distinct = len(self._sample.on_line(len(values)))

    @property
    def has_knots(self) -> bool:
        return self.kind != "levels"

    @property
    def levels(self) -> int:
        return 0 if self.has_knots else self.distinct

    def knots(self, count: int) -> Floats:
        """Return the knots that a term would have. Each level counts as one."""
        count = min(count, self.distinct) if self.has_knots else self.distinct
        if count not in self._knots:
            self._knots[count] = self._sample.on_line(count)
        return self._knots[count]

    def bins(self, count: int) -> Indices:
        """Return the nearest knot to each row."""
        knots = self.knots(count)
        return (knots[1:] / 2 + knots[:-1] / 2).searchsorted(self.values)


def hats(values: Floats, knots: Floats) -> Floats:
    """Return the linear B-splines at the values, with a row for each knot."""
    places = np.arange(len(knots))
    return np.maximum(1 - abs(np.interp(values, knots, places) - places[:, None]), 0)


def features_of(text: str, column: Column, orders_rows: bool) -> Iterator[Feature]:
    """Yield the column itself, and then any cycles. A number that `orders_rows` is a time."""
    if column.kind in ("text", "flag"):
        yield Feature(text, "levels", _by_frequency(np.nan_to_num(column.values, nan=-1)))
        return
    is_date = column.kind == "date"
    yield Feature(text, "time" if is_date or orders_rows else "number", column.values)
    for part, (period, days) in CYCLES.items() if is_date else ():
        if np.ptp(column.values) >= days and len(np.unique(values := time_part(part, column))) > 2:
            yield Feature(f"{part}({text})", "cycle", values, period)


def _by_frequency(codes: Floats) -> Floats:
    """Ties go by the first row, since the codes themselves depend on how the table is stored."""
    _, firsts, places, counts = np.unique(codes, True, True, True)
    return np.argsort(np.lexsort((firsts, -counts)))[places].astype(np.float64)
