"""What all the plots draw alike: axes, labels, legends and points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from numpy.typing import NDArray
lazy import matplotlib.pyplot as plt

from gradfit.errors import OptionError
from gradfit.plots.ticks import mark_numbers
from gradfit.runtime.arrays import Flags, Floats
from gradfit.text import counted, printable

# By default a figure has at most this many panels.
MAX_PANELS = 12
# A row of a figure has at most this many panels.
PANELS_ACROSS = 3
# A point is left out if it lies beyond the middle 90% by this many times their range, as a fill
# value does. It would squeeze all the others into a line.
FAR = 100.0

type Panels = Figure | Axes | Sequence[Axes] | NDArray[np.object_] | None
type Inches = tuple[float, float]


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    for axis in ax.xaxis, ax.yaxis:
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            mark_numbers(axis)
    return ax


def figure_size(count: int, panel: Inches) -> Inches:
    """Return the size of a figure that has so many panels."""
    down, across = _grid(count)
    return panel[0] * across + 0.6, panel[1] * down + 0.5


def _grid(count: int) -> tuple[int, int]:
    """Return the rows and the columns of panels, which leave as few places empty as they can."""
    down = max(-(-count // PANELS_ACROSS), 1)
    return down, -(-count // down)


def panels_of(given: Panels, count: int, panel: Inches) -> NDArray[np.object_]:
    if given is None:
        given = plt.figure(figsize=figure_size(count, panel), layout="constrained")
    if isinstance(given, Figure):
        return np.array([given.add_subplot(*_grid(count), k + 1) for k in range(count)])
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


def legend_beside(ax: Axes, title: str | None = None) -> Axes:
    """Add a legend where it hides nothing, if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="upper left", bbox_to_anchor=(1.01, 1), title=title, fontsize="small", frameon=False
        )
    return ax


def legend_above(ax: Axes) -> Axes:
    """Add a legend of a few short labels in one row."""
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        fontsize="small",
        frameon=False,
        borderaxespad=0.2,
        columnspacing=1,
    )
    return ax


def is_near(values: NDArray[Any], reach: float = FAR) -> Flags:
    """Flag the values that are within so many times the range of the middle 90% of them."""
    if values.dtype.kind != "f" or not (known := values[np.isfinite(values)]).size:
        return np.ones(len(values), bool)
    low = np.quantile(known, 0.05, method="higher")
    high = np.quantile(known, 0.95, method="lower")
    margin = reach * (high - low) if high > low else np.inf
    return (low - margin <= values) & (values <= high + margin)


def scatter(ax: Axes, x: NDArray[Any], y: Floats, colours: NDArray[np.str_] | None = None) -> None:
    size, alpha = (14, 0.7) if len(y) < 300 else (6, 0.3 if colours is None else 0.6)
    near = is_near(x) & is_near(y)
    colour: Any = "0.35" if colours is None else colours[near]
    ax.scatter(x[near], y[near], s=size, color=colour, alpha=alpha, linewidths=0)
    if far := int(np.count_nonzero(~near)):
        ax.set_title(
            f"{counted(far, 'row')} far out of view", loc="right", fontsize="x-small", color="0.4"
        )


def mark_equality(ax: Axes) -> None:
    """Give both axes one range, and draw the line on which they are equal."""
    ends = *ax.get_xlim(), *ax.get_ylim()
    low, high = min(ends), max(ends)
    ax.plot([low, high], [low, high], color="C0" if not ax.lines else "0.3", linewidth=1)
    ax.set(xlim=(low, high), ylim=(low, high))
