"""Plots of a finished fit. An estimator needs X and y, and a fresh `Model` has rows of its own."""

from typing import Any

from matplotlib.axes import Axes

from gradfit.plots.axes import axes, mark_equality, plain, scatter
from gradfit.plots.subjects import Subject, central, points_of


def plot_residuals(
    model: Subject, data: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Residuals against predictions, for the fit nearest the median."""
    ax, points = axes(ax), points_of(model, data, y)
    k, which = central(points.fits)
    scatter(ax, points.predictions[:, k], points.y - points.predictions[:, k])
    ax.axhline(0, linewidth=1)
    ax.set(xlabel=f"predicted {plain(points.target)}{which}", ylabel="residual")
    return ax


def plot_predictions(
    model: Subject, data: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Predicted against actual, for the fit nearest the median."""
    ax, points = axes(ax), points_of(model, data, y)
    k, which = central(points.fits)
    scatter(ax, points.y, points.predictions[:, k])
    mark_equality(ax)
    ax.set(xlabel=f"actual {plain(points.target)}", ylabel=f"predicted{which}")
    return ax
