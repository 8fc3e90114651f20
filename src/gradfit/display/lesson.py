"""A comparison of descents as pictures, and as one page."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
lazy import matplotlib.pyplot as plt

from gradfit.display.page import Picture, write_page
from gradfit.display.runs import Outcome, findings, whole_table
from gradfit.errors import GradfitError
from gradfit.plots.axes import axes
from gradfit.plots.surface import Surface
from gradfit.plots.tracks import Track, draw_losses, draw_paths

# Each method has a colour, and each of its runs a shade of it.
COLOURS = {"batch": "Blues", "sgd": "Oranges", "minibatch": "Greens", "auto": "Purples"}
DARKEST, LIGHTEST, ONLY_SHADE = 0.85, 0.45, 0.7
# Runs whose settings differ only in the method have one kind of line.
DASHES = "-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (6, 1.5, 1.2, 1.5)), (0, (3, 3)), (0, (1, 3))
# With more runs than this, the legend names only the methods.
MAX_LABELS, LEGEND_COLUMNS = 24, 3
# At an automatic rate, mini-batch descent all but retraces sgd, whose line is this wide under it.
UNDERLAY_WIDTH = 4.0
INCHES = 11.0, 5.2

_METHODS = {
    "batch": "Batch descent reads every row for each update, so it moves once an epoch, smoothly.",
    "sgd": "Stochastic descent updates on each row. It falls within the first epoch, and at a "
    "constant rate it then jitters around the optimum.",
    "minibatch": "Mini-batch descent updates on a few rows at a time. It falls later than "
    "stochastic descent at the same rate, and jitters less.",
    "auto": "The solver auto runs batch descent at a given rate, and otherwise the fastest method.",
}


def _tracks(outcome: Outcome) -> dict[str, list[Track]]:
    """Return the runs of each method."""
    runs, tracks = outcome.runs[1:], dict[str, list[Track]]()
    sizes = [*dict.fromkeys(run.batch_size for run in runs if run.batch_size), None]
    # The first batch size goes with the methods that have none.
    settings = [
        (
            run.learning_rate,
            run.momentum,
            run.schedule,
            run.max_iter,
            run.batch_size in (sizes[0], None) or run.batch_size,
        )
        for run in runs
    ]
    kinds = dict(zip(dict.fromkeys(settings), cycle(DASHES)))
    for run, setting, (label, history) in zip(
        runs, settings, outcome.histories.items(), strict=True
    ):
        count = sum(other.solver == run.solver for other in runs)
        earlier = tracks.setdefault(run.solver, [])
        shade = np.linspace(DARKEST, LIGHTEST, count)[len(earlier)] if count > 1 else ONLY_SHADE
        colour = colormaps[COLOURS[run.solver]](shade)
        style = {"color": colour, "linestyle": kinds[setting], "zorder": 2 + shade}
        if (run.solver, run.learning_rate) == ("sgd", "auto"):
            style |= {"linewidth": UNDERLAY_WIDTH, "zorder": 2}
        earlier.append(Track(label + ": diverged" * run.has_diverged, history, style))
    return tracks


def _entries(ax: Axes, methods: Iterable[str]) -> dict[str, Any]:
    """Return the arguments of a legend."""
    lines, labels = ax.get_legend_handles_labels()
    if len(labels) > MAX_LABELS:
        labels = list(methods)
        lines = [Line2D([], [], color=colormaps[COLOURS[name]](ONLY_SHADE)) for name in labels]
    return {"handles": lines, "labels": labels, "frameon": False, "handlelength": 3.5}


def _legend(ax: Axes, methods: Iterable[str]) -> Axes:
    """Put the legend beside the axes, since a dozen runs leave no corner free."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize="small", **_entries(ax, methods))
    return ax


def _wide_axes(ax: Axes | None) -> Axes:
    return axes(ax or plt.subplots(figsize=INCHES, layout="constrained")[1])


def plot_losses(outcome: Outcome, ax: Axes | None) -> Axes:
    ax, methods = _wide_axes(ax), _tracks(outcome)
    draw_losses(ax, list(chain(*methods.values())), True, outcome.optimum)
    return _legend(ax, methods)


def plot_paths(outcome: Outcome, terms: Sequence[str | int] | None, ax: Axes | None) -> Axes:
    surface, methods = Surface(outcome.exact, None, None, None), _tracks(outcome)
    draw_paths(
        ax := _wide_axes(ax),
        list(chain(*methods.values())),
        surface,
        terms or surface.strongest_pair(),
    )
    return _legend(ax, methods)


def write_lesson(outcome: Outcome, path: str | os.PathLike[str]) -> None:
    write_page(
        path,
        outcome.exact.inputs,
        lead=[findings(outcome)],
        pictures=_pictures(outcome),
        details=[whole_table(outcome)],
        footer="An epoch reads every training row once. Every point on a curve is the loss of all "
        "the training rows at that moment.",
    )


def _pictures(outcome: Outcome) -> Iterator[Picture]:
    methods, surface = _tracks(outcome), None
    if outcome.exact.recipe.intercept + len(outcome.exact.terms) > 1:
        with suppress(GradfitError):  # Fixed effects have no contours.
            surface = Surface(outcome.exact, None, None, None)
    if len(methods) > 1 or surface is None:
        caption = (
            "How far each run is above the least training loss: 1 is twice that loss, and 0.001 is "
            "within a thousandth of it. Each method has a colour."
        )
        yield Picture.of(caption, partial(plot_losses, outcome), INCHES)
    if surface is None:
        return
    for name, tracks in methods.items():
        caption = (
            f"{_METHODS[name]} On the right, the coefficients of the two strongest terms go from "
            "the circle towards the star, which is the optimum, over the contours of the loss."
        )
        draw = partial(_draw_method, name, tracks, outcome.optimum, surface)
        height = 4 + 0.2 * -(-min(len(tracks), MAX_LABELS) // LEGEND_COLUMNS)
        yield Picture.of(caption, draw, (11, height), panels=True)


def _draw_method(
    name: str, tracks: list[Track], optimum: float, surface: Surface, ax: Figure
) -> None:
    left, right = map(axes, ax.subplots(1, 2, width_ratios=[4, 3]))
    draw_losses(left, tracks, True, optimum)
    draw_paths(right, tracks, surface, surface.strongest_pair())
    ax.legend(
        loc="outside lower center", ncols=LEGEND_COLUMNS, fontsize="small", **_entries(left, [name])
    )
