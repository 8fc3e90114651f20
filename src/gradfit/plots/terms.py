"""What each term of a model with curves adds to the fit. None of it needs the training rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType
from numpy.typing import NDArray

from gradfit.design.terms.smooth import Knots, SmoothTerm
from gradfit.design.terms.sources import as_column
from gradfit.design.terms.term import Category
from gradfit.errors import OptionError
from gradfit.inference.distributions import t_critical
from gradfit.inference.restrictions import as_list
from gradfit.options import checked_level
from gradfit.plots.axes import MAX_PANELS, Panels, axes, legend, panels_of, plain
from gradfit.plots.rulers import Ruler
from gradfit.plots.subjects import Model, central, result_of, styles_of
from gradfit.plots.ticks import mark_numbers
from gradfit.results.curves import Contribution, contributions, terms_meant
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats, Indices
from gradfit.text import listed, shown

PANEL_INCHES = 4.2, 3.1
# A panel shows at most this many levels as dots.
MAX_DOTS = 12
# A panel shows at most this many levels as curves.
MAX_CURVES = 6
# Up to this many quantiles each have a band. Of more, only the one nearest the median has.
MAX_BANDS = 5
# Curves by level have bands if there are at most this many, since more would hide one another.
MAX_LEVEL_BANDS = 3
# A map has this many cells along each side.
MAP_CELLS = 120
# A map is grey where the rows are thinner than this share of an even spread.
THIN = 0.05
# The colours of a map span the values of this share of the rows.
COLOURED = 0.99


def plot_terms(
    model: Model | Result, terms: Any = None, *, level: float = 0.95, ax: Panels = None
) -> NDArray[np.object_]:
    """What each term adds to the fit: a curve with its band, levels as dots, or a pair as a map.

    By default it shows the twelve most important curves and categories. `terms` names others, and
    a column's name stands for every term that uses it. `ax` is a figure, or axes for each term. It
    returns an array of axes.
    """
    result = result_of(model)
    parts = drawn_terms(result)[:MAX_PANELS] if terms is None else _named(result, terms)
    critical = t_critical(checked_level(level), result.inference.df if result.inference else 1)
    panels, has_legend = panels_of(ax, len(parts), PANEL_INCHES), len(result.fits) == 1
    for part, panel in zip(parts, map(axes, panels), strict=True):
        shows_all = _Drawing(result, panel, critical).draw(part)
        if shows_all and not has_legend:
            has_legend = bool(legend(panel, "x-small"))
    return panels


def drawn_terms(result: Result) -> list[Contribution]:
    """Return the terms that a picture says more of than a coefficient does."""
    return [part for part in _all_terms(result) if part.smooths or part.term.width > 1]


def _all_terms(result: Result) -> list[Contribution]:
    if not (parts := contributions(result)):
        raise OptionError(
            "This plot needs a model with s(...) terms, such as curves=True gives. For straight "
            "lines, use plot_coefficients or plot_fit."
        )
    return parts


def _named(result: Result, given: Any) -> list[Contribution]:
    parts = {part.name: part for part in _all_terms(result)}
    terms, found = {name: part.term for name, part in parts.items()}, []
    if not (wanted := as_list(given)):
        raise OptionError("The list of terms is empty.")
    for name in wanted:
        if not (meant := terms_meant(name, terms)):
            raise OptionError(f"The model has no term {shown(name)}. It has {listed(terms, 30)}.")
        found += meant
    return [parts[name] for name in dict.fromkeys(found)]


class _Grid(NamedTuple):
    """A term's values and their errors for each fit, and the share of the rows at each point."""

    values: Floats
    errors: Floats
    shares: Floats

    def swapped(self) -> _Grid:
        return _Grid(*(array.swapaxes(-1, -2) for array in self))

    def flat(self) -> _Grid:
        return _Grid(*(array.reshape(*array.shape[:-2], -1) for array in self))


