"""Plots across quantiles: how each coefficient changes, and whether the levels hold."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gradfit.design.account import TEST
from gradfit.errors import GradfitError, OptionError
from gradfit.inference.restrictions import places_of
from gradfit.plots.axes import MAX_PANELS, Panels, axes, legend, panels_of, plain
from gradfit.plots.subjects import Model, design_of, result_in, result_of
from gradfit.results import outputs
from gradfit.results.curves import plain_coefficients, refuse_curves
from gradfit.results.result import Result

PANEL_INCHES = 3.4, 2.5
INTERVAL_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def plot_quantiles(
    model: Model | Result, terms: Any = None, *, level: float = 0.95, ax: Panels = None
) -> NDArray[np.object_]:
    """Each coefficient across the quantiles, with its band, beside the least-squares line.

    By default it shows the first twelve that are not redundant, and none of a curve. `ax` is a
    figure, or axes for each term. It returns an array of axes.
    """
    if (result := result_in(model)) is None or len(result.quantiles) < 2:
        raise OptionError("This plot needs a model from gradfit.fit with at least two quantiles.")
    refuse_curves(terms, result)
    coefficients, order = plain_coefficients(result), np.argsort(result.quantiles)
    levels, table = np.array(result.quantiles)[order], coefficients.table(level)[order]
    places = np.flatnonzero(~np.isnan(table[0, :, 0]))[:MAX_PANELS].tolist()
    places = places if terms is None else places_of(terms, coefficients.names)
    if not places:
        raise OptionError("The data identify no coefficient, so there is none to plot.")
    panels = panels_of(ax, len(places), PANEL_INCHES)
    mean = coefficients.inference.least_squares if coefficients.inference else None
    for j, panel in zip(places, map(axes, panels), strict=True):
        estimates, *_, low, high = table[:, j].T
        panel.plot(levels, estimates, "o-", markersize=3 * (len(levels) < 30), label="quantiles")
        if result.inference:
            panel.fill_between(
                levels, low, high, alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"
            )
        if mean is not None and not np.isnan(estimates).all():
            panel.axhline(
                mean[j], color="tab:red", linestyle="--", linewidth=1, label="least squares"
            )
        panel.set_title(plain(coefficients.names[j]), fontsize="medium")
        panel.set_xlabel("quantile")
    legend(panels[0], "x-small")
    return panels


def plot_coverage(model: Model | Result, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """The share of rows under each quantile and inside each interval, against what was promised.

    Without `data` the rows are the held-out ones, or if there were none the training rows.
    """
    result = result_of(model)
    if scores := [score for score in result.scores if score.set == TEST and data is None]:
        source, rows = "the held-out rows", result.sample(TEST)
    else:
        source = "training rows" if data is None else "the given rows"
        rows = design_of(result, data)
        scores = rows.scores("", result.fits)
    covered = {}
    if rows is not None and (result.calibration or not result.quantiles):
        for level in INTERVAL_LEVELS:
            with suppress(GradfitError):
                low, high = outputs.intervals(result, level).compute(result, rows.X, rows.columns).T
                covered[level] = np.mean((low <= rows.y) & (rows.y <= high))
    if not (result.quantiles or covered):
        raise OptionError("This plot needs quantiles, or prediction intervals and rows to try.")
    ax, nominal = axes(ax), np.linspace(0, 1, 101)
    n = len(rows.y) if covered and rows else scores[0].rows
    chance = 1.96 * np.sqrt(nominal * (1 - nominal) / n)
    ax.fill_between(
        nominal, nominal - chance, nominal + chance, color="0.88", label="95% by chance"
    )
    ax.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    if result.quantiles:
        observed = np.array([score.coverage for score in scores], float)
        ax.plot(result.quantiles, observed, "o", markersize=4, label="under a quantile")
    if covered:
        ax.plot(
            list(covered), list(covered.values()), "s", markersize=4, label="inside an interval"
        )
    ax.set(xlabel="nominal coverage", ylabel=f"observed in {source}")
    return legend(ax)
