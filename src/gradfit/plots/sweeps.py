"""Plots of a fit along one column: its lines, or its quantiles as a fan."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gradfit.design.matrix import predictions_at
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.scales import scaled, unscaled
from gradfit.errors import OptionError
from gradfit.inference.intervals import nested_pairs, rearranged
from gradfit.plots.axes import as_times, axes, legend, mark_dates, plain, scatter
from gradfit.plots.subjects import (
    Points,
    Subject,
    central,
    fits_of,
    label_of,
    points_of,
    position,
    result_in,
    styles_of,
)
from gradfit.results.result import quantiles_of
from gradfit.runtime.arrays import Flags, Floats
from gradfit.tables.column import Column
from gradfit.text import listed

LINE_POINTS, MAX_LABELS = 200, 6


def plot_fit(
    model: Subject,
    data: Any = None,
    y: Any = None,
    *,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted line, or each quantile's, over the data along one column.

    The other columns are held at typical values, and each point is moved by what the fit says
    that changes. Rows that lack the column are left out. By default the column is the one that
    moves the predictions most.
    """
    ax, x, curves = _swept(model, data, y, column, ax)
    fits = fits_of(model)
    for k, colour, label in sorted(styles_of(fits)):
        ax.plot(x, curves[:, k], color=colour, label=label if fits[k].quantile else None)
    return legend(ax)


