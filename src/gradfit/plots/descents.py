"""Plots of how a descent went."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gradfit.errors import OptionError
from gradfit.history import History
from gradfit.plots.axes import axes, legend, plain
from gradfit.plots.subjects import Subject, fits_of, label_of, position
from gradfit.runtime.arrays import Floats
lazy from gradfit.plots.surface import Surface

# The contours are drawn from this many values of each coefficient.
GRID = 60

type Run = Subject | History
type Runs = Run | Sequence[Run] | Mapping[str, Run]


def _named(runs: Runs) -> Mapping[str, Run]:
    if isinstance(runs, Sequence) and not isinstance(runs, History):
        return {f"run {k}": run for k, run in enumerate(runs, 1)}
    return runs if isinstance(runs, Mapping) else {"": runs}


def _histories(runs: Runs) -> dict[str, History]:
    """Return the history of each fit of each run, by its label."""
    histories = {}
    for name, run in _named(runs).items():
        if isinstance(run, History):
            histories[str(name)] = run
            continue
        for fit in (fits := fits_of(run)):
            histories[_joined(str(name), label_of(fit) * (len(fits) > 1))] = fit.history
    return histories


def _joined(*labels: str) -> str:
    return ", ".join(filter(None, labels))


def plot_loss(
    runs: Runs, *, log: bool = True, optimum: float | None = None, ax: Axes | None = None
) -> Axes:
    """The loss after each epoch, with any validation loss dashed.

    Parameters
    ----------
    runs : a fitted estimator, a Model or a History; or a list of them, or a dict by their labels
    log : bool, default True
        Whether the loss is on a log scale.
    optimum : float, optional
        The least training loss. If given, the curves show how far above it each epoch is.
    """
    ax, histories, lowest = axes(ax), _histories(runs), np.inf
    colours = colormaps["tab10" if len(histories) <= 10 else "tab20"]
    for k, (label, history) in enumerate(histories.items()):
        losses, colour = history.loss, colours(k % colours.N)
        draw = partial(ax.plot, color=colour, marker="." if len(history) < 30 else None)
        if optimum is not None:
            losses = np.maximum((losses - optimum) / (abs(optimum) or 1.0), 1e-12)
        validated = optimum is None and not np.isnan(history.validation_loss).all()
        draw(history.epoch, losses, label=plain(label or "train" * validated))
        if validated:
            label = plain(_joined(label, "validation"))
            draw(history.epoch, history.validation_loss, "--", label=label)
        lowest = min(lowest, losses.min())
    ax.set(xlabel="epoch", ylabel="loss" if optimum is None else "loss above the optimum, relative")
    ax.set_yscale("log" if log and lowest > 0 else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return legend(ax)


def plot_traces(
    run: Runs, terms: Sequence[str | int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The coefficients from the start to the last epoch: of these terms, or of the first ten."""
    ax = axes(ax)
    for label, history in _histories(run).items():
        coefs, names = np.vstack([history.start, history.planes]), history.terms
        for term in range(len(names))[:10] if terms is None else terms:
            j = position(term, names)
            ax.plot(coefs[:, j], label=plain(_joined(names[j], label)))
    ax.set(xlabel="epoch", ylabel="coefficient")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend(ax)


def plot_path(
    runs: Runs,
    data: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    terms: Sequence[str | int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The path of two coefficients over the contours of the loss.

    The star is the optimum of the first run's objective, whether or not any run reached it. The
    contours are those of that objective, with the other slopes at their optimal values and an
    intercept that keeps the mean prediction. A run with `record_updates` shows those single
    updates, and then its later epochs.

    Parameters
    ----------
    runs : a fitted estimator or Model, or a list or dict of them
    data, y : the rows. A Model needs only `data`, and not even that right after its fit,
        when a sample of its rows takes their place.
    weights : array, or a column's name for a Model, optional
        The weights of those rows. A Model uses its own column of weights by default.
    terms : two names or numbers, with the intercept as number 0. By default the last two.
    """
    model = next(iter(_named(runs).values()))
    histories = _histories(runs)
    names = next(iter(histories.values())).terms
    pair = [position(term, names) for term in (range(len(names))[-2:] if terms is None else terms)]
    if len(set(pair)) != 2:
        raise OptionError("A path needs two different terms.")
    ax, paths = axes(ax), {label: _path(history)[:, pair] for label, history in histories.items()}

    surface = Surface(cast(Subject, model), data, y, weights)
    optimum = surface.optimum[pair]
    visited = np.vstack([*paths.values(), optimum])
    low, high = visited.min(axis=0), visited.max(axis=0)
    margin = 0.25 * (high - low) + 1e-3 * np.abs(optimum) + (high == low)
    across, up = np.linspace(low - margin, high + margin, GRID).T
    losses = surface.on_grid(pair, across, up)
    levels = np.unique(np.quantile(losses, np.linspace(0.05, 0.98, 12) ** 2))
    ax.contour(across, up, losses, levels, colors="0.75", linewidths=0.8)
    for label, path in paths.items():
        ax.plot(*path.T, ".-", markersize=3, linewidth=1, label=plain(label))
    ax.plot(*optimum, "k*", markersize=9)
    ax.set(xlabel=plain(names[pair[0]]), ylabel=plain(names[pair[1]]))
    return legend(ax)


def _path(history: History) -> Floats:
    epochs = history.planes
    # The updates may run past the end of some epochs, which are then on the path already.
    passed = [
        k
        for k, coef in enumerate(epochs)
        if len(history.updates) and np.isclose(history.updates, coef, 1e-12, 0).all(axis=1).any()
    ]
    return np.vstack([history.start, history.updates, epochs[max(passed, default=-1) + 1 :]])
