"""Sum the questions of each group over its fitted rows, or over the rows of a table."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.account import ARRAY_WEIGHTS, TRAIN
from gradfit.design.extras import read_extras
from gradfit.design.matrix import Selection, new_columns, plotted_rows, predictions_at
from gradfit.design.new_rows import reading_for, slice_rows
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.term import refuse_infinite_columns
from gradfit.design.terms.unseen import Unseen, UnseenRows
from gradfit.design.training_rows import rows_chosen
from gradfit.errors import (
    DataError,
    GradfitError,
    InferenceWarning,
    OptionError,
    UnseenWarning,
    warn,
)
from gradfit.losses.families import CUSTOM
from gradfit.results.grouped_result import GroupedResult, first_of
from gradfit.results.marginal.question import Question, Subject, Totals
from gradfit.results.predictor import Predictor
from gradfit.results.result import Result
from gradfit.results.routing import Router
from gradfit.runtime.arrays import Floats
from gradfit.tables.block import Block
from gradfit.tables.block_store import Blocks, Held, Wanted
from gradfit.tables.opening import is_array, is_file, open_table
from gradfit.text import counted

# Rows are those of a fit if they give its loss to this share, or to this share of a row's size.
LOSS_TOLERANCE, ROUNDING = 1e-8, 1e-11


@dataclass
class Tally:
    """The totals of some questions over some rows."""

    rows: int = 0
    totals: list[Totals] = field(default_factory=list)
    unseen: UnseenRows = field(default_factory=UnseenRows)

    @classmethod
    def of(cls, parts: Iterable[Tally]) -> Tally:
        whole = cls()
        for part in parts:
            pairs = map(Totals.plus, whole.totals, part.totals, strict=True)
            whole.totals = list(pairs) if whole.rows and part.rows else whole.totals or part.totals
            whole.rows += part.rows
            whole.unseen.add(part.unseen.rows, part.unseen.levels)
        return whole


class Task(NamedTuple):
    """The questions about one group that need rows."""

    fitted: Result  # This is as it was fitted, and the subject may be on the original scale.
    subject: Subject
    questions: list[Question]

    @property
    def needs(self) -> set[str]:
        return {name for question in self.questions for name in question.needs}

    def on_fitted(self, blocks: Blocks[Selection]) -> Tally:
        return Tally.of(blocks.map(self._on_block))

    def _on_block(self, rows: Selection) -> Tally:
        return Tally.of(map(self.tally, _slices(rows, self.fitted.recipe)))

    def tally(self, rows: Selection) -> Tally:
        weights = _weights(rows)
        batch = self.subject.batch(rows.columns, rows.n, rows.place)
        return Tally(rows.n, [question.totals(batch, weights) for question in self.questions])


def _weights(rows: Selection) -> Floats:
    return np.ones(rows.n) if (weights := rows.weights) is None else weights


def _slices(rows: Selection, recipe: Recipe) -> Iterator[Selection]:
    """Yield a few rows at a time, filled, and with any labelled codes as the recipe has them."""
    columns = {
        name: column.as_numbers() if recipe.variables[name].kind == "number" else column
        for name, column in rows.columns.items()
        if name in recipe.variables
    }
    rows, size = replace(rows, columns=columns), slice_rows(recipe)
    for start in range(0, rows.n, size):
        some = rows if rows.n <= size else rows.at(np.arange(start, min(start + size, rows.n)))
        yield some.filled(recipe)


def fitted_rows(result: Result) -> Blocks[Selection] | None:
    """Return the rows that a fresh model keeps. It may share them with the user's own arrays."""
    is_private = result.inputs and ARRAY_WEIGHTS not in (
        result.data.weights,
        result.data.frequencies,
    )
    if (blocks := result.training.rows) is None or is_private:
        return blocks
    sample = result.training.samples.get(TRAIN)
    if sample and isinstance(blocks, Held) and not result.data.frequencies:
        picks = plotted_rows(blocks.block.n, len(sample.y))
        pairs = ((column, blocks.block.columns[name]) for name, column in sample.columns.items())
        if not all(np.array_equal(a.values, b.values[picks], equal_nan=True) for a, b in pairs):
            raise _changed()
    with suppress(DataError):
        if _give_the_loss(result, blocks):
            return blocks
    raise _changed()


