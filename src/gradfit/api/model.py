"""A fitted model that knows its columns."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from gradfit.api.base_model import BaseModel
from gradfit.api.penalty_path import Path
from gradfit.history import History
from gradfit.inference.wald import WaldTest, equal_slopes, wald_test
from gradfit.results.curves import plain_coefficients, refuse_curves
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats
from gradfit.text import counted, respelt
lazy import gradfit.plots as plots
lazy from gradfit.display.report import write_report
lazy from gradfit.inference.restrictions import places_of, restrictions_from
lazy from gradfit.plots.axes import Panels


class Model(BaseModel[Result]):
    """What `gradfit.fit` and `gradfit.load` return.

    With a list of quantiles, each attribute has an entry for each, and `coef_` a row.

    Attributes
    ----------
    terms : list of str
        The names of the coefficients in `coef_`. An `s(...)` term has one for each of its knots or
        levels, which is its value there.
    coef_, intercept_, loss_, objective_, gap_, converged_, n_iter_, history_, alpha_, path_
        As in the estimators. With fixed effects `intercept_` is zero, since the first effect
        carries the level: see `fixed_effects`.
    redundant_, unidentified_ : list of str
        The terms that were left out as combinations of others, and those whose coefficients the
        data do not determine. The second kind have values in `coef_`, which serve only to predict.
    data
        What became of the rows: `rows`, `rows_held_out`, `rows_calibration`, `rows_dropped` and
        `rows_skipped`, which add up to `rows_read`. Also `missing`, `skipped`, `left_out` and
        `notes`.

    Examples
    --------
    >>> import gradfit
    >>> model = gradfit.fit({"level": ["a", "a", "b", "b"], "y": [1, 1, 5, 5]}, "y")
    >>> model.predict({"level": ["b"]}).tolist()
    [5.0]
    """

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        fits, self.terms = result.fits, result.terms
        self.redundant_, self.unidentified_ = result.redundant, result.unidentified
        self.coef_ = _stacked([fit.coef for fit in fits])
        self.intercept_ = _stacked([fit.intercept for fit in fits])
        self.loss_ = _stacked([fit.loss for fit in fits])
        self.objective_ = _stacked([fit.loss + fit.penalty for fit in fits])
        self.gap_ = _stacked([fit.gap for fit in fits])
        self.alpha_ = _stacked([fit.alpha for fit in fits])
        self.n_iter_ = max(fit.n_iter for fit in fits)

    def __repr__(self) -> str:
        sizes = [counted(len(self.terms), "term"), counted(self.data.rows, "row")]
        if curves := self.result.recipe.smooths:
            sizes[:1] = counted(len(curves), "smooth term"), counted(len(self.terms), "coefficient")
        if effects := self.result.recipe.effects:
            sizes.insert(1, counted(len(effects), "fixed effect"))
        return f"<Model of {self.target!r}{self._at_quantiles()}: {', '.join(sizes)}>"

    @property
    def history_(self) -> History | list[History]:
        histories = [fit.history for fit in self.result.fits]
        return histories if len(histories) > 1 else histories[0]

    @property
    def path_(self) -> Path | list[Path | None] | None:
        paths = [Path.of(fit.path) if fit.path else None for fit in self.result.fits]
        return paths if len(paths) > 1 else paths[0]

    @property
    def r2_(self) -> Floats:
        """R², or for a quantile the pseudo R². NaN with `se=None`."""
        if (inference := self.result.inference) is None:
            return _stacked([np.nan] * len(self.result.fits))
        return _stacked([fit.r2 for fit in inference.fits])

    @property
    def within_r2_(self) -> Floats:
        """R² of what the fixed effects leave unexplained. NaN without any, or for a quantile."""
        if (inference := self.result.inference) is None:
            return _stacked([np.nan] * len(self.result.fits))
        return _stacked([fit.within_r2 for fit in inference.fits])

    def cov(self, quantile: float | None = None) -> pd.DataFrame:
        """The covariance of the coefficients: of one `quantile`, or of all by (quantile, term).

        Those of `s(...)` terms are left out, here and in the tests.
        """
        coefficients, places = plain_coefficients(self.result), list(range(len(self.result.fits)))
        if quantile is not None:
            places = [coefficients.place_of(quantile)]
        index = coefficients.names
        if len(places) > 1:
            index = pd.MultiIndex.from_product([self.quantiles, index], names=["quantile", "term"])
        return pd.DataFrame(coefficients.covariance(places), index, index)

    def wald_test(self, restrictions: Any, values: Any = 0.0) -> WaldTest:
        """Test linear restrictions on the coefficients, jointly.

        Parameters
        ----------
        restrictions : str, list of str, or array
            Such as `"age = 0, area = 2 * bedrooms"`. A category's name tests all its levels. With
            several quantiles a restriction holds at each, unless its terms say where, as in
            `"area@0.9 = area@0.1"`. An array has a column for each row of `cov()`.
        values : float or array, default 0
            What an array times the coefficients should equal.

        Examples
        --------
        >>> import gradfit
        >>> gradfit.fit(gradfit.datasets.homes(), "price").wald_test("district").df
        (3, 4991)
        """
        refuse_curves(restrictions, self.result)
        coefficients = plain_coefficients(self.result)
        restrictions = respelt(restrictions, coefficients.names)
        return wald_test(coefficients, *restrictions_from(restrictions, values, coefficients))

    def test_equal_slopes(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that the slopes, or those of `terms`, are the same at every fitted quantile."""
        refuse_curves(terms, self.result)
        coefficients, columns = plain_coefficients(self.result), None
        if terms is not None:
            columns = coefficients.fitted(places_of(respelt(terms, self.terms), coefficients.names))
        return equal_slopes(coefficients, columns, self.data.observations)

    def report(self, path: str | os.PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML page. A loaded model needs `data` for the plots of rows."""
        write_report(self.result, path, data)

    def plot_residuals(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Residuals against predictions, for `data` or for a sample of the training rows."""
        return plots.plot_residuals(self.result, data, ax=ax)

    def plot_predictions(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Predicted against actual."""
        return plots.plot_predictions(self.result, data, ax=ax)

    def plot_over_time(
        self, data: Any = None, time: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Actual and predicted values along `time`, which is a column of dates or numbers.

        By default that is `holdout_by`, or the first column of dates. One that the model does not
        use needs `data`.
        """
        return plots.plot_over_time(self.result, data, time=time, ax=ax)

    def plot_fit(self, data: Any = None, column: str | None = None, ax: Axes | None = None) -> Axes:
        """The fitted lines along one column, with the others at typical values."""
        return plots.plot_fit(self.result, data, column=column, ax=ax)

    def plot_coefficients(
        self, data: Any = None, ax: Axes | None = None, *, terms: Any = None, level: float = 0.95
    ) -> Axes:
        """The size of each term's effect at each quantile, or the coefficients of some `terms`.

        Those of `i(...)` are drawn in the order of the periods, with each reference at zero.
        """
        return plots.plot_coefficients(self.result, data, terms=terms, level=level, ax=ax)

    def plot_terms(
        self, terms: Any = None, level: float = 0.95, ax: Panels = None
    ) -> NDArray[np.object_]:
        """What each term of a model with curves adds to the fit. It needs no rows.

        A curve is centred on the training rows, with its band at each quantile and its knots as a
        rug. A category shows its most telling levels. A pair is a map, which is grey where the
        training rows were few. One of latitude and longitude includes any curve of either.
        Maps and curves by level are of the fit nearest the median.

        Parameters
        ----------
        terms : str or list of str, optional
            Terms as `summary` names them. A column's name stands for every term that uses it. By
            default the twelve most important curves and categories, in that order.
        level : float, default 0.95
            The level of the bands.
        ax : a figure, or axes for each term, optional

        Examples
        --------
        >>> import gradfit
        >>> from matplotlib.figure import Figure
        >>> model = gradfit.fit(gradfit.datasets.homes(), "price ~ s(area) + s(age)")
        >>> [ax.get_xlabel() for ax in model.plot_terms("age", ax=Figure())]
        ['age']
        """
        return plots.plot_terms(self.result, terms, level=level, ax=ax)

    def plot_quantiles(
        self, terms: Any = None, level: float = 0.95, ax: Panels = None
    ) -> NDArray[np.object_]:
        """Each coefficient across the quantiles, with its band, beside the least-squares line."""
        return plots.plot_quantiles(self.result, respelt(terms, self.terms), level=level, ax=ax)

    def plot_fan(self, data: Any = None, column: str | None = None, ax: Axes | None = None) -> Axes:
        """The quantiles as nested bands along one column, with the others at typical values."""
        return plots.plot_fan(self.result, data, column=column, ax=ax)

    def plot_coverage(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Nominal against observed coverage: on `data`, or else on the held-out rows."""
        return plots.plot_coverage(self.result, data, ax=ax)

    def plot_loss(self, optimum: float | None = None, ax: Axes | None = None) -> Axes:
        """After a descent: the loss in each epoch, or how far it is above an `optimum`."""
        return plots.plot_loss(self.result, optimum=optimum, ax=ax)

    def plot_penalty_path(self, ax: Axes | None = None) -> Axes:
        """After `alpha="cv"`: the coefficients against alpha, for the fit nearest the median."""
        return plots.plot_penalty_path(self.result, ax=ax)

    def plot_validation(self, ax: Axes | None = None) -> Axes:
        """After `alpha="cv"`: the validation loss against alpha."""
        return plots.plot_validation(self.result, ax=ax)


def _stacked(values: Sequence[float | Floats | None]) -> Floats:
    """Return a copy with an entry for each fit, or the one entry if there is one fit."""
    array = np.array(values, np.float64)
    return array if len(array) > 1 else array[0]
