"""Plots of a fit by group, which set the groups' models beside one another."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gradfit.errors import OptionError
from gradfit.inference.restrictions import places_of
from gradfit.plots.axes import (
    MAX_PANELS,
    Inches,
    Panels,
    axes,
    is_near,
    legend,
    legend_beside,
    mark_equality,
    panels_of,
    plain,
    scatter,
)
from gradfit.plots.subjects import MAX_POINTS, central, points_of, styles_of
from gradfit.plots.sweeps import plot_fan, plot_fit, strongest_column
from gradfit.plots.timeline import draw_samples
from gradfit.results.curves import plain_coefficients
from gradfit.results.grouped_result import GroupedResult, first_of
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats

PANEL_INCHES = 3.4, 2.6
# Up to this many groups each have a row in a panel of coefficients. More make a histogram.
MAX_ROWS = 30
# Up to this many groups each have a colour, and quantiles beyond so many are not all drawn.
MAX_COLOURS, MAX_QUANTILES = 10, 5
# A plot of the rows of all the groups takes them from this many, evenly spread among the rest.
MAX_POOLED = 200


def _name(grouped: GroupedResult, group: int) -> str:
    return plain(", ".join(grouped.labels[group]), 24)


def _pooled(grouped: GroupedResult) -> dict[int, Result]:
    groups = list(grouped.results)
    return {k: grouped.results[k] for k in groups[:: -(-len(groups) // MAX_POOLED)]}


def compared_terms(grouped: GroupedResult) -> list[str]:
    """Return the slopes that any group has, and then the intercept."""
    every = (plain_coefficients(result) for result in grouped.results.values())
    names = dict.fromkeys(
        name for one in every for name, x in zip(one.names, one.estimates[0], strict=True) if x == x
    )
    return sorted(names, key="Intercept".__eq__)


def coefficient_inches(grouped: GroupedResult) -> Inches:
    """Return the size of a panel of coefficients, which grows with the rows that it has."""
    rows = len(grouped.results) * (len(grouped.results) <= MAX_ROWS)
    return PANEL_INCHES[0], max(PANEL_INCHES[1], 0.8 + 0.17 * rows)


def plot_group_coefficients(
    grouped: GroupedResult, terms: Any, level: float, ax: Panels
) -> NDArray[np.object_]:
    names = compared_terms(grouped)
    names = names[:MAX_PANELS] if terms is None else [names[j] for j in places_of(terms, names)]
    if not names:
        raise OptionError("The groups' models have no coefficient to plot.")
    has_rows = len(grouped.results) <= MAX_ROWS
    tables = np.array(
        [_table(one, names, level if has_rows else None) for one in grouped.results.values()]
    )
    panels = panels_of(ax, len(names), coefficient_inches(grouped))
    for j, panel in enumerate(map(axes, panels)):
        (_draw_rows if has_rows else _draw_histogram)(panel, grouped, tables[:, :, j])
        panel.set_title(plain(names[j], 32), fontsize="medium")
    if has_rows and len(first_of(grouped).fits) > 1:
        legend(panels[0], "x-small")
    return panels


def _table(result: Result, names: list[str], level: float | None) -> Floats:
    """Return fits × names × (estimate, low, high). What the group does not have is NaN."""
    own, table = plain_coefficients(result), np.full((len(result.fits), len(names), 3), np.nan)
    values = own.estimates[..., None] if level is None else own.table(level)[..., [0, -2, -1]]
    for j, name in enumerate(names):
        with suppress(ValueError):
            table[:, j] = values[:, own.names.index(name)]
    return table


def _draw_rows(ax: Axes, grouped: GroupedResult, table: Floats) -> None:
    styles = styles_of(first_of(grouped).fits)
    styles = styles if len(styles) <= MAX_QUANTILES else [style for style in styles if style.label]
    offsets = np.linspace(-0.22, 0.22, len(styles)) * (len(styles) > 1)
    for (k, colour, label), offset in zip(styles, offsets, strict=True):
        (values, low, high), heights = table[:, k].T, np.arange(len(table)) + offset
        ax.plot(values, heights, "o", color=colour, markersize=3.5, label=label)
        ax.hlines(heights, low, high, [colour], linewidth=0.9)
    left, right = ax.get_xlim()
    if left < 0 < right:
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(table)), [_name(grouped, k) for k in grouped.results], fontsize="small")
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.set_ylabel(plain(", ".join(grouped.by), 24), fontsize="small")


def _draw_histogram(ax: Axes, grouped: GroupedResult, table: Floats) -> None:
    k, which = central(first_of(grouped).fits)
    values = table[:, k, 0][~np.isnan(table[:, k, 0])]
    near = values[is_near(values, 5)]
    ax.hist(
        near,
        min(int(np.sqrt(len(near))) + 5, 40),
        color="C0",
        alpha=0.8,
        edgecolor="white",
        linewidth=0.4,
    )
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    far = f"\n({len(values) - len(near):,} far out of view)" * (len(near) < len(values))
    ax.set_xlabel(f"coefficient{which}{far}", fontsize="small")
    ax.set_ylabel("groups", fontsize="small")


def plot_group_predictions(grouped: GroupedResult, ax: Axes | None) -> Axes:
    first, results = first_of(grouped), _pooled(grouped)
    (k, which), total = central(first.fits), sum(one.data.rows for one in results.values())
    points = [
        points_of(one, None, None, most=-(-MAX_POINTS * one.data.rows // total))
        for one in results.values()
    ]
    actual = np.concatenate([one.y for one in points])
    predicted = np.concatenate([one.predictions[:, k] for one in points])
    ax, colours = axes(ax), None
    if len(results) <= MAX_COLOURS:
        colours = np.repeat([f"C{j}" for j in range(len(points))], [len(one.y) for one in points])
        for j, group in enumerate(results):
            ax.plot([], [], "o", color=f"C{j}", markersize=4, label=_name(grouped, group))
    order = np.random.default_rng(0).permutation(len(actual))  # No group lies on top of the rest.
    scatter(ax, actual[order], predicted[order], None if colours is None else colours[order])
    mark_equality(ax)
    ax.set(xlabel=f"actual {plain(first.target)}", ylabel=f"predicted{which}")
    return legend_beside(ax, plain(", ".join(grouped.by), 24))


def plot_group_fits(grouped: GroupedResult, column: str | None, ax: Panels) -> NDArray[np.object_]:
    sizes = {k: result.data.rows for k, result in grouped.results.items()}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:MAX_PANELS]
    column = column or strongest_column(grouped.results[largest[0]])
    panels = panels_of(ax, len(largest), PANEL_INCHES)
    draw = plot_fan if len(first_of(grouped).fits) > 1 else plot_fit
    drawn, failure = list[Axes](), None
    for group, panel in zip(sorted(largest), panels, strict=True):
        panel.set_title(
            plain(f"{', '.join(grouped.by)} = {', '.join(grouped.labels[group])}", 36),
            fontsize="medium",
        )
        try:
            draw(grouped.results[group], column=column, ax=panel)
        except OptionError as error:  # A column that is constant in a group is not in its model.
            failure = error
            panel.set_axis_off()
            panel.text(0.5, 0.5, f"no {plain(column, 24)} in this model", ha="center", color="0.4")
            continue
        panel.set_ylabel(plain(first_of(grouped).target, 24))
        if drawn:
            panel.sharex(drawn[0])
            panel.sharey(drawn[0])
            if key := panel.get_legend():
                key.remove()
        drawn.append(panel)
    if failure and not drawn:
        raise failure
    drawn[0].autoscale()
    return panels


def plot_groups_over_time(grouped: GroupedResult, time: str | None, ax: Axes | None) -> Axes:
    return draw_samples(list(_pooled(grouped).values()), time, ax)
