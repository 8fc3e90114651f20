"""One self-contained HTML page about a result."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gradfit.display.page import Draw, Picture, write_page
from gradfit.display.summary import summarise
from gradfit.errors import GradfitError
from gradfit.options import SummaryOptions
from gradfit.plots import quantiles, terms
from gradfit.plots.axes import MAX_PANELS, figure_size
from gradfit.plots.descents import plot_loss
from gradfit.plots.fits import plot_coefficients, plot_predictions, plot_residuals
from gradfit.plots.penalties import plot_penalty_path, plot_validation
from gradfit.plots.quantiles import plot_coverage, plot_quantiles
from gradfit.plots.subjects import MAX_POINTS, design_of
from gradfit.plots.sweeps import plot_fan, plot_fit
from gradfit.results.curves import plain_coefficients
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result

# The report draws this many terms of a model with curves.
MAX_TERMS = 2 * MAX_PANELS


def write_report(result: AnyResult, path: str | os.PathLike[str], data: Any = None) -> None:
    """The report of a grouped result has no plots."""
    sections = summarise(result, SummaryOptions()).sections
    write_page(
        path,
        result.inputs,
        lead=sections,
        pictures=_figures(result, data) if isinstance(result, Result) else [],
        details=[],
        footer="A gap is a bound on how far the loss is above the optimum, relatively. A gap "
        f"estimate is not a proof. Plots show up to {MAX_POINTS:,} rows.",
    )


def _figures(result: Result, data: Any) -> Iterator[Picture]:
    # A fault in the data is raised here, while a plot that does not apply is left out below.
    rows = design_of(result, data) if data is not None or result.training.samples else None
    if result.recipe.smooths:
        yield _terms_figure(result)
    drawings: dict[str, Draw] = {}
    if rows is not None:
        along = plot_fan if len(result.quantiles) > 1 else plot_fit
        drawings = {
            "Predicted against actual.": partial(plot_predictions, data=rows),
            "Residuals. A curve or a funnel shows what the model misses.": partial(
                plot_residuals, data=rows
            ),
            "The fit along its strongest column.": partial(along, data=rows),
        }
        if result.terms:
            drawings["The largest effects, on one scale."] = partial(plot_coefficients, data=rows)
    given = None if data is None else rows
    drawings["Nominal against observed coverage."] = partial(plot_coverage, data=given)
    drawings["The coefficients as the penalty weakens."] = plot_penalty_path
    drawings["Cross-validation, with the chosen alpha."] = plot_validation
    if result.solver != "direct":
        drawings["The loss after each epoch."] = plot_loss
    for caption, draw in drawings.items():
        with suppress(GradfitError):
            yield Picture.of(caption, partial(draw, result))
    count = np.count_nonzero(~np.isnan(plain_coefficients(result).estimates[0]))
    if len(result.quantiles) > 1 and count > bool(result.recipe.smooths):
        size = figure_size(min(int(count), MAX_PANELS), quantiles.PANEL_INCHES)
        caption = "Each coefficient" if count <= MAX_PANELS else "The first coefficients"
        yield Picture.of(
            f"{caption} across the quantiles.",
            partial(plot_quantiles, result),
            size,
            wide=True,
            panels=True,
        )


def _terms_figure(result: Result) -> Picture:
    names = [part.name for part in terms.drawn_terms(result)]
    shown = names[:MAX_TERMS]
    size = figure_size(len(shown), terms.PANEL_INCHES)
    draw = partial(terms.plot_terms, result, shown)
    which = "each term" if shown == names else f"each of the {len(shown)} most important terms"
    caption = (
        f"What {which} adds to the fit, with 95% bands. Ticks mark a curve's knots, and a map is "
        "grey where the training rows were few."
    )
    return Picture.of(caption, draw, size, wide=len(shown) > 1, panels=True)
