"""Actual and predicted values over time."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gradfit.design.account import TEST
from gradfit.design.matrix import Design
from gradfit.errors import OptionError
from gradfit.plots.axes import as_times, axes, legend_above, mark_dates, plain
from gradfit.plots.subjects import Model, central, design_of, label_of, result_of
from gradfit.results.result import Result, quantiles_of
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.tables.column import Column
from gradfit.text import shown

# Up to this many different times each have a point. More are gathered into periods.
MAX_TIMES = 150
# A period is long enough to hold this many rows on average, unless under so many periods are left.
PERIOD_ROWS, FEW_PERIODS = 15, 40
# These are NumPy's units of time, with their names and their lengths in days.
PERIODS = (
    ("s", "second", 1 / 86_400),
    ("m", "minute", 1 / 1_440),
    ("h", "hour", 1 / 24),
    ("D", "day", 1.0),
    ("W", "week", 7.0),
    ("M", "month", 30.44),
    ("Y", "year", 365.25),
)
# At each end, up to so many periods are too thin if they have under this share of the usual rows.
THIN_PERIODS, THIN_SHARE = 2, 0.1
# A line is broken at a gap of this many times the usual one.
LONG_GAP = 4


class Timed(NamedTuple):
    """Some rows that have a time, with a column of predictions for each fit."""

    times: Floats
    y: Floats
    predictions: Floats
    weights: Floats
    is_held_out: Floats


def plot_over_time(
    model: Model | Result, data: Any = None, *, time: str | None = None, ax: Axes | None = None
) -> Axes:
    """Actual and predicted values over time, with the outer quantiles as a band.

    Many rows are gathered into periods, such as weeks, and shown by their means, or for quantiles
    by their medians. Rows that were held out as the latest are shaded.

    Parameters
    ----------
    data : the rows. Without it, a sample of the training and held-out rows is drawn.
    time : str, optional
        A column of dates or numbers. By default it is `holdout_by`, or the model's first column of
        dates, or that of `data`.
    """
    result = result_of(model)
    if data is None:
        return draw_samples([result], time, ax)
    rows = design_of(result, data, time=time or True)
    return _draw([(result, rows, False)], None, False, ax)


def draw_samples(results: Sequence[Result], time: str | None, ax: Axes | None) -> Axes:
    """Draw the rows that these models hold, all together."""
    parts = [(result, design_of(result, None), False) for result in results]
    parts += [(result, rows, True) for result in results if (rows := result.sample(TEST))]
    total = sum(result.data.rows + result.data.rows_held_out for result in results)
    return _draw(parts, time, sum(len(rows.y) for _, rows, _ in parts) < total, ax)


def _draw(
    parts: list[tuple[Result, Design, bool]], time: str | None, is_sample: bool, ax: Axes | None
) -> Axes:
    first, sample, _ = parts[0]
    name, column = _time_in(sample, time)
    timed = [_timed(*part, name) for part in parts]
    rows, is_date = (
        Timed._make(map(np.concatenate, zip(*timed, strict=True))),
        column.kind == "date",
    )
    if len(times := np.unique(rows.times)) < 2:
        raise OptionError(f"{shown(name)} has fewer than two different values in these rows.")
    periods, unit = rows.times, plain(name)
    if len(times) > MAX_TIMES:
        periods, unit = _periods(rows.times, is_date)
        periods = _without_thin_ends(periods)
    x, lines = _summaries(rows, periods, by_median=bool(first.quantiles))
    ax = axes(ax)
    _draw_lines(ax, as_times(x) if is_date else x, lines, first.fits)
    is_held_out = rows.is_held_out > 0
    if (
        is_held_out.any()
        and (cut := rows.times[is_held_out].min()) >= rows.times[~is_held_out].max()
    ):
        span = np.array([cut, times[-1]])
        ax.axvspan(*(as_times(span) if is_date else span), color="0.92", zorder=0, label="held out")
    if is_date:
        mark_dates(ax.xaxis)
    elif not (times % 1).any():
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    summary = (
        f"\n{'median' if first.quantiles else 'mean'} for each {unit}" + ", in a sample" * is_sample
    )
    ax.set(xlabel=plain(name), ylabel=plain(first.target) + summary * (len(x) < len(periods)))
    return legend_above(ax)


def _time_in(rows: Design, time: str | None) -> tuple[str, Column]:
    columns = {**rows.columns, **rows.times}
    dates = (name for name, column in columns.items() if column.kind == "date")
    name = time or next(chain(rows.times, dates), None)
    if name is None:
        raise OptionError("These rows have no column of dates. Give data, and name one with time.")
    if name not in columns:
        raise OptionError(f"The model does not use {shown(name)}, so this plot needs data.")
    if columns[name].kind not in ("date", "number"):
        raise OptionError(f"A time must be dates or numbers, and {shown(name)} is read as levels.")
    return name, columns[name]


def _timed(result: Result, rows: Design, is_held_out: bool, name: str) -> Timed:
    """Leave out the rows that have no time, even if the model filled one in."""
    column, n = {**rows.columns, **rows.times}[name], len(rows.y)
    times = column.on_own_clock().values
    known = np.isfinite(times) & (True if column.filled is None else ~column.filled)
    # A sample stands for all the rows of its role, and the roles and groups differ in size.
    count = result.data.rows_held_out if is_held_out else result.data.rows
    weights = (np.ones(n) if rows.weights is None else rows.weights) * count / max(n, 1)
    whole = times, rows.y, rows.predictions(result.fits), weights, np.full(n, float(is_held_out))
    return Timed._make(values[known & (weights > 0)] for values in whole)


def _periods(times: Floats, is_date: bool) -> tuple[Floats, str]:
    """Return the start of each row's period, and what such a period is called."""
    count = min(max(len(times) / PERIOD_ROWS, FEW_PERIODS), MAX_TIMES)
    if not is_date:
        edges = np.array(
            MaxNLocator(int(count), steps=[1, 2, 5, 10]).tick_values(times.min(), times.max())
        )
        return edges[edges.searchsorted(times, "right") - 1], f"step of {edges[1] - edges[0]:,g}"
    code, unit, _ = next((one for one in PERIODS if np.ptp(times) <= count * one[2]), PERIODS[-1])
    shift = 3.0 * (code == "W")  # NumPy's weeks start on a Thursday.
    starts = as_times(times + shift).astype(f"datetime64[{code}]").astype("datetime64[s]")
    return starts.astype(np.float64) / 86_400 - shift, unit


