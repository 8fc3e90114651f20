"""A fitted model that knows its columns: it predicts, scores, explains and saves itself."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from gradfit.api.predictor import Predictor, Scored, Work, score_frame
from gradfit.design.matrix import Design
from gradfit.design.new_rows import NewRows
from gradfit.errors import OptionError
from gradfit.inference.coefficients import COLUMNS
from gradfit.inference.wald import WaldTest, equal_slopes, wald_test
from gradfit.results.result import Record
from gradfit.runtime.arrays import Floats
from gradfit.runtime.files import refuse_overwriting
from gradfit.tables.table import Table
from gradfit.text import counted, respelt
lazy from gradfit import plots
lazy from gradfit.display.regression import Style
lazy from gradfit.display.report import write_report
lazy from gradfit.display.summary import RegressionSummary, summarise
lazy from gradfit.inference.restrictions import places_of, restrictions_from
lazy from gradfit.results.file_format.storage import write_record


class Model(Predictor):
    """What `gradfit.fit` and `gradfit.load` return.

    With a list of quantiles, each attribute has an entry for each, and `coef_` a row.

    Attributes
    ----------
    terms : list of str
        The names of the coefficients in `coef_`.
    coef_, intercept_, loss_, objective_, gap_, converged_, n_iter_, history_, alpha_, path_
        As in the estimators.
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

    def __init__(
        self,
        record: Record,
        samples: dict[str, Design] | None = None,
        criterion: Any = None,
        inputs: Sequence[Path] = (),
        penalty_weights: Any = None,
    ) -> None:
        self._penalty_weights = penalty_weights
        self._record, self._samples, self._first_criterion = record, samples or {}, criterion
        self._inputs, self._recipe, self._example = inputs, record.recipe, record
        self.target, self.terms, self.data = record.target, record.terms, record.data
        self.quantiles = record.quantiles
        self.coef_, self.intercept_, self.loss_ = map(self._each, ("coef", "intercept", "loss"))
        self.gap_ = self._single(
            np.array([np.inf if fit.gap is None else fit.gap for fit in record.fits])
        )
        self.converged_ = all(fit.converged for fit in record.fits)
        self.n_iter_ = max(fit.n_iter for fit in record.fits)
        self.redundant_, self.alpha_ = record.redundant, self._each("alpha")
        self.unidentified_ = record.unidentified
        self.objective_ = self.loss_ + self._each("penalty")

    def __repr__(self) -> str:
        levels = f" at quantile {', '.join(map(str, self.quantiles))}" if self.quantiles else ""
        size = f"{counted(len(self.terms), 'term')}, {counted(self.data.rows, 'row')}"
        return f"<Model of {self.target!r}{levels}: {size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._record,)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _each(self, name: str) -> Any:
        return self._single(np.array([getattr(fit, name) for fit in self._record.fits]))

    def _single(self, values: Any) -> Any:
        return values[0] if len(values) == 1 else values

    @property
    def history_(self) -> Any:
        return self._single([fit.restored_history(self.terms) for fit in self._record.fits])

    @property
    def path_(self) -> Any:
        fits = self._record.fits
        return self._single([fit.path and fit.path.restored(fit.alpha, self.terms) for fit in fits])

    @property
    def scores(self) -> pd.DataFrame:
        """The train and test scores of a fit with a holdout."""
        return score_frame(self._record.scores)

    @property
    def r2_(self) -> Any:
        """R², or for a quantile the pseudo R². NaN with `se=None`."""
        inference = self._record.inference
        values = (
            [fit.r2 for fit in inference.fits] if inference else [None] * len(self._record.fits)
        )
        return self._single(np.array(values, np.float64))

    def summary(
        self,
        level: float = 0.95,
        *,
        detail: bool = False,
        terms: Any = None,
        digits: int | None = None,
    ) -> RegressionSummary:
        """The data used, the coefficients, convergence and scores: text, or HTML in a notebook.

        Several quantiles stand side by side, or with `detail` each has a full table. The result's
        `to_markdown`, `to_latex` and `to_csv` export the coefficients. `terms` names the only ones
        to show, where a category stands for its levels, and `digits` is a number of decimals.
        """
        return summarise(self._record, Style(level, detail, terms, digits), self._inputs)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term and quantile, with its error, test and confidence interval.

        A number that does not exist, such as a redundant or unidentified term's estimate, is NaN.
        """
        return tidy_frame([self._record], level)

    def cov(self, quantile: float | None = None) -> pd.DataFrame:
        """The covariance of the coefficients: of one `quantile`, or of all by (quantile, term)."""
        coefficients, places = self._record.coefficients, list(range(len(self._record.fits)))
        if quantile is not None:
            places = [coefficients.place_of(quantile)]
        index: Any = coefficients.names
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
            `"area@0.9 = area@0.1"`. An array has a column for each row of `tidy()`.
        values : float or array, default 0
            What an array times the coefficients should equal.

        Examples
        --------
        >>> import gradfit
        >>> gradfit.fit(gradfit.datasets.homes(), "price").wald_test("district").df
        (3, 4991)
        """
        coefficients = self._record.coefficients
        restrictions = respelt(restrictions, coefficients.names)
        return wald_test(coefficients, *restrictions_from(restrictions, values, coefficients))

    def test_equal_slopes(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that the slopes, or those of `terms`, are the same at every fitted quantile."""
        coefficients = self._record.coefficients
        columns = None
        if terms is not None:
            columns = coefficients.fitted(places_of(respelt(terms, self.terms), coefficients.names))
        return equal_slopes(coefficients, columns, self.data.rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `gradfit.load` reads. It holds no training rows."""
        refuse_overwriting(path, self._inputs)
        write_record(self._record, path)

    def report(self, path: str | os.PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML page. A loaded model needs `data` for the plots of rows."""
        refuse_overwriting(path, self._inputs)
        write_report(self, path, data)

    def plot_residuals(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Residuals against predictions, for `data` or for a sample of the training rows."""
        return plots.plot_residuals(self, data, ax=ax)

    def plot_predictions(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Predicted against actual."""
        return plots.plot_predictions(self, data, ax=ax)

    def plot_fit(self, data: Any = None, column: str | None = None, ax: Axes | None = None) -> Axes:
        """The fitted lines along one column, with the others at typical values."""
        return plots.plot_fit(self, data, column=column, ax=ax)

    def plot_coefficients(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """The size of each term's effect, at each quantile."""
        return plots.plot_coefficients(self, data, ax=ax)

    def plot_quantiles(self, terms: Any = None, level: float = 0.95, ax: Any = None) -> Any:
        """Each coefficient across the quantiles, with its band, beside the least-squares line."""
        return plots.plot_quantiles(self, respelt(terms, self.terms), level=level, ax=ax)

    def plot_fan(self, data: Any = None, column: str | None = None, ax: Axes | None = None) -> Axes:
        """The quantiles as nested bands along one column, with the others at typical values."""
        return plots.plot_fan(self, data, column=column, ax=ax)

    def plot_coverage(self, data: Any = None, ax: Axes | None = None) -> Axes:
        """Nominal against observed coverage: on `data`, or else on the held-out rows."""
        return plots.plot_coverage(self, data, ax=ax)

    def plot_loss(self, optimum: float | None = None, ax: Axes | None = None) -> Axes:
        """After a descent: the loss in each epoch, or how far it is above an `optimum`."""
        return plots.plot_loss(self, optimum=optimum, ax=ax)

    def plot_penalty_path(self, ax: Axes | None = None) -> Axes:
        """After `alpha="cv"`: the coefficients against alpha, for the fit nearest the median."""
        return plots.plot_penalty_path(self, ax=ax)

    def plot_validation(self, ax: Axes | None = None) -> Axes:
        """After `alpha="cv"`: the validation loss against alpha."""
        return plots.plot_validation(self, ax=ax)

    def _values(self, rows: NewRows, unseen: str, work: Work) -> Callable[[Table], Floats]:
        return rows.values(partial(work, self._record), self._record.fits)

    def _scored(self, rows: NewRows, unseen: str, work: Scored) -> list[tuple[int, Any]]:
        return [(0, result) for result in rows.scored(partial(work, self._record))]

    def _sample(self, name: str) -> Design | None:
        """Some of the rows of "train" or of "test", which only a fresh model has."""
        if (sample := self._samples.get(name)) is None:
            return None
        X, _ = self._record.recipe.design(sample.columns, len(sample.y), sample.place, True)
        return replace(sample, X=X)

    def _design(self, data: Any, y: Any = None, weights: Any = None) -> Design:
        """Complete rows with their targets: from `data`, or else a sample of the training rows."""
        if data is None:
            if (sample := self._sample("train")) is None:
                raise OptionError(
                    "This model holds no rows, as a saved one never does, so this needs data."
                )
            return sample
        return NewRows(self._record.recipe, data, "error", {}, target=y, weights=weights).design()

    def _criterion(self) -> Any:
        """The first fit's loss."""
        if self._first_criterion is None:
            raise OptionError(
                "A saved model does not hold its loss function. Plot this right after the fit."
            )
        return self._first_criterion


def tidy_frame(records: Sequence[Record], level: float) -> pd.DataFrame:
    """A row for each term of each fit of each record."""
    each = [record.coefficients for record in records]
    numbers = np.concatenate([own.table(level).reshape(-1, len(COLUMNS)) for own in each])
    frame = pd.DataFrame(numbers, columns=COLUMNS)
    frame.insert(0, "term", [name for own in each for name in own.names * len(own.quantiles)])
    quantiles = [np.array(own.quantiles, float).repeat(len(own.names)) for own in each]
    frame.insert(1, "quantile", np.concatenate(quantiles))
    return frame