def _changed() -> DataError:
    return DataError(
        "The training table has changed since the fit, so its rows are no longer those that were "
        "fitted. Give the rows to average over as data."
    )


def _give_the_loss(result: Result, blocks: Blocks[Selection]) -> bool:
    """A fit's loss is a checksum of its rows, which cost the fit nothing."""
    fit, recipe = result.fits[0], result.recipe
    criterion = result.training.criterion or fit.criterion
    if criterion.family is CUSTOM and criterion.user_loss is None:
        return False

    def sums(rows: Selection) -> Floats:
        found = np.zeros(4)
        for design in (some.design(recipe) for some in _slices(rows, recipe)):
            y, centres = design.response, predictions_at(design.X, len(design.y), [fit])[:, 0]
            slack = ROUNDING * (abs(y) + abs(centres) + abs(fit.intercept))
            losses = criterion.values(residuals := y - centres)
            rounding = abs(criterion.values(residuals + np.copysign(slack, residuals)) - losses)
            weights = np.ones(len(y)) if design.weights is None else design.weights
            found += np.array([len(y), weights.sum(), weights @ losses, weights @ rounding])
        return found

    n, weight, loss, rounding = sum(blocks.map(sums), np.zeros(4))
    tolerance = rounding + LOSS_TOLERANCE * abs(loss)
    return bool(n == result.data.rows and abs(loss - weight * fit.loss) <= tolerance)


class GivenRows:
    """A table that the user gave. If it is the training table, only the fitted rows count."""

    def __init__(
        self, predictor: Predictor, data: Any, weights: Any, reading: Mapping[str, Any]
    ) -> None:
        self._predictor, self._result, first = (
            predictor,
            predictor.result,
            first_of(predictor.result),
        )
        self._by = tuple(self._result.by) if isinstance(self._result, GroupedResult) else ()
        settings = reading_for(predictor.recipe, reading, is_file(data))
        labels = (*settings.as_text, *(first.row_choices.clusters if first.row_choices else ()))
        settings = replace(settings, keep_rows=False, as_text=labels)
        self._table, self._beside = open_table(data, settings, {"weights": weights})
        find, account = self._table.header.find, first.data
        if weights is None:
            self._beside["weights"] = account.weights and find(account.weights)
        self._beside["frequencies"] = account.frequencies and find(account.frequencies)
        self._beside = {name: given for name, given in self._beside.items() if given is not None}
        self._lacks_weights = any(
            getattr(account, name) and name not in self._beside
            for name in ("weights", "frequencies")
        )

    def tallies(self, tasks: Mapping[int, Task]) -> tuple[dict[int, Tally], bool]:
        """Return each group's tally, and whether its rows are the fitted ones."""
        account, header = self._result.data, self._table.header
        records = account.rows_read - header.skipped.total()
        is_part = account.rows < records
        if is_part and not self._lacks_weights and header.n in (0, records):
            with suppress(GradfitError):  # Another table may lack what chose the rows.
                if found := self._on_fitted(tasks):
                    return found, True
        n, found = self._on_all(tasks)
        if n == records and (is_part or self._lacks_weights):
            cause = "lacks its weights" if self._lacks_weights else "is not known to be the same"
            is_equal = self._lacks_weights and not self._beside
            warn(
                f"{header.source} has as many rows as the training table but {cause}, so the "
                f"average is over all its complete rows{', equally' * is_equal}. The "
                f"model was fitted to {counted(account.rows, 'row')}.",
                InferenceWarning,
            )
        return found, False

    def _on_fitted(self, tasks: Mapping[int, Task]) -> dict[int, Tally] | None:
        first, result = next(iter(tasks.values())).fitted, self._result
        if first.row_choices is None or first.recipe.target is None:
            return None
        instruments = first.recipe.instruments.variables if first.recipe.instruments else {}
        recipe = replace(first.recipe, variables=self._predictor.recipe.variables | instruments)
        by = tuple(map(self._table.header.resolve, self._by))
        choices, found = first.row_choices.repeated(recipe, by=by, **self._beside), {}
        labels = result.labels if isinstance(result, GroupedResult) else [()]
        groups = {labels[k]: k for k in tasks}
        for label, blocks in rows_chosen(self._table, choices):
            if (k := groups.get(label)) is not None:
                if not _give_the_loss(tasks[k].fitted, blocks):
                    return None
                found[k] = tasks[k].on_fitted(blocks)
        return found if len(found) == len(tasks) else None

    def _on_all(self, tasks: Mapping[int, Task]) -> tuple[int, dict[int, Tally]]:
        """A row counts if it has each input that the table has, but for those that are set."""
        header, recipe = self._table.header, self._predictor.recipe
        fixed = {name for task in tasks.values() for name in task.subject.grid}
        needs = {name for task in tasks.values() for name in task.needs}
        names = [n for n in recipe.inputs if n in needs or (n not in fixed and header.find(n))]
        named = [given for given in self._beside.values() if isinstance(given, str)]
        if not self._table.in_memory and any(map(is_array, self._beside.values())):
            raise OptionError("Rows that are read in blocks need their weights as a column.")
        read = list(dict.fromkeys(map(header.resolve, [*names, *named, *self._by])))
        work = partial(_on_block, tasks, self._predictor.router, names, self._beside)
        sizes, parts = zip(
            (0, {}),
            *self._table.map(work, Wanted(read, recipe.categories(header.find))),
            strict=True,
        )
        found = {k: Tally.of(part[k] for part in parts if k in part) for k in tasks}
        if (unseen := Tally.of(Tally(unseen=one.unseen) for one in found.values()).unseen).rows:
            warn(
                f"The average leaves out {counted(unseen.rows, 'row')} with a level that no "
                f"training row has: {unseen.named}.",
                UnseenWarning,
            )
        if not any(one.rows for one in found.values()):
            raise DataError(f"{header.source} has no complete row to average over.")
        return sum(sizes), found


