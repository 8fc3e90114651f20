"""One self-contained HTML page about a result."""

import base64
import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gradfit.display.sections import render
from gradfit.display.summary import summarise
from gradfit.errors import GradfitError, ignoring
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
from gradfit.runtime.files import refuse_overwriting, replacing
from gradfit.version import __version__

# The report draws this many terms of a model with curves.
MAX_TERMS = 2 * MAX_PANELS

type Draw = Callable[..., object]  # It draws on its keyword `ax`.


class _Figure(NamedTuple):
    caption: str
    image: str  # This is a PNG in base64.
    wide: bool


def picture(
    draw: Draw, kind: str = "png", size: tuple[float, float] = (5.6, 4), panels: bool = False
) -> bytes:
    figure, image = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure if panels else figure.subplots())
    with ignoring(UserWarning, "Glyph .* missing"):  # The tables have the name in full.
        figure.savefig(image, format=kind, dpi=130)
    return image.getvalue()


def write_report(result: AnyResult, path: str | os.PathLike[str], data: Any = None) -> None:
    """The report of a grouped result has no plots."""
    refuse_overwriting(path, result.inputs)
    figures = list(_figures(result, data)) if isinstance(result, Result) else []
    sections = summarise(result, SummaryOptions()).sections
    page = render(
        "report.html",
        headline=sections[0].title,
        sections=sections,
        figures=figures,
        points=f"{MAX_POINTS:,}",
        version=__version__,
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", newline="")


def _figures(result: Result, data: Any) -> Iterator[_Figure]:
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
            yield _Figure(caption, _encoded(picture(partial(draw, result))), False)
    count = np.count_nonzero(~np.isnan(plain_coefficients(result).estimates[0]))
    if len(result.quantiles) > 1 and count > bool(result.recipe.smooths):
        size = figure_size(min(int(count), MAX_PANELS), quantiles.PANEL_INCHES)
        image = picture(partial(plot_quantiles, result), size=size, panels=True)
        caption = "Each coefficient" if count <= MAX_PANELS else "The first coefficients"
        yield _Figure(f"{caption} across the quantiles.", _encoded(image), True)


def _terms_figure(result: Result) -> _Figure:
    names = [part.name for part in terms.drawn_terms(result)]
    shown = names[:MAX_TERMS]
    size = figure_size(len(shown), terms.PANEL_INCHES)
    image = picture(partial(terms.plot_terms, result, shown), size=size, panels=True)
    which = "each term" if shown == names else f"each of the {len(shown)} most important terms"
    caption = (
        f"What {which} adds to the fit, with 95% bands. Ticks mark a curve's knots, and a map is "
        "grey where the training rows were few."
    )
    return _Figure(caption, _encoded(image), len(shown) > 1)


def _encoded(image: bytes) -> str:
    return base64.b64encode(image).decode()