@dataclass(frozen=True)
class _Drawing:
    result: Result
    ax: Axes
    critical: float  # A band reaches this many standard errors to each side.

    def draw(self, part: Contribution) -> bool:
        """Draw one term, and return whether it shows every fit and not only the central one."""
        k, which = central(self.result.fits)
        term, shows_all = part.term, True
        if not isinstance(term, SmoothTerm):
            self._plain(part)
        else:
            shows_all = self._smooth(term, self._grid(part, term), k)
        importance = np.mean(part.importance) if shows_all else part.importance[k]
        about = f"importance {float(f'{importance:.3g}'):,.12g}"
        if len(self.result.fits) > 1:
            about = f"mean {about}" if shows_all else about + which
        self.ax.set_title(f"{plain(part.name)}\n{about}", fontsize="small")
        self.ax.tick_params(labelsize="small")
        return shows_all

    @property
    def _effect(self) -> str:
        return f"effect on {plain(self.result.fitted_target, 24)}"

    def _grid(self, part: Contribution, term: SmoothTerm) -> _Grid:
        shape, fits = [margin.width for margin in term.margins], self.result.fits
        values = [
            fit.coef[part.columns] - one.mean for fit, one in zip(fits, part.smooths, strict=True)
        ]
        errors = [
            np.full(term.width, np.nan) if one.std_errors is None else one.std_errors
            for one in part.smooths
        ]
        shares = part.shares.reshape(shape)
        return _Grid(np.reshape(values, (-1, *shape)), np.reshape(errors, (-1, *shape)), shares)

    def _smooth(self, term: SmoothTerm, grid: _Grid, k: int) -> bool:
        shares, rows = grid.shares, self.result.data.rows
        totals = [shares] if shares.ndim == 1 else [shares.sum(axis=1), shares.sum(axis=0)]
        match [
            Ruler.of(margin, total, rows) if isinstance(margin, Knots) else margin
            for margin, total in zip(term.margins, totals, strict=True)
        ]:
            case [Ruler() as along]:
                self._curves(along, grid, k)
                return True
            case [Category() as category]:
                self._levels(list(category.levels), grid)
                return True
            case [Category() as one, Category() as other]:
                self._levels([f"{a}, {b}" for a in one.levels for b in other.levels], grid.flat())
                return True
            case [Ruler() as along, Category() as by]:
                self._by_level(along, by, grid.swapped(), k)
            case [Category() as by, Ruler() as along]:
                self._by_level(along, by, grid, k)
            case [Ruler() as up, Ruler() as across] if up.is_latitude or across.is_longitude:
                self._map(across, up, grid, k)
            case [Ruler() as across, Ruler() as up]:
                self._map(across, up, grid.swapped(), k)
        return False

    def _curves(self, along: Ruler, grid: _Grid, middle: int) -> None:
        for k, colour, name in styles_of(self.result.fits):
            has_band = k == middle or len(grid.values) <= MAX_BANDS
            errors = grid.errors[k] if has_band else None
            self._curve(along, along.corners, grid.values[k], errors, colour, name)
        self._finish_curves(along)

    def _by_level(self, along: Ruler, by: Category, grid: _Grid, k: int) -> None:
        """Draw the levels that add most to the term's variance, each only where it has rows."""
        variances = (grid.values[k] ** 2 * grid.shares).sum(axis=1)
        chosen = np.sort(np.argsort(-variances, kind="stable")[:MAX_CURVES]).tolist()
        for place, j in enumerate(chosen):
            errors = grid.errors[k, j] if len(chosen) <= MAX_LEVEL_BANDS else None
            points, name = along.corners_around(grid.shares[j]), plain(by.levels[j], 14)
            self._curve(along, points, grid.values[k, j], errors, f"C{place}", name)
        self._finish_curves(along)
        self._legend_of_levels(by, len(chosen))

    def _legend_of_levels(self, by: Category, count: int) -> None:
        """Make room above the curves for one or two rows of names."""
        low, high = self.ax.get_ylim()
        self.ax.set_ylim(low, high + (high - low) * (0.37 if count > 3 else 0.25))
        title = plain(as_column(by.source).text, 24)
        self.ax.legend(
            title=f"{title}, {count} of {by.width:,}" if count < by.width else title,
            loc="upper center",
            fontsize="x-small",
            title_fontsize="x-small",
            ncols=3,
            frameon=False,
            handlelength=1,
            columnspacing=0.8,
            borderaxespad=0,
        )

    def _curve(
        self,
        along: Ruler,
        points: Floats,
        values: Floats,
        errors: Floats | None,
        colour: ColorType,
        name: str | None,
    ) -> None:
        """Join the term's `values` at the knots through some points. A lone point is a dot."""
        x, weights = along.placed(points), along.weights(points)
        y, marker = weights @ values, "." if len(points) == 1 else ""
        self.ax.plot(x, y, color=colour, linewidth=1.4, marker=marker, label=name)
        if errors is not None and ((margin := self.critical * weights @ errors) > 0).any():
            self.ax.fill_between(x, y - margin, y + margin, color=colour, alpha=0.18, linewidth=0)

    def _finish_curves(self, along: Ruler) -> None:
        ax, rug = self.ax, along.placed(along.knots)
        ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
        ax.vlines(rug, 0, 0.03, "0.3", linewidth=0.6, transform=ax.get_xaxis_transform())
        ax.margins(y=0.08)
        along.label(ax.xaxis)
        ax.set_ylabel(self._effect, fontsize="small")

    def _levels(self, names: list[str], grid: _Grid) -> None:
        """Draw the levels that add most to the term's variance."""
        variances = (grid.values**2).sum(axis=0) * grid.shares
        count = min(np.count_nonzero(grid.shares), MAX_DOTS)
        chosen = np.argsort(-variances, kind="stable")[:count]
        self._dots(names, grid.values, grid.errors, chosen, self._effect)

    def _plain(self, part: Contribution) -> None:
        coefficients, term = self.result.coefficients, part.term
        values, errors = (
            array[:, self.result.recipe.intercept :][:, part.columns]
            for array in (coefficients.estimates, coefficients.errors)
        )
        known = np.flatnonzero(~np.isnan(values).any(axis=0))
        largest = known[np.argsort(-abs(values[:, known]).sum(axis=0), kind="stable")[:MAX_DOTS]]
        names, title = term.names, "coefficient"
        if isinstance(term, Category):
            names, title = list(term.levels[term.omitted :]), self._effect
            if term.reduced:
                title += f",\nagainst {plain(term.base, 24)}"
        self._dots(names, values, errors, largest, title)

    def _dots(
        self, names: list[str], values: Floats, errors: Floats, chosen: Indices, title: str
    ) -> None:
        ax, styles = self.ax, styles_of(self.result.fits)
        chosen = chosen[np.argsort(values[:, chosen].sum(axis=0))]
        offsets = np.linspace(-0.22, 0.22, len(styles)) if len(styles) > 1 else [0.0]
        for (k, colour, name), offset in zip(styles, offsets, strict=True):
            x, heights = values[k, chosen], np.arange(len(chosen)) + offset
            margin = self.critical * errors[k, chosen]
            ax.plot(x, heights, "o", color=colour, markersize=3, label=name)
            ax.hlines(heights, x - margin, x + margin, [colour], linewidth=0.8)
        ax.axvline(0, color="0.6", linewidth=0.6, zorder=0)
        ax.set_yticks(range(len(chosen)), [plain(names[j], 22) for j in chosen])
        ax.set_ylim(-0.7, len(chosen) - 0.3)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.set_xlabel(title, fontsize="small")
        if len(chosen) < len(names):
            ax.set_ylabel(f"{len(chosen)} of {len(names):,} levels", fontsize="small")

    def _map(self, across: Ruler, up: Ruler, grid: _Grid, k: int) -> None:
        """The grid has a row for each knot of `up`."""
        ax, (xs, ys) = self.ax, (np.linspace(one.low, one.high, MAP_CELLS) for one in (across, up))
        left, right = up.weights(ys), across.weights(xs).T
        values = left @ grid.values[k] @ right
        at_knots = np.maximum(grid.shares / np.outer(up.widths, across.widths), THIN / 4)
        densities = np.exp(left @ np.log(at_knots) @ right)
        title = self._effect
        if is_earth := up.is_latitude and across.is_longitude:
            ax.set_aspect(1 / max(math.cos(math.radians(ys.mean())), 0.1))
            # The value of a place is split among the pair and any curve of one coordinate.
            north, east = self._lone_curve(up, ys, k), self._lone_curve(across, xs, k)
            values += north[:, None] + east
            if north.any() or east.any():
                title += ",\nwith each coordinate's curve"
        self._paint((across.placed(xs), up.placed(ys)), values, densities, title)
        across.label(ax.xaxis, 3 if is_earth else 4)
        up.label(ax.yaxis)

    def _paint(
        self,
        cells: tuple[NDArray[Any], NDArray[Any]],
        values: Floats,
        densities: Floats,
        title: str,
    ) -> None:
        """Colour the cells by their values, and grey out those in which the rows are thin."""
        ax = self.ax
        reach = np.quantile(abs(values), COLOURED, weights=densities, method="inverted_cdf") or 1.0
        paint = partial(ax.pcolormesh, *cells, rasterized=True)
        mesh = paint(values, cmap="RdBu_r", vmin=-reach, vmax=reach)
        veil = np.ma.masked_array(np.zeros_like(values), densities >= THIN)
        paint(veil, cmap=ListedColormap(["0.85"]), alpha=0.9)
        bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend="both")
        mark_numbers(bar.ax.yaxis)
        bar.set_label(title, fontsize="small")
        bar.ax.tick_params(labelsize="x-small")

    def _lone_curve(self, along: Ruler, points: Floats, k: int) -> Floats:
        """Return what any curves of this margin alone add to one fit at some points."""
        total = np.zeros(len(points))
        for part in contributions(self.result):
            match part.term:
                case SmoothTerm(margins=[Knots() as own]) if own.source == along.margin.source:
                    values = self._grid(part, part.term).values[k]
                    total += replace(along, margin=own).weights(points) @ values
        return total
