"""Plots of a finished fit. An estimator needs X and y, and a fresh `Model` has rows of its own."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.api.model import Model
from gradfit.plots.common import axes, central, fit_labels, plain, points_of, scatter

MOST_TERMS = 25


def plot_residuals(model: Any, data: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Residuals against predictions, for the fit nearest the median."""
    ax, points, (k, which) = axes(ax), points_of(model, data, y), central(model)
    scatter(ax, points.predictions[:, k], points.y - points.predictions[:, k])
    ax.axhline(0, linewidth=1)
    ax.set(xlabel=f"predicted {plain(points.target)}{which}", ylabel="residual")
    return ax


def plot_predictions(
    model: Any, data: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Predicted against actual, for the fit nearest the median."""
    ax, points, (k, which) = axes(ax), points_of(model, data, y), central(model)
    scatter(ax, points.y, points.predictions[:, k])
    ax.axline((points.y[0], points.y[0]), slope=1, linewidth=1)
    ax.set(xlabel=f"actual {plain(points.target)}", ylabel=f"predicted{which}")
    return ax


def plot_coefficients(model: Model, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """What each term adds to the prediction over two of its standard deviations, or from 0 to 1.

    That puts columns in different units on one axis. The largest effects are shown, with their
    95% intervals.
    """
    ax, points = axes(ax), points_of(model, data, None)
    binary = np.isin(points.X, (0, 1)).all(axis=0)
    scales = np.where(binary, 1, 2 * points.X.std(axis=0))
    effects = points.planes[:, 1:] * scales
    intervals = model._record.coefficients.table(0.95)[:, model._record.recipe.intercept :, -2:]
    order = np.argsort(np.abs(effects).max(axis=0))
    order = order[~np.isin(model.terms, model.unidentified_)[order]][-MOST_TERMS:]
    offsets = np.linspace(-0.2, 0.2, len(effects)) * (len(effects) > 1)
    for label, values, edges, offset in zip(
        fit_labels(model), effects, intervals, offsets, strict=True
    ):
        heights = np.arange(len(order)) + offset
        (dots,) = ax.plot(values[order], heights, "o", markersize=4, label=label)
        low, high = edges[order].T * scales[order]
        ax.hlines(heights, low, high, dots.get_color(), linewidth=1)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(order)), [plain(model.terms[j]) for j in order], fontsize="small")
    ax.set_xlabel(f"effect on {plain(model.target)} of 2 SD, or of a level")
    if 1 < len(effects) <= 12:
        ax.legend(fontsize="small", framealpha=0.85)
    return ax
