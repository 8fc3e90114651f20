"""One self-contained HTML page about a result."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.account import TEST
from gradfit.design.matrix import Design
from gradfit.display.page import HALF_PAGE, WHOLE_PAGE, Draw, Picture, write_page
from gradfit.display.summary import summarise
from gradfit.errors import GradfitError
from gradfit.options import SummaryOptions
from gradfit.plots import groups, quantiles, terms
from gradfit.plots.axes import MAX_PANELS, Inches, figure_size
from gradfit.plots.coefficients import plot_coefficients, studies_of
from gradfit.plots.descents import plot_loss
from gradfit.plots.fits import plot_predictions, plot_residuals
from gradfit.plots.penalties import plot_penalty_path, plot_validation
from gradfit.plots.quantiles import plot_coverage, plot_quantiles
from gradfit.plots.subjects import MAX_POINTS, design_of
from gradfit.plots.sweeps import plot_fan, plot_fit
from gradfit.plots.timeline import plot_over_time
from gradfit.results.curves import plain_coefficients
from gradfit.results.grouped_result import AnyResult, GroupedResult
from gradfit.results.result import Result

# The report draws this many terms of a model with curves.
MAX_TERMS = 2 * MAX_PANELS

_OVER_TIME = "Actual and predicted over time. A lasting gap is a trend that the model misses."
_PREDICTIONS = "Predicted against actual. A perfect prediction would lie on the line."


class _Drawing(NamedTuple):
    """A plot, which takes the result and `ax`. It is left out if it refuses that result."""

    caption: str
    draw: Draw
    size: Inches = HALF_PAGE
    panels: bool = False


def write_report(result: AnyResult, path: str | os.PathLike[str], data: Any = None) -> None:
    """Write the summary's findings, then the pictures, and then the summary's tables."""
    sections = summarise(result, SummaryOptions(), cut=False).sections
    drawings = _of_one(result, data) if isinstance(result, Result) else _of_groups(result)
    write_page(
        path,
        result.inputs,
        lead=[section for section in sections if section.is_finding],
        pictures=_pictures(result, drawings),
        details=[section for section in sections if not section.is_finding],
        footer="A gap is a bound on how far the loss is above the optimum, relatively. A gap "
        f"estimate is not a proof. Plots show a sample of about {MAX_POINTS:,} rows at most.",
    )


def _pictures(result: AnyResult, drawings: Iterator[_Drawing]) -> Iterator[Picture]:
    for caption, draw, size, panels in drawings:
        with suppress(GradfitError):
            yield Picture.of(caption, partial(draw, result), size, panels)


def _of_one(result: Result, data: Any) -> Iterator[_Drawing]:
    # A fault in the data is raised here, and does not just leave out the plots.
    has_rows = data is not None or result.training.samples
    rows = design_of(result, data, time=True) if has_rows else None
    given = None if data is None else rows
    if result.recipe.smooths:
        yield _terms(result)
    for study in studies_of(result):
        caption = f"The coefficients of {study.text}, by period."
        yield _Drawing(caption, partial(plot_coefficients, terms=study.text), WHOLE_PAGE)
    if rows is not None:
        yield _Drawing(_OVER_TIME, partial(plot_over_time, data=given), WHOLE_PAGE)
        yield from _of_rows(result, rows)
    # A quantile covers its own training rows by construction, so that would check nothing.
    is_checked = given or result.calibration or any(one.set == TEST for one in result.scores)
    if is_checked or not result.quantiles:
        caption = "Nominal against observed coverage. Outside the grey band, it is not chance."
        yield _Drawing(caption, partial(plot_coverage, data=given))
    if result.solver != "direct":
        yield _Drawing("The loss as the descent went on.", plot_loss)
    yield _Drawing("Cross-validation, with the chosen alpha.", plot_validation)
    yield _Drawing("The coefficients as the penalty weakens.", plot_penalty_path, WHOLE_PAGE)
    count = int(np.count_nonzero(~np.isnan(plain_coefficients(result).estimates[0])))
    if len(result.quantiles) > 1 and count > bool(result.recipe.smooths):
        size = figure_size(min(count, MAX_PANELS), quantiles.PANEL_INCHES)
        caption = "Each coefficient" if count <= MAX_PANELS else "The first coefficients"
        yield _Drawing(f"{caption} across the quantiles.", plot_quantiles, size, panels=True)


def _of_rows(result: Result, rows: Design) -> Iterator[_Drawing]:
    plots: dict[str, Draw] = {
        "The largest effects, on one scale.": plot_coefficients,
        "The fit along its strongest column.": plot_fan if len(result.quantiles) > 1 else plot_fit,
        _PREDICTIONS: plot_predictions,
        "Residuals. A curve or a funnel shows what the model misses.": plot_residuals,
    }
    for caption, draw in plots.items():
        if result.terms or draw is not plot_coefficients:
            yield _Drawing(caption, partial(draw, data=rows))


def _terms(result: Result) -> _Drawing:
    names = [part.name for part in terms.drawn_terms(result)]
    shown = names[:MAX_TERMS]
    which = "each term" if shown == names else f"each of the {len(shown)} most important terms"
    caption = (
        f"What {which} adds to the fit, with 95% bands. Ticks mark a curve's knots, and a map is "
        "grey where the training rows were few."
    )
    size = figure_size(len(shown), terms.PANEL_INCHES)
    return _Drawing(caption, partial(terms.plot_terms, terms=shown), size, panels=True)


def _of_groups(grouped: GroupedResult) -> Iterator[_Drawing]:
    count, names = len(grouped.results), groups.compared_terms(grouped)
    which = "Each coefficient" if len(names) <= MAX_PANELS else "The first coefficients"
    how = "in each group, with 95% intervals" if count <= groups.MAX_ROWS else "over the groups"
    yield _Drawing(
        f"{which} {how}.",
        partial(groups.plot_group_coefficients, terms=None, level=0.95),
        figure_size(min(len(names), MAX_PANELS), groups.coefficient_inches(grouped)),
        panels=True,
    )
    which = "each group" if count <= MAX_PANELS else f"the {MAX_PANELS} largest groups"
    yield _Drawing(
        f"The fit of {which} along one column, with any others held at typical values.",
        partial(groups.plot_group_fits, column=None),
        figure_size(min(count, MAX_PANELS), groups.PANEL_INCHES),
        panels=True,
    )
    yield _Drawing(_OVER_TIME, partial(groups.plot_groups_over_time, time=None), WHOLE_PAGE)
    yield _Drawing(_PREDICTIONS, groups.plot_group_predictions, (7.0, 4.5))