def _without_thin_ends(periods: Floats) -> Floats:
    """Join the first and last periods to their neighbours, if they have only a few stray rows."""
    starts, counts = np.unique(periods, return_counts=True)
    is_full = counts >= THIN_SHARE * np.median(counts)
    first, last = (min(int(flags.argmax()), THIN_PERIODS) for flags in (is_full, is_full[::-1]))
    return np.clip(periods, starts[first], starts[-1 - last])


def _summaries(rows: Timed, periods: Floats, by_median: bool) -> tuple[Floats, Floats]:
    """Return each period's mean time, and a row of its actual and predicted values."""
    table, times, lines = np.column_stack([rows.y, rows.predictions]), [], []
    order = np.argsort(periods, kind="stable")
    for inside in np.split(order, np.flatnonzero(np.diff(periods[order])) + 1):
        values, weights = table[inside], rows.weights[inside]
        times.append(rows.times[inside[0]] + np.mean(rows.times[inside] - rows.times[inside[0]]))
        if by_median:
            lines.append(np.quantile(values, 0.5, 0, weights=weights, method="inverted_cdf"))
        else:
            lines.append(np.average(values, 0, weights))
    return np.array(times), np.array(lines)


def _draw_lines(ax: Axes, x: Any, lines: Floats, fits: list[Fit]) -> None:
    gaps = np.diff(x)
    breaks = np.flatnonzero(gaps > LONG_GAP * np.median(gaps)) + 1
    x, lines = np.insert(x, breaks, x[breaks]), np.insert(lines, breaks, np.nan, axis=0)
    (actual, *predicted), (k, _) = lines.T, central(fits)
    ax.plot(x, actual, ".-", color="0.2", linewidth=1, markersize=4, label="actual")
    label = "predicted" if fits[k].quantile is None else f"predicted {label_of(fits[k])}"
    ax.plot(x, predicted[k], ".-", color="C0", linewidth=1.5, markersize=4, label=label)
    if len(fits) > 1:
        order = np.argsort(quantiles_of(fits)).tolist()
        low, high = order[0], order[-1]
        label = f"predicted {fits[low].quantile:g} to {fits[high].quantile:g}"
        ax.fill_between(
            x, predicted[low], predicted[high], color="C0", alpha=0.2, linewidth=0, label=label
        )
