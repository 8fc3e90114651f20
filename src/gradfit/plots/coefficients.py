"""Coefficients with their intervals: the largest, the chosen ones, or those of an event study."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gradfit.design.terms.periods import Periods, periods_in
from gradfit.design.terms.writing import written_term
from gradfit.errors import OptionError
from gradfit.inference.restrictions import as_list, places_of
from gradfit.plots.axes import axes, legend, plain
from gradfit.plots.subjects import MAX_DISTINCT, Model, label_of, points_of, result_of, styles_of
from gradfit.results.curves import plain_coef_indices, refuse_curves
from gradfit.results.result import Result
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats, Indices

MAX_TERMS = 25
# A legend names at most this many series, and an axis of periods has at most this many labels.
MAX_SERIES, MAX_TICKS = 12, 15
# Periods that are numbers are drawn to scale, unless a gap is over this many times the usual one.
WIDEST_GAP = 10
# The labels of periods are slanted if together they have more characters than this.
LEVEL_CHARACTERS = 50


class Study(NamedTuple):
    """The coefficients of a term that has periods. Any intercept has the place 0."""

    text: str
    periods: Periods
    series: dict[str, Indices]  # Each column of the other factors has a place for each period.

    @property
    def places(self) -> list[int]:
        return [j for places in self.series.values() for j in places.tolist()]


def plot_coefficients(
    model: Model | Result,
    data: Any = None,
    *,
    terms: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The largest effects with their intervals, or the coefficients of some `terms`.

    An effect is what a term adds to the prediction over two of its standard deviations, or from 0
    to 1. That puts columns in different units on one axis. Curves are left to `plot_terms`.

    Chosen terms are drawn as the table has them, and need no rows. Those of `i(...)` are drawn in
    the order of the periods, with each reference at zero.
    """
    if not (result := result_of(model)).terms and result.recipe.effects:
        raise OptionError("The model has only fixed effects, so there is no coefficient to plot.")
    table = result.coefficients.table(level)[..., [0, -2, -1]]
    if terms is None:
        return _largest_effects(result, table, data, ax)
    refuse_curves(terms, result)
    studies, names = list(studies_of(result)), result.coefficients.names
    written = {study.text: [names[j] for j in study.places] for study in studies}
    chosen = places_of(
        [each for name in as_list(terms) for each in written.get(name, [name])], names
    )
    studies = [study for study in studies if set(study.places) & set(chosen)]
    inside = {j for study in studies for j in study.places}
    if inside.issuperset(chosen) and len({study.periods for study in studies}) == 1:
        table[:, list(inside.difference(chosen))] = np.nan
        return _by_period(result, studies, table, chosen, level, axes(ax))
    ax = _one_under_another(result, table, np.array(chosen[::-1]), axes(ax))
    ax.set_xlabel(_axis_title(result, level))
    return ax


def studies_of(result: Result) -> Iterator[Study]:
    terms = result.recipe.terms
    firsts = accumulate((term.width for term in terms), initial=int(result.recipe.intercept))
    for term, first in zip(terms, firsts, strict=False):
        if (periods := periods_in(term)) and term.width:
            grid = first + np.arange(term.width).reshape([one.width for one in term.factors])
            grid = np.moveaxis(grid, term.factors.index(periods), -1).reshape(-1, periods.width)
            others = product(*(one.names for one in term.factors if one is not periods))
            series = dict(zip(map(":".join, others), grid, strict=True))
            yield Study(written_term(term), periods, series)


def _largest_effects(result: Result, table: Floats, data: Any, ax: Axes | None) -> Axes:
    if not (columns := plain_coef_indices(result.recipe)) and result.recipe.smooths:
        raise OptionError("The model has only s(...) terms. Draw them with plot_terms.")
    ax, first = axes(ax), int(result.recipe.intercept)
    table[:, first:, 0] = [fit.coef for fit in result.fits]
    table[:, first:] *= _usual_changes(points_of(result, data, None).design)[:, None]
    order = np.argsort(np.abs(table[:, first:, 0]).max(axis=0))
    order = order[np.isin(order, columns)]
    order = order[~np.isin(result.terms, result.unidentified + result.redundant)[order]][
        -MAX_TERMS:
    ]
    ax.set_xlabel(f"effect on {plain(result.fitted_target, 28)}\nof 2 SD, or of a level")
    return _one_under_another(result, table, first + order, ax)


