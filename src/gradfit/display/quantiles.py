"""Many quantiles in one table, where a sparkline shows how each coefficient changes with them."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Self

import numpy as np

from gradfit.display.columns import FitColumn, legend_of, terms_of
from gradfit.display.sections import Section

# More quantiles than this are drawn, and only a few of them are printed.
MAX_PRINTED = 6
# A sparkline has at most this many bars.
MAX_BARS = 25
# So that noise does not look like a trend, a sparkline is at least as tall as this many of its
# median standard error, and this many of its largest, which is that of a thin tail.
MEDIAN_ERRORS, LARGEST_ERRORS = 8, 5
_BARS = "▁▂▃▄▅▆▇█"
SPARKLINES = (
    "A sparkline runs from the lowest quantile to the highest, on its own scale, where a step is "
    "at least a typical standard error. tidy() has every number."
)


class Sparkline(str):
    """Bars in a terminal. A page draws a line through the `heights`, which run from 0 to 1."""

    heights: list[float]

    @classmethod
    def of(cls, values: Sequence[float], errors: Iterable[float] = ()) -> Self | str:
        if not all(map(math.isfinite, values)):
            return ""
        known = [error for error in errors if math.isfinite(error)] or [0]
        low, high = min(values), max(values)
        noise = max(MEDIAN_ERRORS * float(np.median(known)), LARGEST_ERRORS * max(known))
        span = max(high - low, noise, 1e-9 * abs(high))
        heights = [0.5 + (value - (low + high) / 2) / (span or 1) for value in values]
        places = np.linspace(0, len(values) - 1, min(len(values), MAX_BARS)).round().astype(int)
        line = cls("".join(_BARS[min(max(int(8 * heights[k] - 1e-9), 0), 7)] for k in places))
        line.heights = heights
        return line


def printed_levels(levels: Iterable[float]) -> list[float]:
    """Return the quantiles whose numbers are printed: all of a few, or the ends and the middle."""
    if len(levels := sorted(levels)) <= MAX_PRINTED:
        return levels
    middle = min(levels[1:-1], key=lambda level: abs(2 * level - levels[0] - levels[-1]))
    return [levels[0], middle, levels[-1]]


def at_quantiles(some: Iterable[float], levels: Iterable[float]) -> str:
    """Name some of the quantiles, as in "quantiles 0.01 to 0.04, 0.99"."""
    chosen, parts = set(some), []
    for is_chosen, (*run,) in groupby(sorted(levels), chosen.__contains__):
        if is_chosen:
            ends = [f"{level:.12g}" for level in run]
            parts += ends if len(run) < 3 else [f"{ends[0]} to {ends[-1]}"]
    if len(parts) > MAX_PRINTED:
        return f"{len(chosen)} quantiles from {min(chosen):.12g} to {max(chosen):.12g}"
    return f"quantile{'s' * (len(chosen) > 1)} {', '.join(parts)}"


def ascending(columns: Iterable[FitColumn]) -> list[FitColumn]:
    return sorted(columns, key=lambda column: column.quantile or 0)


def printed(columns: list[FitColumn]) -> list[FitColumn]:
    """Keep the fits whose numbers are printed."""
    levels = printed_levels({column.quantile for column in columns if column.quantile})
    return [column for column in ascending(columns) if column.quantile in levels] or columns


def picture_header(columns: list[FitColumn]) -> list[str]:
    levels = sorted({column.quantile or 0 for column in columns})
    titles = [f"quantile {level:.12g}" for level in printed_levels(levels)]
    return [*titles, f"all {len(levels)}"]


def picture_rows(columns: list[FitColumn]) -> list[list[str]]:
    """Return a row for each term of one model, from its fits at many quantiles."""
    columns, rows = ascending(columns), []
    some = printed(columns)
    for term in terms_of(columns):
        estimates = [column.estimates[term] for column in columns]
        line = Sparkline.of([one.value for one in estimates], (one.std_error for one in estimates))
        rows.append([some[0].label(term), *(one.cells(term)[0] for one in some), line])
    return rows


def picture(columns: list[FitColumn]) -> Section:
    rows, columns = picture_rows(columns), ascending(columns)
    titles = [title for title in columns[0].r_squares if all(title in c.r_squares for c in columns)]
    for title in titles:
        shares = [f"{column.r_squares[title]:z.4f}" for column in printed(columns)]
        rows.append([title, *shares, Sparkline.of([one.r_squares[title] for one in columns])])
    notes = [*legend_of(columns, with_under=False), SPARKLINES]
    header = ["term", *picture_header(columns)]
    return Section("Coefficients", [], header, rows, notes=notes)
