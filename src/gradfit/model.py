"""A fitted model that knows its columns: it predicts, scores, explains and saves itself."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.arrays import Floats
from gradfit.errors import DataError, OptionError
from gradfit.files import refuse_overwriting
from gradfit.history import Epoch, History
from gradfit.saved import Record, SavedFit, read_record, write_record
from gradfit.scores import Score
from gradfit.tables.column import READING_OPTIONS, Reading, na_spellings
from gradfit.tables.design import Design, as_numbers, checked_weights, plane_at, select_for
from gradfit.tables.recipe import refuse_infinite
from gradfit.tables.sources import open_table
from gradfit.tables.table import Table
from gradfit.text import counted, listed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from gradfit.display.summary import Summary


class Model:
    """What `gradfit.fit` and `gradfit.load` return.

    With a list of quantiles, each attribute has an entry for each, and `coef_` a row.

    Attributes
    ----------
    terms : list of str
        The names of the coefficients in `coef_`.
    coef_, intercept_, loss_, gap_, converged_, n_iter_, history_
        As in the estimators.
    data
        What was used: `rows`, `rows_held_out`, `rows_dropped`, `missing`, `left_out` and `notes`.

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
        sample: Design | None = None,
        criterion: Any = None,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._record, self._sample, self._first_criterion = record, sample, criterion
        self._inputs = inputs
        self.target, self.terms, self.data = record.target, record.terms, record.data
        self.quantiles = [fit.quantile for fit in record.fits if fit.quantile is not None]
        self.coef_, self.intercept_, self.loss_ = map(self._each, ("coef", "intercept", "loss"))
        self.gap_ = self._single(
            np.array([np.inf if fit.gap is None else fit.gap for fit in record.fits])
        )
        self.converged_ = all(fit.converged for fit in record.fits)
        self.n_iter_ = max(fit.n_iter for fit in record.fits)
        self.redundant_ = record.redundant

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
        return self._single([_history(fit, self.terms) for fit in self._record.fits])

    @property
    def scores(self) -> "pd.DataFrame":
        """The train and test scores of a fit with a holdout."""
        return _score_frame(self._record.scores)

    @property
    def prediction_names(self) -> list[str]:
        """They name the left side, so `log(wage)` shows that logs are predicted."""
        return [f"predicted_{self.target}_q{level}" for level in self.quantiles] or [
            f"predicted_{self.target}"
        ]

    def summary(self) -> "Summary":
        """The data used, the coefficients, convergence and scores: text, or HTML in a notebook."""
        from gradfit.display.summary import Summary, describe

        return Summary(describe(self._record))

    def tidy(self) -> "pd.DataFrame":
        """A row for each term and quantile. A redundant term's estimate is NaN."""
        import pandas as pd

        skip, redundant = not self._record.recipe.intercept, set(self.redundant_)
        rows = [
            (
                term,
                np.nan if fit.quantile is None else fit.quantile,
                np.nan if term in redundant else value,
            )
            for fit in self._record.fits
            for term, value in [
                ("Intercept", fit.intercept),
                *zip(self.terms, fit.coef, strict=True),
            ][skip:]
        ]
        return pd.DataFrame(rows, columns=["term", "quantile", "estimate"])

    def predict(
        self, data: Any, *, unseen: str = "error", **reading: Any
    ) -> "pd.Series | pd.DataFrame":
        """One prediction for each row, in order, and NaN where a value is missing.

        Parameters
        ----------
        data : anything that `gradfit.fit` takes
        unseen : {"error", "empty"}, default "error"
            What a level that was not in the training rows gives.
        **reading
            `na`, `sheet`, `decimal`, `date_order` and `encoding`, as in `gradfit.fit`.

        Returns
        -------
        A pandas Series, or for several quantiles a frame with a column for each.
        """
        import pandas as pd

        table = self._open(data, **reading)
        frame = pd.DataFrame(
            self._predict_table(table, unseen), table.parts[0].index, self.prediction_names
        )
        return frame if frame.shape[1] > 1 else frame.iloc[:, 0]

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        unseen: str = "error",
        **reading: Any,
    ) -> "pd.DataFrame":
        """MSE, RMSE, MAE and R² on complete rows, and for quantiles the pinball loss and coverage.

        `y` is needed only if the model's target was an array.
        """
        design = self._design(data, y, weights, unseen, **reading)
        return _score_frame([design.score("data", fit) for fit in self._record.fits])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `gradfit.load` reads. It holds no training rows."""
        refuse_overwriting(path, self._inputs)
        write_record(self._record, path)

    def report(self, path: str | os.PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML page. A loaded model needs `data` for the plots of rows."""
        from gradfit.display.report import write_report

        refuse_overwriting(path, self._inputs)
        write_report(self, path, data)

    def plot_residuals(self, data: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Residuals against predictions, for `data` or for a sample of the training rows."""
        return _plots().plot_residuals(self, data, ax=ax)

    def plot_predictions(self, data: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Predicted against actual."""
        return _plots().plot_predictions(self, data, ax=ax)

    def plot_fit(
        self, data: Any = None, column: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The fitted lines along one column, with the others at typical values."""
        return _plots().plot_fit(self, data, column=column, ax=ax)

    def plot_coefficients(self, data: Any = None, ax: "Axes | None" = None) -> "Axes":
        """The size of each term's effect, at each quantile."""
        return _plots().plot_coefficients(self, data, ax=ax)

    def _open(self, data: Any, na: Any = None, **reading: Any) -> Table:
        recipe = self._record.recipe
        if unknown := reading.keys() - READING_OPTIONS:
            raise OptionError(f"There is no option {listed(sorted(unknown))} for reading new rows.")
        given = Reading(
            (*recipe.na, *na_spellings(na)),
            wanted=tuple(recipe.variables),
            keep_rows=True,
            levels=frozenset().union(*map(recipe.known_levels, recipe.variables)),
            **reading,
        )
        return open_table(data, given)

    def _predict_table(self, table: Table, unseen: str) -> Floats:
        recipe = self._record.recipe
        selection = select_for(recipe, table, recipe.inputs)
        rows = np.flatnonzero(~selection.missing()[0])
        predictions = np.full((table.n, len(self._record.fits)), np.nan)
        if len(rows):
            columns, _, place = selection.at(rows if len(rows) < table.n else None)
            for name, column in columns.items():
                refuse_infinite(name, column.values, place)
            X, unknown = recipe.design(columns, len(rows), place, _refuses(unseen))
            predictions[rows] = np.where(unknown[:, None], np.nan, self._planes_at(X, len(rows)))
        return predictions

    def _planes_at(self, X: list[Floats], n: int) -> Floats:
        return np.column_stack(
            [plane_at(X, n, fit.intercept, fit.coef) for fit in self._record.fits]
        )

    def _design(
        self, data: Any, y: Any = None, weights: Any = None, unseen: str = "error", **reading: Any
    ) -> Design:
        """Complete rows with their targets: from `data`, or else a sample of the training rows."""
        if data is None:
            if self._sample is None:
                raise OptionError("A saved model holds no rows, so this needs data.")
            sample = self._sample
            X, _ = self._record.recipe.design(sample.columns, len(sample.y), sample.place, True)
            return replace(sample, X=X)
        recipe, table = self._record.recipe, self._open(data, **reading)
        if y is None and recipe.target is None:
            raise OptionError("This model's target was an array, so give y as well.")
        selection = select_for(
            recipe, table, list(recipe.variables) if y is None else recipe.inputs
        )
        if y is not None:
            selection.extras["y"] = as_numbers(y, table, "target")
        if weights is not None:
            selection.extras["weights"] = checked_weights(weights, table)
        rows = np.flatnonzero(~selection.missing()[0])
        design = selection.design(recipe, rows, _refuses(unseen)) if len(rows) else None
        if (
            design is None
            or not len(design.y)
            or (design.weights is not None and not design.weights.any())
        ):
            raise DataError(f"{table.source} has no complete row to score.")
        design.refuse_infinite(recipe)
        return design

    def _criterion(self) -> Any:
        """The first fit's loss."""
        if self._first_criterion is None:
            raise OptionError(
                "A saved model does not hold its loss function. Plot this right after the fit."
            )
        return self._first_criterion


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code from the file is ever run."""
    return Model(read_record(path))


def _refuses(unseen: str) -> bool:
    if unseen not in ("error", "empty"):
        raise OptionError(f"unseen must be 'error' or 'empty', not {unseen!r}.")
    return unseen == "error"


def _plots() -> Any:
    from gradfit import plots

    return plots


def _score_frame(scores: list[Score]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(map(asdict, scores), columns=list(Score.__dataclass_fields__))
    squares = bool(scores) and scores[0].quantile is None
    return frame.drop(columns=["quantile", "pinball", "coverage"] * squares).astype({"r2": float})


def _history(fit: SavedFit, terms: list[str]) -> History:
    if (saved := fit.history) is None:
        return replace(
            History.of_one(fit.loss, np.nan, np.nan, fit.intercept, np.array(fit.coef)), names=terms
        )
    numbers = np.array([saved.loss, saved.validation_loss, saved.step, saved.seconds], np.float64)
    epochs = [
        Epoch._make([k, *values, plane[0], np.array(plane[1:])])
        for k, (values, plane) in enumerate(zip(numbers.T.tolist(), saved.planes, strict=True), 1)
    ]
    return History(
        epochs, np.array(saved.start), np.array(saved.updates).reshape(-1, len(saved.start)), terms
    )