def _on_block(
    tasks: Mapping[int, Task],
    router: Router | None,
    names: list[str],
    beside: Mapping[str, Any],
    block: Block,
) -> tuple[int, dict[int, Tally]]:
    extras, found = read_extras(beside, block), {}
    routes = router.routes(block, Unseen("empty"), names) if router else [(0, None, block)]
    for k, picks, part in routes:
        if task := tasks.get(k):
            recipe = task.subject.recipe
            columns = new_columns(part, recipe, [n for n in names if n in recipe.variables])
            own = extras if picks is None else {name: one[picks] for name, one in extras.items()}
            rows = Selection(part.n, part.place, columns, own)
            is_usable = ~rows.missing(complete=recipe.optional)[0]
            is_usable &= _weights(rows) > 0
            slices = _slices(rows.at(np.flatnonzero(is_usable)), recipe)
            found[k] = Tally.of(_on_known_levels(task, some) for some in slices)
    return block.n, found


def _on_known_levels(task: Task, rows: Selection) -> Tally:
    """Leave out the rows that have a level for which the model has no coefficient."""
    refuse_infinite_columns(rows.columns, rows.place)
    recipe, unseen, read = task.subject.recipe, Unseen("empty"), rows.columns.keys()
    effects = recipe.effects if any(question.by_row for question in task.questions) else ()
    checks = replace(
        recipe,
        factors=[one for one in recipe.factors if one.source.columns.keys() <= read],
        terms=[],
        effects=tuple(e for e in effects if all(s.columns.keys() <= read for s in e.sources)),
        clocks={name: clock for name, clock in recipe.clocks.items() if name in read},
        shares=None,
    )
    _, is_lost = checks.design(rows.columns, rows.n, rows.place, unseen)
    known = rows.at(np.flatnonzero(~is_lost))
    return replace(task.tally(known) if known.n else Tally(), unseen=unseen.levels)
