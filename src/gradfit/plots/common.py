"""What the plots share: axes, safe labels, and one view of an estimator or a `Model`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
lazy import matplotlib.pyplot as plt

from gradfit.api.model import Model
from gradfit.design.matrix import Design, rows_at
from gradfit.errors import DataError, OptionError
from gradfit.history import History
from gradfit.inference.intervals import rearranged
from gradfit.rows.checks import checked_weights
from gradfit.runtime.arrays import Floats, Indices
from gradfit.text import listed, printable, shown

# More points than this only hide one another.
MOST_POINTS = 2000


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: str) -> str:
    """A name as a label: Matplotlib reads dollars as maths, and hides labels that start with _."""
    text = printable(text if len(text) <= 45 else text[:42] + "...").replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def histories_of(model: Any) -> dict[str, History]:
    """The model's history for each quantile, by its label."""
    history = model if isinstance(model, History) else model.history_
    if isinstance(history, History):
        return {"": history}
    return dict(zip(fit_labels(model), history, strict=True))


def levels_of(model: Any) -> list[float]:
    if isinstance(model, Model):
        return model.quantiles
    return list(np.atleast_1d(getattr(model, "quantile", [])))


def fit_labels(model: Any) -> list[str]:
    return [f"quantile {level:g}" for level in levels_of(model)] or ["fit"]


def scatter(ax: Axes, x: Any, y: Floats) -> None:
    ax.scatter(
        x,
        y,
        s=14 if len(y) < 300 else 6,
        color="0.35",
        alpha=0.7 if len(y) < 300 else 0.3,
        linewidths=0,
    )


def central(model: Any) -> tuple[int, str]:
    """The fit nearest the median, and words that say which it is."""
    if not (levels := levels_of(model)):
        return 0, ""
    k = int(np.argmin([abs(level - 0.5) for level in levels]))
    return k, f" at {fit_labels(model)[k]}"


def position(term: str | int, terms: list[str]) -> int:
    if term in terms:
        return terms.index(str(term))
    if isinstance(term, int) and 0 <= term < len(terms):
        return term
    raise OptionError(f"There is no term {shown(term)}. The terms are {listed(terms, 30)}.")


@dataclass(frozen=True)
class Points:
    """Some rows, and a model's planes."""

    X: Floats
    y: Floats
    weights: Floats | None
    planes: Floats  # A row for each fit, with the intercept first.
    target: str
    quantiles: list[float]
    columns: Any = None  # A `Model`'s columns before its recipe.

    @property
    def predictions(self) -> Floats:
        return rearranged(self.planes[:, 0] + self.X @ self.planes[:, 1:].T, self.quantiles)


def points_of(
    model: Any, data: Any, y: Any, weights: Any = None, most: int = MOST_POINTS
) -> Points:
    """Up to `most` of the rows that have weight."""
    planes = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    if isinstance(model, Model):
        design = data if isinstance(data, Design) else model._design(data, y, weights)
        rows, weights = _some(len(design.y), design.weights, most)
        X = rows_at(design.X, rows, len(rows))
        X = X if isinstance(design.X, list) else X.toarray()
        columns = {name: column[rows] for name, column in design.columns.items()}
        return Points(X, design.y[rows], weights, planes, model.target, model.quantiles, columns)
    if data is None or y is None:
        raise OptionError("An estimator holds no rows, so this plot needs X and y.")
    rows, weights = _some(len(y), checked_weights(weights, len(y), "weights"), most)
    X = data.tocsr()[rows].toarray() if hasattr(data, "tocsr") else np.asarray(data)[rows]
    X, target = X.astype(float), str(getattr(y, "name", None) or "y")
    return Points(X, np.asarray(y, float).ravel()[rows], weights, planes, target, levels_of(model))


def _some(n: int, weights: Floats | None, most: int) -> tuple[Indices, Floats | None]:
    """The positions of some rows, with their weights."""
    rows = np.arange(n) if weights is None else np.flatnonzero(weights)
    if not len(rows):
        raise DataError("There is no row with weight to plot.")
    if len(rows) > most:
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    return rows, None if weights is None else weights[rows]