def _usual_changes(design: CodedMatrix) -> Floats:
    """Return 1 for each column of 0 and 1, and two standard deviations for any other."""
    X, (n, width) = design.tocsr(), design.shape
    sums = partial(np.bincount, X.indices, minlength=width)
    means = sums(X.data) / n
    squares = sums((X.data - means[X.indices]) ** 2) + (n - sums()) * means**2
    return np.where(sums(X.data != 1), 2 * np.sqrt(squares / n), 1)


def _one_under_another(result: Result, table: Floats, places: Indices, ax: Axes) -> Axes:
    """`table` has each fit's values and the ends of their intervals. The last place is on top."""
    styles, size = styles_of(result.fits), 4 if len(table) <= MAX_DISTINCT else 2.5
    for (k, colour, label), offset in sorted(zip(styles, _offsets(len(table)), strict=True)):
        heights, (values, low, high) = np.arange(len(places)) + offset, table[k, places].T
        ax.plot(values, heights, "o", color=colour, markersize=size, label=label)
        ax.hlines(heights, low, high, [colour], linewidth=size / 4)
    ax.set_ylim(-0.7, len(places) - 0.3)
    ax.axvline(0, color="0.6", linewidth=0.8)
    names = [plain(result.coefficients.names[j]) for j in places]
    ax.set_yticks(range(len(places)), names, fontsize="small")
    return legend(ax) if len(table) > 1 else ax


def _by_period(
    result: Result, studies: list[Study], table: Floats, chosen: list[int], level: float, ax: Axes
) -> Axes:
    periods = studies[0].periods
    series = [pair for one in studies for pair in one.series.items() if set(pair[1]) & set(chosen)]
    is_drawn = np.isin([places for _, places in series], chosen).any(axis=0)
    order = [k for k in periods.order if k < periods.omitted or is_drawn[k - periods.omitted]]
    x = _period_axis([periods.levels[k] for k in order], ax)
    is_reference, columns = np.less(order, periods.omitted), np.subtract(order, periods.omitted)
    drawn = list(product(series, zip(result.fits, table, strict=True)))
    offsets = _offsets(len(drawn)) * min(np.diff(x), default=1)
    for ((name, places), (fit, rows)), offset in zip(drawn, offsets, strict=True):
        parts = [name or periods.label] * (len(series) > 1) + [label_of(fit)] * (len(table) > 1)
        values, low, high = rows[places[columns[~is_reference]]].T
        at = x[~is_reference] + offset
        (dots,) = ax.plot(at, values, "o", markersize=4, label=plain(", ".join(parts)))
        ends = np.column_stack([low, high, np.full(len(at), np.nan)]).ravel()
        ax.plot(at.repeat(3), ends, color=dots.get_color(), linewidth=1)  # A legend avoids a line.
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=1)
    if len(at := x[is_reference]):
        ax.plot(at, 0 * at, "o", color="0.25", markerfacecolor="white", label="reference")
    ax.set(xlabel=plain(periods.label), ylabel=_axis_title(result, level))
    return legend(ax) if len(drawn) <= MAX_SERIES else ax


def _period_axis(levels: list[str], ax: Axes) -> Floats:
    """Label the axis, and return where each period lies on it."""
    with suppress(ValueError):
        gaps = np.diff(x := np.array(levels, np.float64))
        if len(gaps) and 0 < gaps.min() <= gaps.max() <= WIDEST_GAP * np.median(gaps):
            if len(x) <= MAX_TICKS and len("".join(levels)) <= LEVEL_CHARACTERS:
                ax.set_xticks(x, levels)
            else:
                ax.xaxis.set_major_locator(MaxNLocator("auto", integer=not (x % 1).any()))
            return x
    step = -(-len(levels) // MAX_TICKS)
    labels = [plain(level, 20) for level in levels[::step]]
    ax.set_xticks(range(0, len(levels), step), labels)
    if len("".join(labels)) > LEVEL_CHARACTERS:
        ax.tick_params("x", labelrotation=45, labelrotation_mode="xtick", labelsize="small")
    return np.arange(len(levels), dtype=np.float64)


def _offsets(count: int) -> Floats:
    """Set several series a little apart, so that no interval hides another."""
    return np.linspace(-0.2, 0.2, count) * (count > 1)


def _axis_title(result: Result, level: float) -> str:
    interval = f", with {100 * level:g}% interval" if result.inference else ""
    return f"coefficient for {plain(result.fitted_target, 25)}{interval}"
