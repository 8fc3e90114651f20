"""Plots along a path of penalties. They take a `Path`, or a fit with `alpha="cv"`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.errors import OptionError
from gradfit.plots.common import axes, central, fit_labels, plain
from gradfit.solvers.path.record import Path

MOST_LINES, MOST_LABELS = 200, 10


def _paths(source: Any) -> list[Path]:
    found = source if isinstance(source, Path) else getattr(source, "path_", None)
    paths: list[Any] = found if isinstance(found, list) else [found]
    if not all(paths):
        raise OptionError("This plot needs gradfit.path's result, or a fit with alpha='cv'.")
    return paths


def _along_alpha(ax: Axes, path: Path, label: str) -> Axes:
    ax.set(xlabel="alpha", ylabel=label, xscale="log" if path.alphas.all() else "linear")
    ax.xaxis.set_inverted(True)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="x-small", framealpha=0.85)
    return ax


def plot_penalty_path(source: Any, *, ax: Axes | None = None) -> Axes:
    """The coefficients against alpha. Those that enter first have labels."""
    (k, which), paths = central(source), _paths(source)
    ax, path = axes(ax), paths[k]
    used = np.flatnonzero(path.coefs.any(axis=0))
    entries = (path.coefs[:, used] != 0).argmax(axis=0)
    order = used[np.lexsort((-np.abs(path.coefs[-1, used]), entries))][:MOST_LINES]
    for j in order[:MOST_LABELS]:
        ax.plot(
            path.alphas, path.coefs[:, j], label=plain(path.terms[j] if path.terms else f"x{j}")
        )
    ax.plot(path.alphas, path.coefs[:, order[MOST_LABELS:]], color="0.75", linewidth=0.6, zorder=1)
    if path.alpha is not None:
        ax.axvline(path.alpha, color="0.3", linestyle=":", linewidth=1)
    return _along_alpha(ax, path, f"coefficient{which}")


def plot_validation(source: Any, *, ax: Axes | None = None) -> Axes:
    """The mean loss over the folds, one standard error to each side, and the chosen alpha."""
    paths = _paths(source)
    for path, label in zip(paths, fit_labels(source), strict=True):
        if (losses := path.validation_losses) is None or path.validation_errors is None:
            raise OptionError("This plot needs a fit with alpha='cv'.")
        ax, errors = axes(ax), path.validation_errors
        (line,) = ax.plot(path.alphas, losses, label=label if len(paths) > 1 else None)
        ax.fill_between(
            path.alphas,
            losses - errors,
            losses + errors,
            color=line.get_color(),
            alpha=0.2,
            linewidth=0,
        )
        ax.axvline(path.alpha or 0, color=line.get_color(), linestyle=":", linewidth=1)
    return _along_alpha(axes(ax), path, "validation loss")
