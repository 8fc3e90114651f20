"""Plots of a fit along one column: its lines, or its quantiles as a fan."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gradfit.api.model import Model
from gradfit.design.matrix import predictions_at
from gradfit.errors import OptionError
from gradfit.inference.intervals import nested_pairs, rearranged
from gradfit.plots.common import (
    Points,
    axes,
    central,
    fit_labels,
    histories_of,
    levels_of,
    plain,
    points_of,
    position,
    scatter,
)
from gradfit.runtime.arrays import Floats
from gradfit.text import listed

LINE_POINTS, MOST_LABELS = 200, 6


def plot_fit(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted line, or each quantile's, over the data along one column.

    The other columns are held at typical values, and each point is moved by what the fit says
    that changes. By default the column is the one that moves the predictions most.
    """
    ax, x, lines = _swept(model, data, y, column, ax)
    labels = fit_labels(model)
    ax.plot(x, lines, label=labels if len(labels) > 1 else labels[0])
    if len(labels) <= 2 * MOST_LABELS:
        ax.legend(fontsize="small", framealpha=0.85)
    return ax


def plot_fan(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """As `plot_fit`, with the quantiles as nested bands around the middle one."""
    if len(levels := levels_of(model)) < 2:
        raise OptionError("A fan chart needs a fit of at least two quantiles.")
    (ax, x, lines), pairs = _swept(model, data, y, column, ax), nested_pairs(levels)
    for k, (low, high) in enumerate(pairs):
        named = k % -(-len(pairs) // MOST_LABELS) == 0
        ax.fill_between(
            x,
            lines[:, low],
            lines[:, high],
            color=colormaps["Blues"](0.25 + 0.55 * k / len(pairs)),
            linewidth=0,
            zorder=0,
            label=f"{levels[low]:g} to {levels[high]:g}" if named else None,
        )
    if len(levels) % 2:
        middle = np.argsort(levels)[len(levels) // 2]
        ax.plot(x, lines[:, middle], color="navy", label=fit_labels(model)[middle])
    ax.legend(fontsize="small", framealpha=0.85)
    return ax


def _swept(
    model: Any, data: Any, y: Any, column: str | int | None, ax: Axes | None
) -> tuple[Axes, Any, Floats]:
    """Axes with the points on them, and the lines to draw."""
    points, (k, _) = points_of(model, data, y), central(model)
    along = _ModelSweep(model, points) if isinstance(model, Model) else _Sweep(model, points)
    if not along.names:
        raise OptionError("The model has no column of numbers or dates to plot along.")
    if column is None:
        name = max(
            along.names, key=lambda name: along.predictions(name, along.values(name))[:, k].std()
        )
    elif isinstance(column, str) and column not in along.names:
        raise OptionError(
            f"The column must be one of the model's numbers or dates: {listed(along.names, 30)}."
        )
    else:
        name = along.names[position(column, along.names)]
    ax, x = axes(ax), along.values(name)
    grid = np.linspace(x.min(), x.max(), LINE_POINTS)
    shift = along.predictions(name, x)[:, k] - points.predictions[:, k]
    scatter(ax, along.shown(name, x), points.y + shift)
    adjusted = not np.allclose(shift, 0, atol=1e-9 * np.ptp(points.y))
    ax.set(
        xlabel=plain(name), ylabel=plain(points.target) + ", other columns held typical" * adjusted
    )
    return ax, along.shown(name, grid), along.predictions(name, grid)


class _Sweep:
    """An estimator's predictions as one column of X varies, with the others at their medians."""

    def __init__(self, model: Any, points: Points) -> None:
        self.points, self.names = points, next(iter(histories_of(model).values())).terms[1:]

    def values(self, name: str) -> Floats:
        return self.points.X[:, self.names.index(name)]

    def shown(self, name: str, values: Floats) -> Any:
        return values

    def predictions(self, name: str, values: Floats) -> Floats:
        planes, j, typical = (
            self.points.planes,
            self.names.index(name),
            np.median(self.points.X, axis=0),
        )
        moves = np.outer(values - typical[j], planes[:, j + 1])
        return rearranged(planes[:, 0] + planes[:, 1:] @ typical + moves, self.points.quantiles)


class _ModelSweep(_Sweep):
    """The same for a column of a table, which may enter through curves and interactions."""

    def __init__(self, model: Model, points: Points) -> None:
        self.model, self.points, self.recipe = model, points, model._record.recipe
        levels = {
            name
            for factor in self.recipe.factors
            if factor.levels
            for name in factor.source.columns
        }
        self.names = [
            name
            for name in self.recipe.inputs
            if self.recipe.variables[name].kind in ("number", "date") and name not in levels
        ]

    def values(self, name: str) -> Floats:
        return self.points.columns[name].values

    def shown(self, name: str, values: Floats) -> Any:
        return (
            (values * 86_400).astype("datetime64[s]")
            if self.recipe.variables[name].kind == "date"
            else values
        )

    def predictions(self, name: str, values: Floats) -> Floats:
        columns = {}
        for other, column in self.points.columns.items():
            distinct, counts = np.unique(column.values, return_counts=True)
            typical = (
                np.sort(column.values)[len(column.values) // 2]
                if other in self.names
                else distinct[counts.argmax()]
            )
            columns[other] = replace(
                column, values=values if other == name else np.full(len(values), typical)
            )
        X, _ = self.recipe.design(columns, len(values), lambda row: "along the plotted line", True)
        return predictions_at(X, len(values), self.model._record.fits)
