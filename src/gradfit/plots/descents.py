"""Plots of how a descent went."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from matplotlib import colormaps
from matplotlib.axes import Axes

from gradfit.history import History
from gradfit.plots.axes import axes, legend, plain
from gradfit.plots.subjects import Subject, fits_of, label_of, position
from gradfit.plots.tracks import Track, curves_along, draw_losses, draw_paths, joined
lazy from gradfit.plots.surface import Surface

type Run = Subject | History
type Runs = Run | Sequence[Run] | Mapping[str, Run]


def _named(runs: Runs) -> Mapping[str, Run]:
    if isinstance(runs, Sequence) and not isinstance(runs, History):
        return {f"run {k}": run for k, run in enumerate(runs, 1)}
    return runs if isinstance(runs, Mapping) else {"": runs}


def _tracks(runs: Runs) -> list[Track]:
    """Return each fit of each run, in a colour of its own."""
    histories = {}
    for name, run in _named(runs).items():
        if isinstance(run, History):
            histories[str(name)] = run
            continue
        for fit in (fits := fits_of(run)):
            histories[joined(str(name), label_of(fit) * (len(fits) > 1))] = fit.history
    colours = colormaps["tab10" if len(histories) <= 10 else "tab20"]
    return [
        Track(label, history, {"color": colours(k % colours.N)})
        for k, (label, history) in enumerate(histories.items())
    ]


def plot_loss(
    runs: Runs, *, log: bool = True, optimum: float | None = None, ax: Axes | None = None
) -> Axes:
    """The loss from epoch 0, with any validation loss dashed.

    A run with `trace` also shows the updates of its first epoch, which is then magnified.

    Parameters
    ----------
    runs : a fitted estimator, a Model or a History; or a list of them, or a dict by their labels
    log : bool, default True
        Whether the loss is on a log scale.
    optimum : float, optional
        The least training loss. If given, the curves show how far above it each epoch is.
    """
    tracks = _tracks(runs)
    draw_losses(ax := axes(ax), tracks, log, optimum)
    return legend(ax)


def plot_traces(
    run: Runs, terms: Sequence[str | int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The coefficients from the start to the last epoch: of these terms, or of the first ten."""
    tracks, ax = _tracks(run), axes(ax)
    for (label, history, _), curve in zip(tracks, curves_along(ax, tracks), strict=True):
        names = history.terms
        for term in range(len(names))[:10] if terms is None else terms:
            j = position(term, names)
            ax.plot(curve.epoch, curve.planes[:, j], label=plain(joined(names[j], label)))
    ax.set_ylabel("coefficient")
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

    The circle is the start. The star is the optimum of the first run's objective, whether or not
    any run reached it. The contours are those of that objective, with the other slopes at their
    optimal values and an intercept that keeps the mean prediction. A run with `record_updates`
    shows those single updates, and then its later epochs.

    Parameters
    ----------
    runs : a fitted estimator or Model, or a list or dict of them
    data, y : the rows. A Model needs only `data`, and not even that right after its fit,
        when a sample of its rows takes their place.
    weights : array, or a column's name for a Model, optional
        The weights of those rows. A Model uses its own column of weights by default.
    terms : two names or numbers, with the intercept as number 0. By default the last two.
    """
    tracks, model = _tracks(runs), cast(Subject, next(iter(_named(runs).values())))
    surface = Surface(model, data, y, weights)
    draw_paths(ax := axes(ax), tracks, surface, terms)
    return legend(ax)
