"""Plots of a finished fit. An estimator needs X and y, and a fresh `Model` has rows of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.arrays import Floats
from gradfit.errors import OptionError
from gradfit.model import Model
from gradfit.plots.common import (
    Points,
    axes,
    fit_labels,
    histories_of,
    levels_of,
    plain,
    points_of,
    position,
)

LINE_POINTS, MOST_TERMS = 200, 25


def _scatter(ax: Axes, x: Any, y: Floats) -> None:
    ax.scatter(
        x,
        y,
        s=14 if len(y) < 300 else 6,
        color="0.35",
        alpha=0.7 if len(y) < 300 else 0.3,
        linewidths=0,
    )


def _central(model: Any) -> tuple[int, str]:
    """The fit nearest the median, and words that say which it is."""
    if not (levels := levels_of(model)):
        return 0, ""
    k = int(np.argmin([abs(level - 0.5) for level in levels]))
    return k, f" at {fit_labels(model)[k]}"


def plot_residuals(model: Any, data: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Residuals against predictions, for the fit nearest the median."""
    ax, points, (k, which) = axes(ax), points_of(model, data, y), _central(model)
    _scatter(ax, points.predictions[:, k], points.y - points.predictions[:, k])
    ax.axhline(0, linewidth=1)
    ax.set(xlabel=f"predicted {plain(points.target)}{which}", ylabel="residual")
    return ax


def plot_predictions(
    model: Any, data: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Predicted against actual, for the fit nearest the median."""
    ax, points, (k, which) = axes(ax), points_of(model, data, y), _central(model)
    _scatter(ax, points.y, points.predictions[:, k])
    ax.axline((points.y[0], points.y[0]), slope=1, linewidth=1)
    ax.set(xlabel=f"actual {plain(points.target)}", ylabel=f"predicted{which}")
    return ax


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
    points, (k, _) = points_of(model, data, y), _central(model)
    along = _ModelSweep(model, points) if isinstance(model, Model) else _Sweep(model, points)
    if not along.names:
        raise OptionError("The model has no column of numbers or dates to plot along.")
    if column is None:
        name = max(
            along.names, key=lambda name: along.predictions(name, along.values(name))[:, k].std()
        )
    else:
        name = along.names[position(column, along.names)]
    ax, x = axes(ax), along.values(name)
    grid = np.linspace(x.min(), x.max(), LINE_POINTS)
    shift = along.predictions(name, x)[:, k] - points.predictions[:, k]
    _scatter(ax, along.shown(name, x), points.y + shift)
    ax.plot(
        along.shown(name, grid),
        along.predictions(name, grid),
        label=fit_labels(model) if points.planes.shape[0] > 1 else fit_labels(model)[0],
    )
    adjusted = not np.allclose(shift, 0, atol=1e-9 * np.ptp(points.y))
    ax.set(
        xlabel=plain(name), ylabel=plain(points.target) + ", other columns held typical" * adjusted
    )
    ax.legend(fontsize="small", framealpha=0.85)
    return ax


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
        return (
            planes[:, 0] + planes[:, 1:] @ typical + np.outer(values - typical[j], planes[:, j + 1])
        )


class _ModelSweep(_Sweep):
    """The same for a column of a table, which may enter through curves and interactions."""

    def __init__(self, model: Model, points: Points) -> None:
        self.model, self.points, self.recipe = model, points, model._record.recipe
        levels = {
            name for factor in self.recipe.factors if factor.levels for name in factor.columns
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
        return self.model._planes_at(X, len(values))


def plot_coefficients(model: Model, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """What each term adds to the prediction over two of its standard deviations, or from 0 to 1.

    That puts columns in different units on one axis. Only the largest effects are shown.
    """
    ax, points = axes(ax), points_of(model, data, None)
    binary = np.isin(points.X, (0, 1)).all(axis=0)
    effects = points.planes[:, 1:] * np.where(binary, 1, 2 * points.X.std(axis=0))
    order = np.argsort(np.abs(effects).max(axis=0))[-MOST_TERMS:]
    offsets = np.linspace(-0.2, 0.2, len(effects)) * (len(effects) > 1)
    for label, values, offset in zip(fit_labels(model), effects, offsets, strict=True):
        ax.plot(values[order], np.arange(len(order)) + offset, "o", markersize=4, label=label)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(order)), [plain(model.terms[j]) for j in order], fontsize="small")
    ax.set_xlabel(f"effect on {plain(model.target)} of 2 SD, or of a level")
    if len(effects) > 1:
        ax.legend(fontsize="small", framealpha=0.85)
    return ax
