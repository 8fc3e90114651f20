"""What all the plots draw alike: axes, labels, legends and points."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
lazy import matplotlib.pyplot as plt

from gradfit.text import printable


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: str) -> str:
    """Make a name a label. Matplotlib reads $ as maths, and hides labels that start with _."""
    text = printable(text if len(text) <= 45 else text[:42] + "...").replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def legend(ax: Axes, size: str = "small") -> Axes:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize=size, framealpha=0.85)
    return ax


def scatter(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    size, alpha = (14, 0.7) if np.size(y) < 300 else (6, 0.3)
    ax.scatter(x, y, s=size, color="0.35", alpha=alpha, linewidths=0)
