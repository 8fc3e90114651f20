"""Average marginal effects and predictions, with errors by the delta method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from gradfit.design.marginal.inputs import (
    Input,
    absorbed_by,
    inputs_of,
    level_name,
    with_steps_as_columns,
)
from gradfit.design.marginal.products import Sums
from gradfit.design.marginal.settings import grid_of, name_among
from gradfit.errors import GradfitError, InferenceWarning, OptionError, warn
from gradfit.inference.combinations import Combination, Estimate
from gradfit.inference.restrictions import as_list
from gradfit.options import checked_level
from gradfit.results.grouped_result import AnyResult, typed_levels
from gradfit.results.marginal.frames import frame_of, in_groups
from gradfit.results.marginal.question import Question, Subject, Totals
from gradfit.results.marginal.rows import GivenRows, Task, fitted_rows
from gradfit.results.predictor import Predictor
from gradfit.results.result import Result
from gradfit.tables.column import DAY_MS, Column
from gradfit.text import distinct_from, listed, nearest_or_all, shown

PREDICTION = "prediction"


class Request(NamedTuple):
    """The arguments of `effects`, as the user gave them."""

    columns: Any
    at: Any
    data: Any
    weights: Any
    level: float
    original_scale: bool
    reading: Mapping[str, Any]


class _Group:
    """The questions about one result, and their totals once those are known."""

    def __init__(
        self, fitted: Result, subject: Subject, names: list[str] | None, original_scale: bool
    ) -> None:
        self.fitted, self.subject = fitted, subject
        self._is_linear = not (original_scale and (subject.result.inverse or fitted.recipe.scale))
        self._coefficients, has_intercept = fitted.coefficients, fitted.recipe.intercept
        # These flags are for the intercept, whether or not there is one, and then for each term.
        self._is_absent = np.append(not has_intercept, np.isin(fitted.terms, fitted.redundant))
        unknown = np.isnan(self._coefficients.estimates[0])
        self._lacks_estimate = unknown if has_intercept else np.append(False, unknown)
        self.undefined: dict[str, None] = {}
        _refuse_unknown_levels(subject)
        self.asked = [Question(subject, one, self._is_linear) for one in _inputs(subject, names)]
        # A gradient on another scale has every term, so it cannot show which an effect rests on.
        self._twins = {
            question: Question(subject, question.input)
            for question in self.asked
            if question.input and question.by_row and (fitted.redundant or fitted.unidentified)
        }
        questions = [*self.asked, *self._twins.values()]
        self.totals = {one: one.without_rows() for one in questions if not one.needs}
        self.task = Task(fitted, subject, [one for one in questions if one.needs])

    def take_fitted_rows(self) -> None:
        """Without the rows themselves, a model may have saved their average effects."""
        if self.task.questions and (blocks := fitted_rows(self.fitted)) is not None:
            return self.take(self.task.on_fitted(blocks).totals)
        saved = {} if self.subject.grid else self.fitted.averages
        for question in self.task.questions:
            if question.by_row or not question.input or question.input.name not in saved:
                subject = "prediction"
                if question.input:
                    subject = f"effect of {shown(question.input.name)}"
                raise OptionError(
                    f"The {subject} depends on {listed(sorted(question.needs))}, and this model "
                    "does not hold its training rows. Give the table to average over, as data or "
                    "as FILE on the command line, or set those columns with at."
                )
            self.totals[question] = Totals(1.0, Sums(*saved[question.input.name]))

    def take(self, totals: Sequence[Totals]) -> None:
        if self.task.questions and not totals:
            raise GradfitError("The table has no complete row to average over.")
        self.totals.update(zip(self.task.questions, totals, strict=True))

    def estimates(self, level: float) -> list[Estimate]:
        """Return a row for each point of the grid, each fit and each effect, in that order."""
        result = self.subject.result
        order = -1 if result.inverse and result.inverse.is_decreasing else 1
        fits = list(zip(range(len(result.fits))[::order], result.predicted_fits, strict=True))
        return [
            Estimate(label, fit.quantile, numbers)
            for point, (k, fit), question in product(range(self.subject.points), fits, self.asked)
            for label, numbers in self._rows(question, point, k, level)
        ]

    def _rows(
        self, question: Question, point: int, k: int, level: float
    ) -> Iterator[tuple[str, tuple[float, ...]]]:
        one, recipe = question.input, self.subject.recipe
        answers = linear = self._answers(question, point, k)
        if twin := self._twins.get(question):
            linear = self._answers(twin, point, k)
        labels = one.labels if one else [PREDICTION]
        for label, (value, gradient), (_, support) in zip(labels, answers, linear, strict=True):
            if not math.isfinite(value):
                self.undefined[label] = None
            if one and self._lacks_estimate[support.keys].any():
                value = math.nan
            kept = ~self._is_absent[gradient.keys]
            places, slopes = gradient.keys[kept] - (not recipe.intercept), gradient.values[kept]
            whole = Combination(value, np.full(len(places), k), places, slopes, self._is_linear)
            row = whole.row(self._coefficients, level)
            has_errors = not (question.by_row and recipe.effects)
            yield label, row if has_errors else (row[0], *[math.nan] * len(row[1:]))

    def _answers(self, question: Question, point: int, k: int) -> list[tuple[float, Sums]]:
        """Return the value and the gradient of each of an input's effects, at one point and fit."""
        (weight, gradients, values), coefs = self.totals[question], self.subject.coefs
        count = len(question.input.levels) if question.input and question.input.levels else 1
        answers = []
        for j in range(point * count, (point + 1) * count):
            row = j if values is None else j * len(coefs) + k
            places, sums = gradients.row(row, self.subject.width)
            value = coefs[k, places] @ sums if values is None else values[j, k]
            scale = 1 / weight if weight else math.nan
            answers.append((float(value * scale), Sums(places, sums * scale)))
        if not (question.input and question.input.levels):
            return answers
        base, (places, slopes) = answers[0]
        return [(value - base, Sums.of([own, (places, -slopes)])) for value, own in answers[1:]]


