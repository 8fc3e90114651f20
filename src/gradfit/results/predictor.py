"""Apply a result to new rows, whether it is one result or one for each group."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from gradfit.design.matrix import Design
from gradfit.design.new_rows import NewRows
from gradfit.inference.scores import Score, Tally, scores_from, tally
from gradfit.results import outputs
from gradfit.results.coverage import IntervalScore, interval_tally
from gradfit.results.grouped_result import AnyResult, first_of
from gradfit.results.original_scale import undone
from gradfit.results.outputs import Output
from gradfit.results.predicted_file import PredictedFile
from gradfit.results.result import Result
from gradfit.results.routing import Router
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.collections import example_of, is_dask, lazily
from gradfit.tables.block import Block


class Evaluation(NamedTuple):
    group: int | None  # It is None for all the rows together.
    scores: list[Score]
    interval: IntervalScore | None
    notes: list[str]  # These are about reading the table.


class _Tallies(NamedTuple):
    """What the scores need of one slice of rows."""

    points: Tally
    intervals: Floats


class Predictor:
    """The rows, and the options for reading them, are as the user gave them."""

    def __init__(self, result: AnyResult) -> None:
        self.result, self._first = result, first_of(result)
        self.router = None if isinstance(result, Result) else Router(result)
        self.recipe = (self.router or self._first).recipe  # New rows are read by this recipe.

    def predict(
        self,
        data: Any,
        output: Output,
        unseen: str | None,
        reading: dict[str, Any],
        is_partition: bool = False,
    ) -> pd.Series | pd.DataFrame:
        """Return the output for the complete rows, and NaN for the others."""
        if is_dask(data):
            each = partial(self.predict, output=output, unseen=unseen, reading=reading)
            each = partial(each, is_partition=data.npartitions > 1)
            return lazily(data, each, each(example_of(data)))
        rows, names = NewRows(self.recipe, data, unseen, reading), output.names
        blocks = list(rows.map(self._for_blocks(rows, output), self.recipe.inputs))
        values = blocks[0] if len(blocks) == 1 else np.vstack([np.empty((0, len(names))), *blocks])
        if is_partition:
            rows.refuse_guesses()
        rows.unseen.warn()
        rows.warn_of_rows_left_out()
        if len(names) == 1:
            return pd.Series(values[:, 0], rows.header.index, name=names[0], copy=False)
        return pd.DataFrame(values, rows.header.index, names, copy=False)

    def predicted_file(
        self,
        file: Any,
        level: float | None,
        kind: str,
        rearrange: bool,
        unseen: str | None,
        reading: dict[str, Any],
    ) -> PredictedFile:
        """With a `level`, intervals of this `kind` stand beside the predictions."""
        output = outputs.predictions(self.result, rearrange)
        if level is not None:
            intervals = outputs.intervals(self.result, level, kind, unseen)
            output = outputs.beside(output, intervals, f"predicted_{self._first.target}_")
        rows = NewRows(self.recipe, file, unseen, reading)
        return PredictedFile(rows, output.names, self._for_blocks(rows, output))

    def evaluate(
        self,
        data: Any,
        beside: dict[str, Any],
        unseen: str | None,
        reading: dict[str, Any],
        level: float | None = None,
        by_group: bool = False,
    ) -> list[Evaluation]:
        """Score the complete rows in one pass. With a `level`, score their intervals too."""
        intervals = None if level is None else outputs.intervals(self.result, level, unseen=unseen)
        rows = NewRows(self.recipe, data, unseen, reading, **beside)
        tallied = partial(_tally, intervals)
        if self.router:
            slices = rows.scored_by(partial(self.router.scored, rows.unseen, tallied))
        else:
            slices = [(0, tallies) for tallies in rows.scored(partial(tallied, self._first))]
        groups: dict[int, list[_Tallies]] = {}
        for group, tallies in slices:
            groups.setdefault(group if by_group else 0, []).append(tallies)
        # A group with no weight is passed over. If none has any, `scores_from` says so.
        weighted = [k for k, parts in groups.items() if any(part.points.weight for part in parts)]
        return [
            self._evaluation(k if by_group else None, groups[k], level, rows.header.notes)
            for k in sorted(weighted or groups)
        ]

    def _evaluation(
        self, group: int | None, parts: list[_Tallies], level: float | None, notes: list[str]
    ) -> Evaluation:
        scores = scores_from("data", self._first.predicted_fits, [part.points for part in parts])
        if level is None:
            return Evaluation(group, scores, None, notes)
        return Evaluation(
            group, scores, IntervalScore.of(level, [p.intervals for p in parts]), notes
        )

    def _for_blocks(self, rows: NewRows, output: Output) -> Callable[[Block], Floats]:
        if self.router:
            return partial(_of_data, partial(self.router.values, rows.unseen, output))
        compute = partial(output.compute, self._first)
        return partial(_of_data, rows.values(compute, self._first.fits))


def _of_data(predict: Callable[[Block], Floats], block: Block) -> Floats:
    """A total or a note has no values, and must not be predicted from those that fill them."""
    values = predict(block)
    if not_data := block.not_data:
        values[not_data] = np.nan
    return values


def _tally(intervals: Output | None, result: Result, rows: Design) -> _Tallies:
    predictions = undone(result, rows.predictions(result.fits), rows.columns, is_fitted=True)
    points = tally(result.predicted_fits, rows.y, predictions, rows.weights, rows.frequencies)
    if intervals is None:
        return _Tallies(points, np.empty(0))
    bounds = intervals.compute(result, rows.X, rows.columns)
    return _Tallies(points, interval_tally(rows.y, bounds, rows.frequencies))
