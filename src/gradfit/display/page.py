"""One self-contained HTML page: findings, then pictures, then tables."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from gradfit.display.sections import Section, render
from gradfit.errors import ignoring
from gradfit.plots.axes import Inches
from gradfit.runtime.files import refuse_overwriting, replacing
from gradfit.version import __version__

HALF_PAGE, WHOLE_PAGE = (5.6, 4.0), (11.0, 3.8)
# A page shows an inch of a figure as this many CSS pixels, so that all text has one size.
PIXELS = 88

type Draw = Callable[..., object]  # It draws on its keyword `ax`.


def image_of(draw: Draw, kind: str, size: Inches, panels: bool = False) -> bytes:
    """Return the bytes of an image file. With `panels`, `draw` is given a whole figure."""
    figure, image = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure if panels else figure.subplots())
    with ignoring(UserWarning, "Glyph .* missing"):  # The tables have the name in full.
        figure.savefig(image, format=kind, dpi=130)
    return image.getvalue()


class Picture(NamedTuple):
    caption: str
    image: str  # This is a PNG in base64.
    width: int  # The page shows it at most so many CSS pixels wide.
    wide: bool  # It takes a whole row of the page.

    @classmethod
    def of(
        cls,
        caption: str,
        draw: Draw,
        size: Inches = HALF_PAGE,
        panels: bool = False,
    ) -> Picture:
        image = base64.b64encode(image_of(draw, "png", size, panels)).decode()
        return cls(caption, image, round(PIXELS * size[0]), size[0] > HALF_PAGE[0])


def write_page(
    path: str | os.PathLike[str],
    inputs: Sequence[Path],
    *,
    lead: list[Section],
    pictures: Iterable[Picture],
    details: list[Section],
    footer: str,
) -> None:
    """The first section's title is that of the page. It may not replace one of the `inputs`."""
    refuse_overwriting(path, inputs)
    page = render(
        "report.html",
        title=lead[0].title,
        lead=lead,
        pictures=list(pictures),
        details=details,
        footer=footer,
        version=__version__,
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", newline="")