def marginal_frame(
    fitted: AnyResult, predictor: Predictor, request: Request
) -> tuple[pd.DataFrame, list[int]]:
    """Return the frame, and the group of each of its rows. `predictor` has the scale."""
    level, results = checked_level(request.level), predictor.result.results
    if request.data is None and (request.weights is not None or request.reading):
        given = "weights" if request.weights is not None else next(iter(request.reading))
        raise OptionError(f"effects takes {given} only with data, as an option for its rows.")
    inputs = {
        name: one for group in results.values() for name, one in inputs_of(group.recipe).items()
    }
    steps = [name for name, one in inputs.items() if one.step]
    grid = {} if request.at is None else grid_of(request.at, predictor.recipe, steps)
    points = len(next(iter(grid.values())).values) if grid else 1
    names = None
    if request.columns is not None:
        known = dict.fromkeys([*predictor.recipe.inputs, *inputs, PREDICTION])
        if not (names := [name_among(name, known) for name in as_list(request.columns)]):
            raise OptionError("The list of columns is empty.")

    def asked(k: int) -> _Group:
        subject = Subject(results[k], grid, points)
        group = _Group(fitted.results[k], subject, names, request.original_scale)
        if request.data is None:
            group.take_fitted_rows()
        return group

    groups = in_groups(fitted, results, asked)
    tasks = {k: group.task for k, group in groups.items() if group.task.questions}
    rows, are_fitted = sum(task.fitted.data.rows for task in tasks.values()), True
    if tasks and request.data is not None:
        table = GivenRows(predictor, request.data, request.weights, request.reading)
        tallies, are_fitted = table.tallies(tasks)
        rows = sum(tally.rows for tally in tallies.values())

    def answered(k: int) -> list[Estimate]:
        if k in tasks and request.data is not None:
            groups[k].take(tallies[k].totals)
        return groups[k].estimates(level)

    found = in_groups(fitted, groups, answered)
    if undefined := {label: None for group in groups.values() for label in group.undefined}:
        warn(
            f"{listed(undefined)} is infinite or not defined in some row, as the slope of sqrt(x) "
            "is at zero, so it has no average. Set the column with at, or leave out those rows.",
            InferenceWarning,
        )
    frame, labels = frame_of(found)
    if any(map(_has_other_scale, fitted.results.values())):
        scale = attrgetter("target" if request.original_scale else "fitted_target")
        frame["scale"] = [scale(results[k]) for k in labels]
    places = [j * points // len(own) for own in found.values() for j in range(len(own))]
    for j, (title, name) in enumerate(zip(distinct_from([*grid], [*frame]), grid, strict=True)):
        frame.insert(j, title, _typed(grid[name])[places])
    if tasks:
        frame.attrs |= {"rows": rows, "are_fitted": are_fitted}
    return frame, labels


def _has_other_scale(result: Result) -> bool:
    target = result.recipe.target
    return bool(result.recipe.scale or (target and not target.source.is_column))


def _typed(column: Column) -> np.ndarray:
    match column.kind:
        case "text":
            return np.array(typed_levels(list(column.levels)))[column.values.astype(np.int64)]
        case "date":
            return np.round(column.on_own_clock().values * DAY_MS).astype("datetime64[ms]")
    return column.values.astype(bool if column.kind == "flag" else float)


def _inputs(subject: Subject, names: list[str] | None) -> Iterator[Input | None]:
    """None stands for the prediction. A column with no effect of its own stands for its steps."""
    recipe, inputs = subject.recipe, subject.inputs
    if names is None:
        yield from [None] * bool(subject.grid)
        yield from (one for one in inputs.values() if not absorbed_by(recipe, one))
        return
    for name in names:
        meant = [one for one in inputs.values() if one.step and name in one.step.columns]
        meant = [inputs[name]] if name in inputs else meant
        if any(absorbed_by(recipe, one) for one in meant or [Input(name, ("",))]):
            raise OptionError(
                f"{shown(name)} marks fixed effects, whose levels have no standard errors. See "
                "their values in fixed_effects()."
            )
        if not meant and name != PREDICTION:
            raise OptionError(f"The terms give {shown(name)} no effect of its own.")
        yield from meant
        yield from [None] * (not meant)


def _refuse_unknown_levels(subject: Subject) -> None:
    recipe, grid = subject.recipe, subject.grid
    if not grid:
        return
    batch = subject.batch(grid, subject.points, lambda row: "in at")._replace(refuses_unseen=False)
    for name in recipe.clocks.keys() & grid:
        recipe.clocks[name].refuse_other_zones(name, grid[name], batch.place)
    for part in recipe.parts:
        if (
            part.levels
            and (source := with_steps_as_columns(part.source, grid)).columns.keys() <= grid.keys()
        ):
            replace(part, source=source).evaluate(batch)
            for level, *_ in batch.unknown.values():
                advice = nearest_or_all(level, part.levels)
                raise OptionError(
                    f"In at, {shown(level_name(part.source))} has no level {shown(level)}. {advice}"
                )
    for effect in recipe.effects:
        if all(source.columns.keys() <= grid.keys() for source in effect.sources):
            effect.codes(batch)
            for name, (level, *_) in batch.unknown.items():
                raise OptionError(
                    f"In at, the fixed effect {shown(name)} has no level {shown(level)}."
                )
