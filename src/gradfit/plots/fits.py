"""Plots of a finished fit. An estimator needs X and y, and a fresh `Model` has rows of its own."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.errors import OptionError
from gradfit.plots.axes import axes, legend, mark_equality, plain, scatter
from gradfit.plots.subjects import Model, Subject, central, label_of, points_of, result_of
from gradfit.results.curves import plain_coef_indices
from gradfit.results.result import Result
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats

MAX_TERMS = 25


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


def plot_coefficients(model: Model | Result, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """What each term adds to the prediction over two of its standard deviations, or from 0 to 1.

    That puts columns in different units on one axis. The largest effects are shown, with their
    95% intervals. Curves are left to `plot_terms`.
    """
    if not (result := result_of(model)).terms and result.recipe.effects:
        raise OptionError("The model has only fixed effects, so there is no coefficient to plot.")
    if not (columns := plain_coef_indices(result.recipe)) and result.recipe.smooths:
        raise OptionError("The model has only s(...) terms. Draw them with plot_terms.")
    ax, points = axes(ax), points_of(result, data, None)
    scales = _usual_changes(points.design)
    effects = np.array([fit.coef for fit in result.fits]) * scales
    intervals = result.coefficients.table(0.95)[:, result.recipe.intercept :, -2:]
    order = np.argsort(np.abs(effects).max(axis=0))
    order = order[np.isin(order, columns)]
    order = order[~np.isin(result.terms, result.unidentified)[order]][-MAX_TERMS:]
    offsets = np.linspace(-0.2, 0.2, len(effects)) * (len(effects) > 1)
    for fit, values, edges, offset in zip(result.fits, effects, intervals, offsets, strict=True):
        heights = np.arange(len(order)) + offset
        (dots,) = ax.plot(values[order], heights, "o", markersize=4, label=label_of(fit))
        low, high = edges[order].T * scales[order]
        ax.hlines(heights, low, high, dots.get_color(), linewidth=1)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(order)), [plain(result.terms[j]) for j in order], fontsize="small")
    ax.set_xlabel(f"effect on {plain(result.fitted_target)} of 2 SD, or of a level")
    return legend(ax) if 1 < len(effects) <= 12 else ax


def _usual_changes(design: CodedMatrix) -> Floats:
    """Return 1 for each column of 0 and 1, and two standard deviations for any other."""
    X, (n, width) = design.tocsr(), design.shape
    sums = partial(np.bincount, X.indices, minlength=width)
    means = sums(X.data) / n
    squares = sums((X.data - means[X.indices]) ** 2) + (n - sums()) * means**2
    return np.where(sums(X.data != 1), 2 * np.sqrt(squares / n), 1)
