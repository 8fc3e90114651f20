"""What a model does with new rows, whether it is one model or one for each group."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from gradfit.design.matrix import Design
from gradfit.design.new_rows import NewRows
from gradfit.design.terms.recipe import Matrix, Recipe
from gradfit.errors import OptionError
from gradfit.inference.intervals import usual_level
from gradfit.inference.scores import Score, scores_from
from gradfit.results.predicted_file import PredictedFile
from gradfit.results.prediction import (
    IntervalScore,
    interval_at,
    interval_names,
    interval_score,
    interval_tally,
    point_at,
)
from gradfit.results.result import Record
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.collections import example_of, is_dask, lazily
from gradfit.runtime.files import expanded, refuse_overwriting
from gradfit.tables.files.writing import check_format
from gradfit.tables.table import Table

Work = Callable[[Record, Matrix, int], Floats]  # Some columns for the n rows of a design.
Scored = Callable[[Record, Design], Any]


class Evaluation(NamedTuple):
    group: int | None  # Its place, or None for all the rows.
    scores: list[Score]
    interval: IntervalScore | None


class Predictor(ABC):
    target: str
    quantiles: list[float]
    _recipe: Recipe  # By which new rows are read.
    _example: Record  # Any of the records. They have the same target and quantiles.
    _inputs: Sequence[Path]

    @abstractmethod
    def _values(self, rows: NewRows, unseen: str, work: Work) -> Callable[[Table], Floats]:
        """The function that gives `work` for a table's complete rows, and NaN for the others."""

    @abstractmethod
    def _scored(self, rows: NewRows, unseen: str, work: Scored) -> list[tuple[int, Any]]:
        """The results on slices of the complete rows, each with the place of its group."""

    @property
    def prediction_names(self) -> list[str]:
        """They name the left side, so `log(wage)` shows that logs are predicted."""
        return [f"predicted_{self.target}_q{level}" for level in self.quantiles] or [
            f"predicted_{self.target}"
        ]

    def predict(
        self, data: Any, *, rearrange: bool = True, unseen: str = "error", **reading: Any
    ) -> pd.Series | pd.DataFrame:
        """One prediction for each row, in order, and NaN where a value is missing.

        Parameters
        ----------
        data : anything that `gradfit.fit` takes
        rearrange : bool, default True
            Sort each row's quantiles, so that they never cross. False gives the lines as fitted.
        unseen : {"error", "empty"}, default "error"
            What a level that was not in the training rows gives, or a group that has no model.
        **reading
            `na`, `sheet`, `decimal`, `date_order`, `first_year`, `encoding`, `keep_totals` and
            `memory`, as in `gradfit.fit`.

        Returns
        -------
        A pandas Series, or for several quantiles a frame with a column for each. For a Dask
        collection it is one too, and nothing is computed yet.
        """
        work = partial(point_at, rearrange=rearrange)
        return self._for_rows(data, unseen, reading, work, self.prediction_names)

    def predict_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        kind: str = "prediction",
        unseen: str = "error",
        **reading: Any,
    ) -> pd.DataFrame:
        """The columns `lower` and `upper` for each row.

        Parameters
        ----------
        data, unseen, **reading
            As in `predict`.
        level : float, optional
            By default the span of the fitted quantiles, or else 0.9; for confidence, 0.95.
        kind : {"prediction", "confidence"}, default "prediction"
            For a new row's target, or for the fitted mean or quantile. A prediction interval is
            conformal if the model was fitted with `calibrate`. Otherwise it lies between two
            fitted quantiles, or for least squares assumes normal noise of one size. A confidence
            interval for several quantiles has two columns for each, such as `lower_q0.1`.

        Examples
        --------
        >>> import gradfit
        >>> homes = gradfit.datasets.homes()
        >>> model = gradfit.fit(homes, "price", quantile=[0.05, 0.95], calibrate=0.2)
        >>> list(model.predict_interval(homes, 0.9))
        ['lower', 'upper']
        """
        work = self._intervals(level, kind, unseen)
        return self._for_rows(data, unseen, reading, work, interval_names(self._example, kind))

    def write_predictions(
        self,
        data: str | os.PathLike[str],
        path: str | os.PathLike[str],
        *,
        interval: float | None = None,
        kind: str = "prediction",
        rearrange: bool = True,
        unseen: str = "error",
        **reading: Any,
    ) -> None:
        """Copy a file with the predictions as new columns, in blocks, as `gradfit predict` does.

        Parameters
        ----------
        data : path or glob
        path : path
            A CSV, TSV or Parquet file.
        interval : float, optional
            Also write an interval of this `kind` at this level.
        kind, rearrange, unseen, **reading
            As in `predict` and `predict_interval`.
        """
        if not isinstance(data, str | os.PathLike):
            raise OptionError(
                "write_predictions copies a file. For a table in memory, save what predict returns."
            )
        if interval is None and kind != "prediction":
            raise OptionError("kind goes with interval, such as interval=0.95.")
        check_format(output := expanded(path))
        predicted = self._predicted(data, interval, kind, rearrange, unseen, reading)
        refuse_overwriting(output, [*self._inputs, *predicted.rows.header.paths])
        predicted.write(output)

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        unseen: str = "error",
        **reading: Any,
    ) -> pd.DataFrame:
        """MSE, RMSE, MAE and R² on complete rows, and for quantiles the pinball loss and coverage.

        `y` is needed only if the model's target was an array.
        """
        (found,) = self._evaluated(data, y, weights, unseen, reading)
        return score_frame(found.scores)

    def evaluate_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        y: Any = None,
        unseen: str = "error",
        **reading: Any,
    ) -> pd.DataFrame:
        """The `coverage` of the prediction intervals on complete rows, and their mean `width`.

        `below` and `above` are the shares of the targets that miss on each side. Each row counts
        once, whatever its weight.

        Examples
        --------
        >>> import gradfit
        >>> model = gradfit.fit(gradfit.datasets.homes(), "price", calibrate=0.2)
        >>> model.evaluate_interval(gradfit.datasets.homes(seed=1), 0.8)["coverage"].round(1).item()
        0.8
        """
        return interval_frame(self._evaluated(data, y, None, unseen, reading, self._level(level)))

    def _level(self, level: float | None) -> float:
        return usual_level(self.quantiles) if level is None else level

    def _intervals(self, level: float | None, kind: str, unseen: str) -> Work:
        """Any refusal comes at once, before rows are read."""
        work = partial(interval_at, level=level, kind=kind)
        on_no_rows(work, self._example)
        return work

    def _evaluated(
        self,
        data: Any,
        y: Any,
        weights: Any,
        unseen: str,
        reading: dict[str, Any],
        level: float | None = None,
        by_group: bool = False,
    ) -> list[Evaluation]:
        """In one pass. With a `level`, the prediction intervals are scored too."""
        intervals = None if level is None else self._intervals(level, "prediction", unseen)
        rows = NewRows(self._recipe, data, unseen, reading, target=y, weights=weights)
        tallies: dict[Any, list[Any]] = {}
        for k, pair in self._scored(rows, unseen, partial(_tallied, intervals)):
            tallies.setdefault(k if by_group else None, []).append(pair)
        weighed = {k: pairs for k, pairs in tallies.items() if any(own.weight for own, _ in pairs)}
        return [
            Evaluation(
                k,
                scores_from("data", self._example.fits, [own for own, _ in pairs]),
                None if level is None else interval_score(level, [own for _, own in pairs]),
            )
            for k, pairs in sorted((weighed or tallies).items())
        ]

    def _predicted(
        self,
        file: Any,
        level: float | None,
        kind: str,
        rearrange: bool,
        unseen: str,
        reading: dict[str, Any],
    ) -> PredictedFile:
        names = self.prediction_names
        works: list[Work] = [partial(point_at, rearrange=rearrange)]
        if level is not None:
            works.append(self._intervals(level, kind, unseen))
            names += [
                f"predicted_{self.target}_{own}" for own in interval_names(self._example, kind)
            ]
        rows = NewRows(self._recipe, file, unseen, reading)
        return PredictedFile(rows, names, self._values(rows, unseen, partial(_beside, works)))

    def _for_rows(
        self,
        data: Any,
        unseen: str,
        reading: dict[str, Any],
        work: Work,
        names: list[str],
        is_part: bool = False,
    ) -> Any:
        """`work` for the complete rows, and NaN for the others."""
        recipe = self._recipe
        if is_dask(data):
            each = partial(self._for_rows, unseen=unseen, reading=reading, work=work, names=names)
            each = partial(each, is_part=data.npartitions > 1)
            return lazily(data, each, each(example_of(data)))
        rows = NewRows(recipe, data, unseen, reading)
        blocks = list(rows.map(self._values(rows, unseen, work), recipe.inputs))
        values = blocks[0] if len(blocks) == 1 else np.vstack([np.empty((0, len(names))), *blocks])
        if is_part:
            rows.refuse_guesses()
        frame = pd.DataFrame(values, rows.header.parts[0].index, names, copy=False)
        return frame if len(names) > 1 else frame.iloc[:, 0]


def on_no_rows(work: Work, record: Record) -> Floats:
    return work(record, [np.empty(0)] * len(record.terms), 0)


def _beside(works: list[Work], record: Record, X: Matrix, n: int) -> Floats:
    return np.hstack([work(record, X, n) for work in works])


def _tallied(intervals: Work | None, record: Record, rows: Design) -> tuple[Any, Any]:
    return rows.tallies(record.fits), intervals and interval_tally(
        rows.y, intervals(record, rows.X, len(rows.y))
    )


def interval_frame(found: list[Evaluation]) -> pd.DataFrame:
    return pd.DataFrame([own.interval for own in found])


def score_frame(scores: list[Score]) -> pd.DataFrame:
    frame = pd.DataFrame(map(asdict, scores), columns=list(Score.__dataclass_fields__))
    squares = bool(scores) and scores[0].quantile is None
    return frame.drop(columns=["quantile", "pinball", "coverage"] * squares).astype({"r2": float})
