"""Draw descents: the loss against the epochs, and a path over the contours of the loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gradfit.errors import OptionError
from gradfit.history import Checkpoints, History
from gradfit.plots.axes import plain
from gradfit.plots.subjects import position
from gradfit.plots.ticks import mark_logarithms
from gradfit.runtime.arrays import Flags, Floats
lazy from gradfit.plots.surface import Surface

# The contours are drawn from this many values of each coefficient.
GRID = 60
# A run that blows up leaves the picture at so many times its first loss: the curves, and the paths.
CURVE_CEILING, PATH_CEILING = 1e4, 4.0
# A relative distance from the optimum under this is rounding error.
LEAST_EXCESS = 1e-12
# A curve of fewer epochs than this has a dot for each.
DOTTED_EPOCHS = 30
# Beside a magnified first epoch, a later one is at most this wide, and so are all of them together.
EPOCH_WIDTH, LATER_WIDTH = 0.15, 1.0
# A tick within the first epoch needs this share of the axis for its label.
TICK_ROOM = 0.08


class Track(NamedTuple):
    """One run, with the properties of its line."""

    label: str
    history: History
    style: Mapping[str, Any]


def joined(*labels: str) -> str:
    return ", ".join(filter(None, labels))


def curves_along(ax: Axes, tracks: Sequence[Track]) -> list[Checkpoints]:
    """Mark the epochs on the x axis, and return each run's points.

    Single updates are a tiny share of an epoch, so a first epoch that has them is magnified.
    """
    curves = [track.history.curve for track in tracks]
    whole = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    if (first := min(curve.epoch[1] for curve in curves)) >= 0.5:
        ax.set_xlabel("epoch")
        ax.xaxis.set_major_locator(whole)
        return [_only(curve, curve.epoch % 1 == 0) for curve in curves]
    last = max(curve.epoch[-1] for curve in curves)
    # The first epoch is one unit wide, and each later one has this width.
    width, span = min(EPOCH_WIDTH, LATER_WIDTH / max(last - 1, 1)), math.log1p(1 / first)

    def placed(epoch: Floats) -> Floats:
        within = np.clip(epoch, 0, 1)
        return np.log1p(within / first) / span + width * (epoch - within)

    def epoch_at(place: Floats) -> Floats:
        within = np.clip(place, 0, 1)
        return first * np.expm1(within * span) + (place - within) / width

    ax.set_xscale("function", functions=(placed, epoch_at))
    ticks = [1.0]
    for share in 0.1, 0.01, 0.001, 0.0001:
        here, above = placed(np.array([share, ticks[0]]))
        if min(here, above - here) > TICK_ROOM * (1 + width * (last - 1)):
            ticks.insert(0, share)
    ticks = [0, *ticks, *(x for x in whole.tick_values(0, last) if 1 < x <= last)]
    ax.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    ax.set_xlim(0, epoch_at(1.02 * placed(np.array(last))).item())
    ax.axvspan(0, 1, color="0.96", zorder=0)
    ax.set_xlabel("epoch (the first is shaded, and on a logarithmic scale)")
    return curves


def _only(curve: Checkpoints, kept: Flags | slice) -> Checkpoints:
    return Checkpoints._make(values[kept] for values in curve)


def _is_under(curve: Checkpoints, factor: float) -> Flags:
    """Tell which losses are within so many times the first, or are finite if that is unknown."""
    first, later = curve.loss[0], curve.loss[1:]
    return np.append(True, later <= factor * first if first > 0 else np.isfinite(later))


def _until_blown_up(curve: Checkpoints) -> tuple[Checkpoints, bool]:
    """Cut a curve after the point at which it leaves the picture for good, and tell if it does."""
    end = np.flatnonzero(_is_under(curve, CURVE_CEILING))[-1] + 1
    return _only(curve, slice(end + 1)), end < len(curve.loss) and curve.loss[0] > 0


def draw_losses(ax: Axes, tracks: Sequence[Track], log: bool, optimum: float | None) -> None:
    def heights(losses: Floats) -> Floats:
        if optimum is None:
            return losses
        return np.maximum((losses - optimum) / (abs(optimum) or 1.0), LEAST_EXCESS)

    curves = [_until_blown_up(curve) for curve in curves_along(ax, tracks)]
    blown = [curve.loss[0] for curve, has_blown_up in curves if has_blown_up]
    ceiling = CURVE_CEILING * max(blown, default=math.inf)
    lowest = math.inf
    for (label, history, style), (curve, has_blown_up) in zip(tracks, curves, strict=True):
        if has_blown_up:  # Its last loss may have overflowed, and is far out of sight anyway.
            curve.loss[-1] = np.fmin(curve.loss[-1], 1e12 * ceiling)
        curve = _only(curve, ~np.isnan(curve.loss))
        dots = {"marker": ".", "markevery": (curve.epoch % 1 == 0).tolist()}
        line = {**(dots if len(history) < DOTTED_EPOCHS else {}), **style}
        validated = optimum is None and not np.isnan(history.validation_loss).all()
        ax.plot(
            curve.epoch, heights(curve.loss), label=plain(label or "train" * validated, 80), **line
        )
        if validated:
            line |= {"linestyle": "--", "markevery": None}
            ax.plot(
                history.epoch,
                history.validation_loss,
                label=plain(joined(label, "validation")),
                **line,
            )
        lowest = min(lowest, heights(curve.loss).min())
    ax.set_ylabel("loss" if optimum is None else "loss above the optimum, relative")
    if is_log := log and lowest > 0:
        ax.set_yscale("log")
        mark_logarithms(ax.yaxis)
    if blown:
        ax.set_ylim(lowest / 3 if is_log else min(lowest, 0), heights(np.array(ceiling)).item())


def draw_paths(
    ax: Axes, tracks: Sequence[Track], surface: Surface, terms: Sequence[str | int] | None
) -> None:
    names = tracks[0].history.terms
    pair = [position(term, names) for term in (range(len(names))[-2:] if terms is None else terms)]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise OptionError("A path needs two different terms.")
    paths, optimum = [_path(track.history) for track in tracks], surface.optimum[pair]
    visited = np.vstack([*(coefs[in_view][:, pair] for coefs, in_view in paths), optimum])
    low, high = visited.min(axis=0), visited.max(axis=0)
    margin = 0.25 * (high - low) + 1e-3 * np.abs(optimum) + (high == low)
    across, up = np.linspace(low - margin, high + margin, GRID).T
    losses = surface.on_grid(pair, across, up)
    levels = np.unique(np.quantile(losses, np.linspace(0.05, 0.98, 12) ** 2))
    ax.contour(across, up, losses, levels, colors="0.8", linewidths=0.8, linestyles="solid")
    for (label, _, style), (coefs, in_view) in zip(tracks, paths, strict=True):
        path = coefs[: np.flatnonzero(in_view)[-1] + 2, pair]
        line = {**style, "marker": ".", "markersize": 3, "linewidth": 1}
        ax.plot(*path.T, label=plain(label, 80), scalex=False, scaley=False, **line)
    starts = np.array([coefs[0, pair] for coefs, _ in paths])
    ax.scatter(starts[:, 0], starts[:, 1], s=25, facecolor="white", edgecolor="black", zorder=3)
    ax.plot(*optimum, "k*", markersize=10, markeredgecolor="white", markeredgewidth=0.5, zorder=4)
    ax.set(xlabel=plain(names[pair[0]]), ylabel=plain(names[pair[1]]))
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])


def _path(history: History) -> tuple[Floats, Flags]:
    """Return the coefficients from the start to the end, and which belong in the picture."""
    if not len(history.updates):
        return (curve := history.curve).planes, _is_under(curve, PATH_CEILING)
    epochs = history.planes
    # The updates may run past the end of some epochs, which are then on the path already.
    passed = [
        k
        for k, coef in enumerate(epochs)
        if np.isclose(history.updates, coef, 1e-12, 0).all(axis=1).any()
    ]
    coefs = np.vstack([history.start, history.updates, epochs[max(passed, default=-1) + 1 :]])
    return coefs, np.isfinite(coefs).all(axis=1)
