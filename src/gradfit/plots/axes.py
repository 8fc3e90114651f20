"""What all the plots draw alike: axes, labels, legends and points."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from numpy.typing import ArrayLike, NDArray
lazy import matplotlib.pyplot as plt

from gradfit.errors import OptionError
from gradfit.plots.ticks import PlainNumbers
from gradfit.runtime.arrays import Floats
from gradfit.text import printable

# By default a figure has at most this many panels.
MAX_PANELS = 12
# A row of a figure has this many panels.
PANELS_ACROSS = 3

type Panels = Figure | Axes | Sequence[Axes] | NDArray[np.object_] | None
type Inches = tuple[float, float]


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    for axis in ax.xaxis, ax.yaxis:
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(PlainNumbers())
    return ax


def figure_size(count: int, panel: Inches) -> Inches:
    """Return the size of a figure that has so many panels."""
    return panel[0] * min(count, PANELS_ACROSS) + 0.6, panel[1] * -(-count // PANELS_ACROSS) + 0.5


def panels_of(given: Panels, count: int, panel: Inches) -> NDArray[np.object_]:
    if given is None:
        given = plt.figure(figsize=figure_size(count, panel), layout="constrained")
    if isinstance(given, Figure):
        shape = -(-count // PANELS_ACROSS), min(count, PANELS_ACROSS)
        return np.array([given.add_subplot(*shape, k + 1) for k in range(count)])
    if len(panels := np.array(given, object).ravel()) < count:
        raise OptionError(f"There are {count} terms to plot, and axes for {len(panels)}.")
    return panels[:count]


def as_times(days: Floats) -> NDArray[np.datetime64]:
    return (days * 86_400).astype("datetime64[s]")


def mark_dates(axis: Axis, most: int = 9) -> None:
    """Give an axis of times a few ticks, with short labels."""
    axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=most))
    axis.set_major_formatter(ConciseDateFormatter(locator))


def plain(text: str, most: int = 45) -> str:
    """Make a name a label. Matplotlib reads $ as maths, and hides labels that start with _."""
    text = printable(text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def legend(ax: Axes, size: str = "small") -> Axes:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize=size, framealpha=0.85)
    return ax


def scatter(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    size, alpha = (14, 0.7) if np.size(y) < 300 else (6, 0.3)
    ax.scatter(x, y, s=size, color="0.35", alpha=alpha, linewidths=0)
