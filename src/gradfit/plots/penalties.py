"""Plots along a path of penalties. They take a `Path`, or a fit with `alpha="cv"`."""

import numpy as np
from matplotlib.axes import Axes

from gradfit.errors import OptionError
from gradfit.plots.axes import axes, legend_beside, plain
from gradfit.plots.subjects import Subject, central, fits_of, styles_of
from gradfit.plots.ticks import mark_logarithms
from gradfit.solvers.fit import Fit, PenaltyPath

# A path shows this many coefficients, and names the first few of them.
MAX_CURVES, MAX_LABELS = 200, 10


def _paths(source: Subject | PenaltyPath) -> tuple[list[PenaltyPath], list[Fit]]:
    """Return the paths, and the fits that came from them if there are any."""
    if isinstance(source, PenaltyPath):
        return [source], []
    fits = fits_of(source)
    if not (paths := [fit.path for fit in fits if fit.path]):
        raise OptionError("This plot needs gradfit.path's result, or a fit with alpha='cv'.")
    return paths, fits


def _along_alpha(ax: Axes, path: PenaltyPath, label: str) -> Axes:
    ax.set(
        xlabel="alpha" + ", dotted where it was chosen" * (path.alpha is not None),
        ylabel=label,
        xscale="log" if path.alphas.all() else "linear",
    )
    if path.alphas.all():
        mark_logarithms(ax.xaxis)
    ax.xaxis.set_inverted(True)
    return legend_beside(ax)


def plot_penalty_path(source: Subject | PenaltyPath, *, ax: Axes | None = None) -> Axes:
    """The coefficients against alpha. Those that enter first have labels."""
    paths, fits = _paths(source)
    k, which = central(fits)
    ax, path = axes(ax), paths[k]
    used = np.flatnonzero(path.coefs.any(axis=0))
    entries = (path.coefs[:, used] != 0).argmax(axis=0)
    order = used[np.lexsort((-np.abs(path.coefs[-1, used]), entries))][:MAX_CURVES]
    for j in order[:MAX_LABELS]:
        ax.plot(
            path.alphas, path.coefs[:, j], label=plain(path.terms[j] if path.terms else f"x{j}", 28)
        )
    ax.plot(path.alphas, path.coefs[:, order[MAX_LABELS:]], color="0.75", linewidth=0.6, zorder=1)
    if path.alpha is not None:
        ax.axvline(path.alpha, color="0.3", linestyle=":", linewidth=1)
    return _along_alpha(ax, path, f"coefficient{which}")


def plot_validation(source: Subject | PenaltyPath, *, ax: Axes | None = None) -> Axes:
    """The mean loss over the folds, one standard error to each side, and the chosen alpha."""
    paths, fits = _paths(source)
    for k, colour, label in sorted(styles_of(fits)) if len(fits) > 1 else [(0, "C0", None)]:
        path = paths[k]
        if (losses := path.validation_losses) is None or path.validation_errors is None:
            raise OptionError("This plot needs a fit with alpha='cv'.")
        ax, errors = axes(ax), path.validation_errors
        ax.plot(path.alphas, losses, color=colour, label=label)
        low, high = losses - errors, losses + errors
        ax.fill_between(path.alphas, low, high, color=colour, alpha=0.2, linewidth=0)
        ax.axvline(path.alpha or 0, color=colour, linestyle=":", linewidth=1)
    return _along_alpha(axes(ax), path, "validation loss")
