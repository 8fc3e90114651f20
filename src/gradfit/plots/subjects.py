"""The fits and the rows to plot, from an estimator, a `Model` or a `Result`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.typing import ColorType

from gradfit.design.account import TRAIN
from gradfit.design.matrix import Design, predictions_at
from gradfit.design.new_rows import NewRows
from gradfit.design.terms.layout import MAX_WIDTH
from gradfit.design.terms.scales import Scale
from gradfit.errors import DataError, OptionError
from gradfit.results.result import Result, quantiles_of
from gradfit.rows.checks import checked_weights
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fit
from gradfit.tables.column import Column
from gradfit.text import listed, shown

# More points than this only hide one another.
MAX_POINTS = 2000
# Up to this many quantiles have distinct colours. More have shades in their order.
MAX_DISTINCT = 5


class Estimator(Protocol):
    fits_: list[Fit]
    fit_intercept: bool
    l1_ratio: float
    positive: bool
    standardize: bool
    penalty_weights: Any


class Model(Protocol):
    result: Result


type Subject = Estimator | Model | Result


def result_in(model: object) -> Result | None:
    """An estimator has no result."""
    result = getattr(model, "result", model)
    return result if isinstance(result, Result) else None


def result_of(model: object) -> Result:
    if (result := result_in(model)) is None:
        raise OptionError("This plot needs a model from gradfit.fit, or one group's model.")
    return result


def fits_of(model: object) -> list[Fit]:
    result = result_in(model)
    if not (fits := result.fits if result else getattr(model, "fits_", None)):
        raise OptionError("This plot needs a fitted estimator, a Model, or one group's model.")
    return fits


def label_of(fit: Fit) -> str:
    return "fit" if fit.quantile is None else f"quantile {fit.quantile:g}"


def central(fits: list[Fit]) -> tuple[int, str]:
    """Return the place of the fit nearest the median, and words that say which it is."""
    if not (quantiles := quantiles_of(fits)):
        return 0, ""
    k = int(np.argmin([abs(quantile - 0.5) for quantile in quantiles]))
    return k, f" at {label_of(fits[k])}"


class Style(NamedTuple):
    place: int  # This is the fit's place among the fits.
    colour: ColorType
    label: str | None


def styles_of(fits: list[Fit]) -> list[Style]:
    """Go from the lowest quantile up. Of many, only the ends and the middle have labels."""
    order = np.argsort(quantiles_of(fits) or [0]).tolist()
    if len(fits) <= MAX_DISTINCT:
        return [Style(k, f"C{j}", label_of(fits[k])) for j, k in enumerate(order)]
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(fits)))
    named = order[0], central(fits)[0], order[-1]
    return [
        Style(k, tuple(colour), label_of(fits[k]) if k in named else None)
        for k, colour in zip(order, colours, strict=True)
    ]


def position(term: str | int, terms: list[str]) -> int:
    if term in terms:
        return terms.index(str(term))
    if isinstance(term, int) and 0 <= term < len(terms):
        return term
    raise OptionError(f"There is no term {shown(term)}. The terms are {listed(terms, 30)}.")


def design_of(
    result: Result, data: Any, y: Any = None, weights: Any = None, time: str | bool = False
) -> Design:
    """Return the complete rows of `data` with their targets, or else some training rows.

    `time` names a column of `data` to bring along. True stands for the usual one, if there is any.
    """
    if isinstance(data, Design):
        return data
    if data is not None:
        rows = NewRows(result.recipe, data, None, {}, target=y, weights=weights)
        return rows.design(_usual_time(result, rows) if time is True else time or None)
    if (sample := result.sample(TRAIN)) is None:
        raise OptionError(
            "This model holds no rows, as a saved one never does, so this needs data."
        )
    return sample


def _usual_time(result: Result, rows: NewRows) -> str | None:
    """Return the column that ordered the holdout, or else one of dates if the model has none."""
    for sample in result.training.samples.values():
        for name in filter(rows.header.find, sample.times):
            return name
    if any(variable.kind == "date" for variable in result.recipe.variables.values()):
        return None
    return next(iter(rows.table.date_columns()), None)


@dataclass(frozen=True)
class Points:
    """Some rows, with the fits that are drawn over them."""

    fits: list[Fit]
    y: Floats
    weights: Floats | None
    target: str
    columns: dict[str, Column]  # A model's rows also come as they were before its recipe.
    design: CodedMatrix  # This is X with the levels of any fixed effects.
    scale: Scale | None = None

    @cached_property
    def X(self) -> Floats:
        if self.design.coded and (width := self.design.shape[1]) > MAX_WIDTH:
            raise OptionError(f"This plot takes {MAX_WIDTH:,} terms, and the model has {width:,}.")
        return self.design.toarray()

    @property
    def predictions(self) -> Floats:
        return predictions_at(self.design, len(self.y), self.fits, scale=self.scale)


def points_of(
    model: Subject, data: Any, y: Any, weights: Any = None, most: int = MAX_POINTS
) -> Points:
    """Return up to `most` of the rows that have weight."""
    fits = fits_of(model)
    if result := result_in(model):
        design = design_of(result, data, y, weights)
        rows, weights = _some(len(design.y), design.weights, most)
        some = design.X[rows]
        columns = {name: column[rows] for name, column in design.columns.items()}
        return Points(
            fits, design.y[rows], weights, result.target, columns, some, result.recipe.scale
        )
    if data is None or y is None:
        raise OptionError("An estimator holds no rows, so this plot needs X and y.")
    rows, weights = _some(len(y), checked_weights(weights, len(y), "weights"), most)
    X = data.tocsr()[rows].toarray() if hasattr(data, "tocsr") else np.asarray(data)[rows]
    target = str(getattr(y, "name", None) or "y")
    X, y = X.astype(float), np.asarray(y, float).ravel()[rows]
    return Points(fits, y, weights, target, {}, CodedMatrix.of(X.T, len(y)))


def _some(n: int, weights: Floats | None, most: int) -> tuple[Indices, Floats | None]:
    """Return the positions of some rows, with their weights."""
    rows = np.arange(n) if weights is None else np.flatnonzero(weights)
    if not len(rows):
        raise DataError("There is no row with weight to plot.")
    if len(rows) > most:
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    return rows, None if weights is None else weights[rows]
