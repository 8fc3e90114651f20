"""What a `Model` and a `GroupedModel` both do: predict, score, explain and save themselves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from typing import IO, Any, Self

lazy import pandas as pd

from gradfit.design.account import Account
from gradfit.errors import OptionError
from gradfit.inference.intervals import usual_level
from gradfit.inference.scores import Score, mean_pinballs
from gradfit.options import PredictionOptions, QueryOptions, SummaryOptions
from gradfit.options.docstrings import documented
from gradfit.results.grouped_result import AnyResult, examples_of, first_of
from gradfit.results.original_scale import on_original_scale
from gradfit.runtime.arrays import Indices
from gradfit.runtime.files import expanded, refuse_overwriting
from gradfit.tables.files.writing import check_format
from gradfit.tables.opening import is_file
lazy from gradfit.design.terms.writing import formula_of
lazy from gradfit.display.summary import RegressionSummary, summarise
lazy from gradfit.results import outputs
lazy from gradfit.results.file_format.storage import write_result
lazy from gradfit.results.first_stage import first_stage_frame, instrument_tests_frame
lazy from gradfit.results.fixed_effects import effects_frame
lazy from gradfit.results.marginal.averages import with_averages
lazy from gradfit.results.marginal.effects import Request, marginal_frame
lazy from gradfit.results.marginal.frames import estimates_frame
lazy from gradfit.results.predictor import Predictor
lazy from gradfit.results.record import RecordPredictor
lazy from gradfit.results.sql.predictions import query_of
lazy from gradfit.results.tidy import tidy_frame

# Each row of a frame has its group's number, or None if it is about all the groups.
type Groups = Sequence[int | None] | Indices


class BaseModel[R: AnyResult]:
    """A model is a thin wrapper of its result, which holds all that it knows."""

    def __init__(self, result: R) -> None:
        first = first_of(result)
        self.result, self.target, self.quantiles = result, first.target, first.quantiles

    @cached_property
    def converged_(self) -> bool:
        return all(fit.converged for one in examples_of(self.result) for fit in one.fits)

    @property
    def data(self) -> Account:
        return self.result.data

    def __reduce__(self) -> tuple[type[Self], tuple[R]]:
        return type(self), (with_averages(self.result),)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.result)

    @property
    def formula(self) -> str:
        """The model as a formula, which gives the same fit with the same options.

        It names the columns that were used, and shows what `curves=True` chose. A target
        that was an array is called `y`. With groups it has every term that any group has, or if
        there are curves, which each group chooses for itself, the terms of the largest group.

        Examples
        --------
        >>> import gradfit
        >>> gradfit.fit({"floor area": [1, 2, 4], "price": [3, 5, 8]}, "price").formula
        'price ~ `floor area`'
        """
        groups = examples_of(self.result)
        recipes = [group.recipe for group in groups]
        if any(recipe.smooths or recipe.scale for recipe in recipes):
            groups = list(self.result.results.values())
            recipes = [max(groups, key=lambda group: group.data.rows).recipe]
        return formula_of(recipes)

    @cached_property
    def _for_records(self) -> dict[tuple[Predictor, bool], RecordPredictor]:
        return {}

    @cached_property
    def _original_predictor(self) -> Predictor:
        return Predictor(on_original_scale(self.result))

    def predictor_for(self, original_scale: bool) -> Predictor:
        if original_scale is not False:  # The default needs no check, which would slow one record.
            original_scale = PredictionOptions(original_scale=original_scale).original_scale
        return self._original_predictor if original_scale else self.predictor

    @property
    def prediction_names(self) -> list[str]:
        """The names include the left side, so `log(wage)` shows that logs are predicted."""
        return outputs.predictions(self.result).names

    @property
    def scores(self) -> pd.DataFrame:
        """The train and test scores of a fit with a holdout, for each group if there are groups."""
        return self._score_frame({k: group.scores for k, group in self.result.results.items()})

    def summary(
        self,
        level: float = SummaryOptions.level,
        *,
        detail: bool = SummaryOptions.detail,
        terms: Any = None,
        digits: int | None = None,
        **table: Any,
    ) -> RegressionSummary:
        """What was fitted, its scores and cautions, and its terms: text, or HTML in a notebook.

        A long table is cut to what matters, and more than six quantiles are drawn. Up to twelve
        groups stand side by side, and for more it gives the spread of each coefficient.

        With `detail` each fit has a full table. `terms` names the only ones to show, where a
        category stands for its levels, and `digits` is a number of decimals. The result has the
        exports of `gradfit.side_by_side`, and takes the same options for them, such as `labels`.

        A model with curves has a line for each term, with its effective degrees of freedom and its
        importance: the standard deviation, over the training rows, of what it adds to the fit.
        """
        return summarise(self.result, SummaryOptions(level, detail, terms, digits, **table))

    def tidy(self, level: float = SummaryOptions.level) -> pd.DataFrame:
        """A row for each term and quantile, with its error, test and confidence interval.

        A number that does not exist, such as a redundant or unidentified term's estimate, is NaN.
        With groups, the columns of `by` come first.

        An `s(...)` term has one row, with no estimate, and not one for each knot. A model that has
        any gains the columns `df` and `importance`, as in `summary`. A plain term with several
        coefficients then has a row of its own for those two.
        """
        return self._labelled(*tidy_frame(self.result, level))

    def estimate(self, combinations: Any, level: float = SummaryOptions.level) -> pd.DataFrame:
        """Combinations of the coefficients, with the columns of `tidy`.

        Errors are by the delta method. It warns if a denominator is not clearly away from zero.

        Parameters
        ----------
        combinations : str, list of str, or dict from a name to a str
            Terms as `summary` names them, with numbers, `+ - * / **`, brackets, `exp`, `log` and
            `sqrt`. A category's name stands for each of its levels in turn. There is a row for
            each quantile, unless the terms say where, as in `"area@0.9 - area@0.1"`.
        level : float, default 0.95
            The level of the intervals.

        Examples
        --------
        >>> import gradfit
        >>> rows = {"x": [0, 1, 2, 4, 5], "y": [1, 6, 9, 9, 6]}
        >>> model = gradfit.fit(rows, "y ~ x + I(x**2)")
        >>> model.estimate({"peak": "-x / (2 * I(x**2))"})["estimate"].round(9).tolist()
        [3.0]
        """
        return self._labelled(*estimates_frame(self.result, combinations, level))

    def effects(
        self,
        columns: Any = None,
        at: Any = None,
        *,
        data: Any = None,
        weights: Any = None,
        level: float = SummaryOptions.level,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """The average marginal effect of each column, with the columns of `tidy`.

        A number has its slope, a date its slope per day, and a category or a flag its difference
        from the base level. Those are averaged over the fitted rows, by their weights.

        Parameters
        ----------
        columns : str or list of str, optional
            Columns of the table, steps such as `"hour(t)"`, or `"prediction"`. By default it is
            every column, and with `at` the prediction too.
        at : dict, optional
            A value, or a list of values, for some columns. Each combination of them has its own
            rows, with the other columns as they were observed.
        data : anything that `gradfit.fit` takes, optional
            The rows to average over. Of the training table, only the fitted rows count. A loaded
            model needs it for what depends on the rows, except the default effects.
        weights : str or array, optional
            The weights of `data`. By default it is the fit's column of weights, if `data` has it.
        level : float, default 0.95
            The level of the intervals.
        original_scale : bool, default False
            Undo a transform of the target, or a scale that `curves=True` chose. A model that has
            either gains the column `scale`, which names what the numbers measure.
        **reading
            As in `predict`.

        Examples
        --------
        >>> import gradfit
        >>> rows = {"x": [0, 1, 2, 4, 5], "y": [1, 6, 9, 9, 6]}
        >>> model = gradfit.fit(rows, "y ~ x + I(x**2)")
        >>> model.effects("x", at={"x": [1, 4]})["estimate"].round(9).tolist()
        [4.0, -2.0]
        """
        request = Request(columns, at, data, weights, level, original_scale, reading)
        predictor = self.predictor_for(original_scale)
        return self._labelled(*marginal_frame(self.result, predictor, request))

    def fixed_effects(self) -> pd.DataFrame:
        """A row for each level of each fixed effect at each quantile, or none without effects.

        The columns are `effect`, `level`, `quantile` and `estimate`, after any of `by`. A level is
        a number, a date or text, as its column was read, and for `a^b` it is a tuple. So digits in
        text become numbers unless some have leading zeros, a flag is "Yes" or "No", and a time with
        a zone is in UTC.

        A prediction is the sum of its row's effects and its terms. The first effect carries the
        overall level, and each other is zero at its first level. So only differences within one
        effect have a meaning, and only between levels that the rows connect, as workers who move
        connect two firms.

        Examples
        --------
        >>> import gradfit
        >>> rows = {"shop": ["a", "a", "b", "b"], "x": [0, 1, 0, 1], "y": [1, 3, 5, 7]}
        >>> effects = gradfit.fit(rows, "y ~ x | shop").fixed_effects()
        >>> effects["level"].tolist(), effects["estimate"].round(9).tolist()
        (['a', 'b'], [1.0, 5.0])
        """
        return self._labelled(*effects_frame(self.result))

    def first_stage(self, level: float = SummaryOptions.level) -> pd.DataFrame:
        """With instruments: each `endogenous` column's regression on them and on the controls.

        The other columns are those of `tidy`, and the errors are of the model's kind.

        Examples
        --------
        >>> import gradfit
        >>> model = gradfit.fit(gradfit.datasets.homes(), "price ~ age | area ~ bedrooms")
        >>> model.first_stage()["term"].tolist()
        ['Intercept', 'age', 'bedrooms']
        """
        return self._labelled(*first_stage_frame(self.result, level))

    def instrument_tests(self) -> pd.DataFrame:
        """With instruments: each F of the first stage, and any test of over-identification.

        The columns are `test`, `endogenous`, `statistic`, `df`, `df_residual` and `p_value`. The
        test of over-identification is a χ², so it has no `df_residual`.

        Examples
        --------
        >>> import gradfit
        >>> model = gradfit.fit(gradfit.datasets.homes(), "price ~ age | area ~ C(bedrooms)")
        >>> model.instrument_tests()["test"].tolist()
        ['F', 'robust F', 'Hansen J']
        """
        return self._labelled(*instrument_tests_frame(self.result))

    def save(self, path: str | os.PathLike[str] | IO[Any]) -> None:
        """Write the model as JSON, which `gradfit.load` reads. It holds no training rows.

        `path` may also be an open file, binary or text, which is left open.
        """
        if isinstance(path, str | os.PathLike):
            refuse_overwriting(path, self.result.inputs)
        write_result(with_averages(self.result), path)

    @documented
    def predict(
        self,
        data: Any,
        *,
        rearrange: bool = PredictionOptions.rearrange,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.Series | pd.DataFrame:
        """One prediction for each row, in order. A model that drops incomplete rows gives them NaN.

        Parameters
        ----------
        data : anything that `gradfit.fit` takes
        {options}
        **reading
            `na`, `sheet`, `separator`, `header`, `decimal`, `date_order`, `first_year`, `encoding`,
            `keep_totals` and `memory`, as in `gradfit.fit`.

        Returns
        -------
        A pandas Series, or for several quantiles a frame with a column for each. For a Dask
        collection it is one too, and nothing is computed yet.
        """
        predictor = self.predictor_for(original_scale)
        if type(data) is dict and not reading and (unseen is None or PredictionOptions(unseen)):
            if (way := (predictor, bool(rearrange))) not in self._for_records:
                self._for_records[way] = RecordPredictor(*way)
            if (found := self._for_records[way](data)) is not None:
                return found
        output = outputs.predictions(predictor.result, rearrange)
        return predictor.predict(data, output, unseen, reading)

    @documented
    def to_sql(
        self,
        table: str,
        *,
        dialect: str = QueryOptions.dialect,
        schema: str | None = None,
        rearrange: bool = PredictionOptions.rearrange,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
    ) -> str:
        """A query that selects a table's columns, with the predictions as new ones.

        A row that `predict` would refuse gets NULL. The query does none of the tidying of a file.

        Parameters
        ----------
        table : str
            The name of a table or a view, just as it is. The query quotes it.
        {options}

        Examples
        --------
        >>> import gradfit, sqlite3
        >>> model = gradfit.fit({"x": [0, 1, 2], "y": [1, 3, 5]}, "y ~ x")
        >>> database = sqlite3.connect(":memory:")
        >>> _ = database.execute("CREATE TABLE new AS SELECT 10 AS x")
        >>> [round(y, 9) for x, y in database.execute(model.to_sql("new", dialect="sqlite"))]
        [21.0]
        >>> database.close()
        """
        predictor, options = self.predictor_for(original_scale), QueryOptions(dialect, schema)
        return query_of(predictor, table, options, rearrange, unseen)

    def predict_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        kind: str = PredictionOptions.kind,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """The columns `lower` and `upper` for each row.

        Parameters
        ----------
        data, unseen, original_scale, **reading
            As in `predict`.
        level : float, optional
            By default the span of the fitted quantiles, or else 0.9; for confidence, 0.95.
        kind : {"prediction", "confidence"}, default "prediction"
            For a new row's target, or for the fitted mean or quantile. A prediction interval is
            conformal if the model was fitted with `calibrate`. Otherwise it lies between two
            fitted quantiles, or for least squares assumes normal noise of one size. A confidence
            interval for several quantiles has two columns for each, such as `lower_q0.1`. Fixed
            effects have no errors, so with them only the first two kinds of prediction interval
            exist.

        Examples
        --------
        >>> import gradfit
        >>> homes = gradfit.datasets.homes()
        >>> model = gradfit.fit(homes, "price", quantile=[0.05, 0.95], calibrate=0.2)
        >>> list(model.predict_interval(homes, 0.9))
        ['lower', 'upper']
        """
        predictor = self.predictor_for(original_scale)
        output = outputs.intervals(predictor.result, level, kind, unseen)
        return predictor.predict(data, output, unseen, reading)

    def write_predictions(
        self,
        data: str | os.PathLike[str] | IO[Any],
        path: str | os.PathLike[str],
        *,
        interval: float | None = None,
        kind: str = PredictionOptions.kind,
        rearrange: bool = PredictionOptions.rearrange,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> None:
        """Copy a file with the predictions as new columns, in blocks, as `gradfit predict` does.

        Parameters
        ----------
        data : path, glob or open file
        path : path
            A CSV, TSV or Parquet file.
        interval : float, optional
            Also write an interval of this `kind` at this level.
        kind, rearrange, unseen, original_scale, **reading
            As in `predict` and `predict_interval`.
        """
        if not is_file(data):
            raise OptionError(
                "write_predictions copies a file. For a table in memory, save what predict returns."
            )
        if interval is None and kind != "prediction":
            raise OptionError("kind goes with interval, such as interval=0.95.")
        check_format(output := expanded(path))
        predictor = self.predictor_for(original_scale)
        predicted = predictor.predicted_file(data, interval, kind, rearrange, unseen, reading)
        refuse_overwriting(output, [*self.result.inputs, *predicted.rows.header.paths])
        predicted.write(output)
        predicted.rows.warn_of_rows_left_out()

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        frequencies: Any = None,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """MSE, RMSE, MAE and R², and for quantiles the pinball loss and coverage.

        With several quantiles, `mean_pinball` is that loss averaged over them. A row is scored if
        it has a target and a prediction. `weights` and `frequencies` are as in `gradfit.fit`, and
        apply only if they are given here.

        `y` is needed only if the model's target was an array. With `original_scale` the scores
        are of the target's column, with its transform undone, and any `y` is on that scale.
        """
        beside = {"target": y, "weights": weights, "frequencies": frequencies}
        return self._scores_on(data, beside, unseen, reading, original_scale, by_group=False)

    def evaluate_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        y: Any = None,
        frequencies: Any = None,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """The `coverage` of the prediction intervals, and their mean `width`.

        `below` and `above` are the shares of the targets that miss on each side. Each row counts
        once whatever its weight, or as often as `frequencies` says.

        Examples
        --------
        >>> import gradfit
        >>> model = gradfit.fit(gradfit.datasets.homes(), "price", calibrate=0.2)
        >>> model.evaluate_interval(gradfit.datasets.homes(seed=1), 0.8)["coverage"].round(1).item()
        0.8
        """
        beside = {"target": y, "frequencies": frequencies}
        return self._coverage_on(
            data, beside, level, unseen, reading, original_scale, by_group=False
        )

    def _scores_on(
        self,
        data: Any,
        beside: dict[str, Any],
        unseen: str | None,
        reading: dict[str, Any],
        original_scale: bool,
        by_group: bool,
    ) -> pd.DataFrame:
        predictor = self.predictor_for(original_scale)
        found = predictor.evaluate(data, beside, unseen, reading, by_group=by_group)
        return self._score_frame({evaluation.group: evaluation.scores for evaluation in found})

    def _coverage_on(
        self,
        data: Any,
        beside: dict[str, Any],
        level: float | None,
        unseen: str | None,
        reading: dict[str, Any],
        original_scale: bool,
        by_group: bool,
    ) -> pd.DataFrame:
        level = usual_level(self.quantiles) if level is None else level
        predictor = self.predictor_for(original_scale)
        found = predictor.evaluate(data, beside, unseen, reading, level, by_group)
        frame = pd.DataFrame([evaluation.interval for evaluation in found])
        return self._labelled(frame, [evaluation.group for evaluation in found])

    def _score_frame(self, by_group: Mapping[int | None, list[Score]]) -> pd.DataFrame:
        scores = [asdict(score) for scores in by_group.values() for score in scores]
        frame = pd.DataFrame(scores, columns=[field.name for field in fields(Score)])
        if len(self.quantiles) > 1:
            means = ((own, mean_pinballs(own)) for own in by_group.values())
            frame["mean_pinball"] = [mean[score.set] for own, mean in means for score in own]
        if scores and not self.quantiles:
            frame = frame.drop(columns=["quantile", "pinball", "coverage"])
        groups = [group for group, scores in by_group.items() for _ in scores]
        return self._labelled(frame.astype({"r2": float}), groups)

    def _labelled(self, frame: pd.DataFrame, groups: Groups) -> pd.DataFrame:
        """A grouped model puts the label of each row's group in front."""
        return frame

    def _at_quantiles(self) -> str:
        return f" at quantile {', '.join(map(str, self.quantiles))}" if self.quantiles else ""