def plot_fan(
    model: Subject,
    data: Any = None,
    y: Any = None,
    *,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """As `plot_fit`, with the quantiles as nested bands around the middle one."""
    if len(levels := quantiles_of(fits := fits_of(model))) < 2:
        raise OptionError("A fan chart needs a fit of at least two quantiles.")
    (ax, x, curves), pairs = _swept(model, data, y, column, ax), nested_pairs(levels)
    for k, (low, high) in enumerate(pairs):
        named = k % -(-len(pairs) // MAX_LABELS) == 0
        ax.fill_between(
            x,
            curves[:, low],
            curves[:, high],
            color=colormaps["Blues"](0.25 + 0.55 * k / len(pairs)),
            linewidth=0,
            zorder=0,
            label=f"{levels[low]:g} to {levels[high]:g}" if named else None,
        )
    if len(levels) % 2:
        middle = np.argsort(levels)[len(levels) // 2]
        ax.plot(x, curves[:, middle], color="navy", label=label_of(fits[middle]))
    return legend(ax)


class _Sweep(NamedTuple):
    """`predict` gives the fits at some values of one column, with the others at typical values."""

    columns: dict[str, Floats]  # A plot can go along any of these. A filled value is NaN.
    predict: Callable[[str, Floats], Floats]
    dates: Container[str] = ()

    def known(self, name: str) -> tuple[Flags, Floats]:
        """Return the rows that have a value in a column, and those values."""
        return (rows := ~np.isnan(self.columns[name])), self.columns[name][rows]

    def strongest(self, k: int) -> str:
        """Return the column that moves the predictions of one fit most."""
        return max(
            self.columns, key=lambda name: self.predict(name, self.known(name)[1])[:, k].std()
        )

    def on_axis(self, name: str, values: Floats) -> NDArray[np.float64 | np.datetime64]:
        return as_times(values) if name in self.dates else values


def _sweep_of(model: Subject, data: Any, y: Any) -> tuple[Points, _Sweep]:
    points, result = points_of(model, data, y), result_in(model)
    sweep = _table_sweep(points, result.recipe) if result else _matrix_sweep(points)
    if not sweep.columns:
        raise OptionError("The model has no column of numbers or dates to plot along.")
    return points, sweep


def strongest_column(model: Subject) -> str:
    points, sweep = _sweep_of(model, None, None)
    return sweep.strongest(central(points.fits)[0])


def _swept(
    model: Subject, data: Any, y: Any, column: str | int | None, ax: Axes | None
) -> tuple[Axes, NDArray[np.float64 | np.datetime64], Floats]:
    """Draw the points, and return the axes, a grid along the column, and the fits on that grid."""
    points, sweep = _sweep_of(model, data, y)
    names, (k, _) = list(sweep.columns), central(points.fits)
    if column is None:
        name = sweep.strongest(k)
    elif isinstance(column, str) and column not in names:
        raise OptionError(
            f"The column must be one of the model's numbers or dates: {listed(names, 30)}."
        )
    else:
        name = names[position(column, names)]
    ax, (rows, x) = axes(ax), sweep.known(name)
    grid = np.linspace(x.min(), x.max(), LINE_POINTS)
    # The terms add up on the scale of the fit, so that is where a point is moved.
    y, there, here = (
        scaled(values, points.scale)
        for values in (points.y[rows], sweep.predict(name, x)[:, k], points.predictions[rows, k])
    )
    scatter(ax, sweep.on_axis(name, x), unscaled(y + (there - here), points.scale))
    if name in sweep.dates:
        mark_dates(ax.xaxis)
    adjusted = not np.allclose(there - here, 0, atol=1e-9 * np.ptp(here))
    ax.set(
        xlabel=plain(name),
        ylabel=plain(points.target) + "\n(other columns held typical)" * adjusted,
    )
    return ax, sweep.on_axis(name, grid), sweep.predict(name, grid)


def _matrix_sweep(points: Points) -> _Sweep:
    """An estimator's fits are linear in each column of X, and a typical value is a median."""
    fits, medians = points.fits, np.median(points.X, axis=0)
    names, slopes = fits[0].history.terms[1:], np.array([fit.coef for fit in fits])
    at_medians = [fit.intercept for fit in fits] + slopes @ medians

    def predict(name: str, values: Floats) -> Floats:
        j = names.index(name)
        changes = np.outer(values - medians[j], slopes[:, j])
        return rearranged(at_medians + changes, quantiles_of(fits))

    return _Sweep(dict(zip(names, points.X.T, strict=True)), predict)


def _table_sweep(points: Points, recipe: Recipe) -> _Sweep:
    """A table's column may enter through curves and interactions. A level is typical if common.

    Each fixed effect is held at its mean over the points.
    """
    fits, effect = points.fits, points.design.effect
    if recipe.effects:
        recipe = replace(recipe, effects=())
        means = (sum(effect(*one).mean() for one in enumerate(fit.effects)) for fit in fits)
        fits = [
            replace(fit, intercept=mean, effects=()) for fit, mean in zip(fits, means, strict=True)
        ]
    categories = {
        name for factor in recipe.parts if factor.levels for name in factor.source.columns
    }
    numbers = {
        name: np.where(_is_real(column := points.columns[name]), column.values, np.nan)
        for name in recipe.inputs
        if recipe.variables[name].kind in ("number", "date") and name not in categories
    }
    numbers = {name: values for name, values in numbers.items() if not np.isnan(values).all()}
    typical = {name: _typical_row(one, name in numbers) for name, one in points.columns.items()}

    def predict(along: str, values: Floats) -> Floats:
        n = len(values)
        columns = {name: one[np.full(n, typical[name])] for name, one in points.columns.items()}
        columns[along] = replace(columns[along], values=values, integers=None)
        X, _ = recipe.design(columns, n, lambda row: "along the plotted line")
        return predictions_at(X, n, fits, scale=recipe.scale)

    dates = [name for name in numbers if recipe.variables[name].kind == "date"]
    return _Sweep(numbers, predict, dates)


def _is_real(column: Column) -> Flags:
    return np.ones(len(column.values), bool) if column.filled is None else ~column.filled


def _typical_row(column: Column, is_number: bool) -> int:
    """Return a row that has the median, or else the commonest value. Filled ones do not count."""
    rows = np.flatnonzero(real) if (real := _is_real(column)).any() else np.arange(1)
    if is_number:
        return int(rows[np.argsort(column.values[rows])[len(rows) // 2]])
    _, firsts, counts = np.unique(column.values[rows], return_index=True, return_counts=True)
    return int(rows[firsts[counts.argmax()]])
