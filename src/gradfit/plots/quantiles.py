"""Plots across quantiles: how each coefficient changes, and whether the levels hold."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy import matplotlib.pyplot as plt

from gradfit.api.model import Model
from gradfit.design.matrix import Design
from gradfit.errors import GradfitError, OptionError
from gradfit.inference.restrictions import places_of
from gradfit.plots.common import axes, plain
from gradfit.results.prediction import interval_at

MOST_PANELS, PANELS_ACROSS = 12, 3
INTERVAL_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def panel_size(count: int) -> tuple[float, float]:
    """A figure's inches, for so many coefficients."""
    count = min(count, MOST_PANELS)
    return 3.4 * min(count, PANELS_ACROSS) + 0.6, 2.5 * -(-count // PANELS_ACROSS) + 0.5


def plot_quantiles(model: Model, terms: Any = None, *, level: float = 0.95, ax: Any = None) -> Any:
    """Each coefficient across the quantiles, with its band, beside the least-squares line.

    By default the first twelve that are not redundant. `ax` is a figure, or axes for each term.
    Returns an array of axes.
    """
    if len(getattr(model, "quantiles", ())) < 2:
        raise OptionError("This plot needs a model from gradfit.fit with at least two quantiles.")
    coefficients, order = model._record.coefficients, np.argsort(model.quantiles)
    levels, table = np.array(model.quantiles)[order], coefficients.table(level)[order]
    places = np.flatnonzero(~np.isnan(table[0, :, 0]))[:MOST_PANELS].tolist()
    places = places if terms is None else places_of(terms, coefficients.names)
    if not places:
        raise OptionError("The data identify no coefficient, so there is none to plot.")
    panels = _panels(ax, len(places))
    mean = coefficients.inference and coefficients.inference.least_squares
    for j, panel in zip(places, map(axes, panels), strict=True):
        estimates, *_, low, high = table[:, j].T
        panel.plot(levels, estimates, "o-", markersize=3 * (len(levels) < 30), label="quantiles")
        if coefficients.inference:
            panel.fill_between(
                levels, low, high, alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"
            )
        if mean and not np.isnan(estimates).all():
            panel.axhline(
                mean[j], color="tab:red", linestyle="--", linewidth=1, label="least squares"
            )
        panel.set_title(plain(coefficients.names[j]), fontsize="medium")
        panel.set_xlabel("quantile")
    panels[0].legend(fontsize="x-small", framealpha=0.85)
    return panels


def _panels(given: Any, count: int) -> Any:
    if given is None:
        given = plt.figure(figsize=panel_size(count), layout="constrained")
    if isinstance(given, Figure):
        shape = -(-count // PANELS_ACROSS), min(count, PANELS_ACROSS)
        return np.array([given.add_subplot(*shape, k + 1) for k in range(count)])
    if np.size(given) < count:
        raise OptionError(f"There are {count} terms to plot, and axes for {np.size(given)}.")
    return np.ravel(given)[:count]


def plot_coverage(model: Model, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """The share of rows under each quantile and inside each interval, against what was promised.

    Without `data` the rows are the held-out ones, or if there were none the training rows.
    """
    record, source = model._record, "the given rows"
    scores = [score for score in record.scores if score.set == "test" and data is None]
    rows = data if isinstance(data, Design) else None
    if scores:
        source, rows = "the held-out rows", model._sample("test")
    elif rows is None:
        source, rows = source if data is not None else "training rows", model._design(data)
    covered = {}
    if rows is not None:
        scores = scores or rows.scores("", record.fits)
        for level in INTERVAL_LEVELS if record.calibration or not model.quantiles else ():
            with suppress(GradfitError):
                low, high = interval_at(record, rows.X, len(rows.y), level, "prediction").T
                covered[level] = np.mean((low <= rows.y) & (rows.y <= high))
    if not (model.quantiles or covered):
        raise OptionError("This plot needs quantiles, or prediction intervals and rows to try.")
    ax, nominal = axes(ax), np.linspace(0, 1, 101)
    chance = 1.96 * np.sqrt(
        nominal * (1 - nominal) / (len(rows.y) if covered and rows else scores[0].rows)
    )
    ax.fill_between(
        nominal, nominal - chance, nominal + chance, color="0.88", label="95% by chance"
    )
    ax.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    if model.quantiles:
        observed: Any = [score.coverage for score in scores]
        ax.plot(model.quantiles, observed, "o", markersize=4, label="under a quantile")
    if covered:
        ax.plot(
            list(covered), list(covered.values()), "s", markersize=4, label="inside an interval"
        )
    ax.set(xlabel="nominal coverage", ylabel=f"observed in {source}")
    ax.legend(fontsize="small", framealpha=0.85)
    return ax
