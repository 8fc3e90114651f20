"""One self-contained HTML page about a model."""

import base64
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from gradfit import plots
from gradfit.api.model import Model
from gradfit.display.html import render
from gradfit.display.sections import Section
from gradfit.errors import GradfitError, ignoring
from gradfit.plots.common import MOST_POINTS
from gradfit.plots.quantiles import MOST_PANELS, panel_size
from gradfit.runtime.files import replacing
from gradfit.version import __version__


def picture(
    draw: Callable[..., Any],
    kind: str = "png",
    size: tuple[float, float] = (5.6, 4),
    panels: bool = False,
) -> bytes:
    figure, image = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure if panels else figure.subplots())
    with ignoring(UserWarning, "Glyph .* missing"):  # The tables have the name in full.
        figure.savefig(image, format=kind, dpi=130)
    return image.getvalue()


def page(model: Model, data: Any = None) -> str:
    drawings: dict[str, Callable[..., Any]] = {}
    if data is not None or model._samples:
        # A fault in the data is the user's to hear of, unlike a plot that does not apply.
        rows = model._design(data)
        drawings["Predicted against actual."] = partial(plots.plot_predictions, model, rows)
        drawings["Residuals. A curve or a funnel shows what the model misses."] = partial(
            plots.plot_residuals, model, rows
        )
        along = plots.plot_fan if len(model.quantiles) > 1 else plots.plot_fit
        drawings["The fit along its strongest column."] = partial(along, model, rows)
        if model.terms:
            drawings["The largest effects, on one scale."] = partial(
                plots.plot_coefficients, model, rows
            )
    drawings["Nominal against observed coverage."] = partial(
        plots.plot_coverage, model, None if data is None else rows
    )
    drawings["The coefficients as the penalty weakens."] = partial(plots.plot_penalty_path, model)
    drawings["Cross-validation, with the chosen alpha."] = partial(plots.plot_validation, model)
    if model._record.solver != "direct":
        drawings["The loss after each epoch."] = partial(plots.plot_loss, model)
    figures = []
    for caption, draw in drawings.items():
        try:
            figures.append((caption, base64.b64encode(picture(draw)).decode(), False))
        except GradfitError:
            continue
    count = len(model.terms) + model._record.recipe.intercept
    count -= len(model.redundant_) + len(model.unidentified_)
    if len(model.quantiles) > 1 and count:
        image = picture(partial(plots.plot_quantiles, model), size=panel_size(count), panels=True)
        caption = "Each coefficient" if count <= MOST_PANELS else "The first coefficients"
        figures.append((f"{caption} across the quantiles.", base64.b64encode(image).decode(), True))
    return _rendered(model.summary().sections, figures)


def _rendered(sections: list[Section], figures: list[tuple[str, str, bool]]) -> str:
    return render(
        "report.html",
        headline=sections[0].title,
        sections=sections,
        figures=figures,
        points=f"{MOST_POINTS:,}",
        version=__version__,
    )


def write_report(model: Model, path: str | os.PathLike[str], data: Any = None) -> None:
    _write(page(model, data), path)


def write_sections(sections: list[Section], path: str | os.PathLike[str]) -> None:
    _write(_rendered(sections, []), path)


def _write(content: str, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft:
        draft.write_text(content, "utf-8", newline="")
