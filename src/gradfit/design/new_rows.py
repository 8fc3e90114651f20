"""New rows for a fitted recipe: open them, and work on each block in slices of bounded size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from gradfit.design.extras import read_extras
from gradfit.design.matrix import (
    Design,
    Selection,
    as_run,
    joined_samples,
    new_columns,
    plotted_rows,
    time_columns,
)
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import refuse_infinite_columns
from gradfit.design.terms.unseen import Policy, Unseen
from gradfit.errors import DataError, OptionError, warn
from gradfit.options import PredictionOptions, ReadingOptions
from gradfit.options.nearest import no_such_option
from gradfit.rows.coded_matrix import MIN_ROWS, CodedMatrix
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block
from gradfit.tables.block_store import Wanted
from gradfit.tables.cells.locale_format import MARKS
from gradfit.tables.layout.records import FURTHER_TABLE
from gradfit.tables.opening import ATTACHED, is_file, open_table
from gradfit.tables.reading import SPELLING_OPTIONS, Reading, na_spellings

# A plot of a table in several blocks shows this many rows of each.
PLOTTED_EACH = 200
# The design of one slice has about this many values.
SLICE_VALUES = 2_000_000
# A slice of plain columns has at least this many rows, since each column costs a few calls.
PLAIN_ROWS = 50_000

# This gives some columns of results for a design and the columns that it was made from.
type Compute = Callable[[CodedMatrix, Columns], Floats]


class NewRows:
    def __init__(
        self,
        recipe: Recipe,
        data: Any,
        unseen: str | None,
        reading: Mapping[str, Any],
        **beside: Any,
    ) -> None:
        """`beside` may have a `target`, `weights` and `frequencies`, as arrays or by name."""
        self._recipe, self.unseen = recipe, Unseen(policy_of(recipe, unseen))
        beside = {option: given for option, given in beside.items() if given is not None}
        self.table, self._beside = open_table(
            data, reading_for(recipe, reading, is_file(data)), beside
        )
        self.header = self.table.header

    def map[T](self, work: Callable[[Block], T], names: list[str]) -> Iterator[T]:
        """Work on each block, which has at least the columns that are named."""
        header = self.header
        names = list(dict.fromkeys(map(header.resolve, names))) or header.names[:1]
        return self.table.map(work, Wanted(names, self._recipe.categories(header.find)))

    def warn_of_rows_left_out(self) -> None:
        """Python shows no notes on new rows, so it must warn of any that get no prediction."""
        for note in self.header.notes:
            if note.startswith(FURTHER_TABLE):
                warn(note, UserWarning)

    def refuse_guesses(self) -> None:
        """One Dask partition among several cannot know what the others show."""
        for choices, _ in self.header.guesses:
            raise DataError(
                "A partition leaves in doubt how to read its numbers or dates. Say which with "
                + ("decimal='.' or ','." if choices == MARKS else "date_order='dmy' or 'mdy'.")
            )

    def values(self, compute: Compute, fits: Sequence[Fit]) -> Callable[[Block], Floats]:
        return partial(values_in, self._recipe, self.unseen, compute, fits)

    def scored[T](self, work: Callable[[Design], T], most: int | None = None) -> list[T]:
        """Work on slices of the complete rows with their targets, up to `most` from a block."""
        return self.scored_by(partial(scored_in, self._recipe, self.unseen, work, most))

    def scored_by[T](self, score: Callable[[dict[str, Any], Block], list[T]]) -> list[T]:
        """Gather the results of `score`, which gets the target and weights, and a block."""
        recipe, beside = self._recipe, self._beside
        if "target" not in beside and recipe.target is None:
            raise OptionError("This model's target was an array, so give y as well.")
        names = recipe.inputs if "target" in beside else list(recipe.variables)
        named = [one for key, one in beside.items() if key != "target" and isinstance(one, str)]
        separate = sum(given is not ATTACHED for given in beside.values()) - len(named)
        if separate and not self.table.in_memory:
            raise OptionError(
                "Rows that are read in blocks need their target and weights as columns of the file."
            )
        blocks = self.map(partial(score, beside), names + named)
        if not (results := [result for block in blocks for result in block]):
            raise DataError(f"{self.header.source} has no complete row to score.")
        self.unseen.warn()
        return results

    def design(self, time: str | None = None) -> Design:
        """Return the complete rows with their targets, or from several blocks a sample of them.

        They bring along the column `time`, for a plot.
        """
        self._beside = {**self._beside, "time": time} if time else self._beside
        most = None if self.table.in_memory else PLOTTED_EACH
        rows = joined_samples(self.scored(partial(replace, X=CodedMatrix.empty(), place=str), most))
        X, _ = self._recipe.design(rows.columns, len(rows.y), rows.place, Unseen("average"))
        return replace(rows, X=X)


def policy_of(recipe: Recipe, unseen: str | None) -> Policy:
    """Check what the user asked for unknown levels, or else take the model's default."""
    return cast(Policy, PredictionOptions(unseen).unseen or recipe.unseen)


def reading_for(recipe: Recipe, given: Mapping[str, Any], from_file: bool) -> Reading:
    """New rows are read as the training rows were, but for the options that are `given`."""
    known = ReadingOptions.options().keys() - SPELLING_OPTIONS
    if unknown := given.keys() - known:
        raise no_such_option(unknown, known, "reading new rows")
    options = ReadingOptions(**{name: value for name, value in given.items() if value is not None})
    usual = recipe.conventions
    settings: dict[str, Any] = vars(options) | {
        "na": (*recipe.na, *na_spellings(options.na)),
        "first_year": options.first_year or usual.first_year,
        "verbatim": tuple(usual.verbatim),
        "any_case": tuple(recipe.variables if usual.any_case is None else usual.any_case),
        "usual_encoding": usual.encoding,
        "usual_separator": usual.separator,
        "usual_header": usual.header,
        "usual_sheet": usual.sheet,
        "usual_widths": _widths(recipe),
        "is_exact": usual.is_exact,
        "wanted": tuple(recipe.variables),
        "as_text": tuple(recipe.categories(str)),
        "keep_rows": True,
        "levels": recipe.level_keys if from_file else frozenset(),
    }
    return Reading(**settings)


def _widths(recipe: Recipe) -> tuple[int, ...]:
    """Columns that are named by their place keep their names only if just a last target is gone."""
    if not (count := recipe.conventions.numbered):
        return ()
    ends_with_target = f"x{count - 1}" in recipe.variables.keys() - set(recipe.inputs)
    return (count, count - 1) if ends_with_target else (count,)


def values_in(
    recipe: Recipe, unseen: Unseen, compute: Compute, fits: Sequence[Fit], block: Block
) -> Floats:
    """Return what `compute` gives for the complete or filled rows, and NaN for the others."""
    selection = Selection(block.n, block.place, new_columns(block, recipe, recipe.inputs), {})
    # Looking for faults in plain columns would take longer than predicting, and the predictions
    # show them. But BLAS may skip a column whose coefficient is zero, and so a NaN in it.
    is_plain = recipe.shared_width == recipe.width == len(recipe.factors) > 0 and not recipe.effects
    is_plain = is_plain and all(all(fit.coef) for fit in fits)
    size = max(slice_rows(recipe), PLAIN_ROWS * is_plain)
    X = recipe.design(selection.columns, block.n, block.place)[0] if is_plain else None

    def values_of(start: int, stop: int) -> Floats:
        is_whole = stop - start == block.n
        rows = selection if is_whole else selection.at(np.arange(start, stop))
        if X is None:
            return _checked_values(recipe, unseen, compute, rows)
        with np.errstate(all="ignore"):
            values = compute(X if is_whole else X[start:stop], rows.columns)
            if np.isfinite(values.sum()):
                return values
        doubtful = np.flatnonzero(~np.isfinite(values).all(axis=1))
        values[doubtful] = _checked_values(recipe, unseen, compute, selection.at(start + doubtful))
        return values

    if block.n <= size * (1 + is_plain):  # Threads would cost more than two plain slices take.
        return values_of(0, block.n)
    values = np.empty((block.n, compute(recipe.no_rows, {}).shape[1]))

    def fill(k: int) -> DataError | None:
        start, stop = k * size, min(k * size + size, block.n)
        try:
            values[start:stop] = values_of(start, stop)
        except DataError as error:  # The first in the table is raised, whichever thread is first.
            return error
        return None

    with serial_blas():
        for error in filter(None, map_tasks(fill, -(-block.n // size), None)):
            raise error
    return values


def _checked_values(recipe: Recipe, unseen: Unseen, compute: Compute, rows: Selection) -> Floats:
    incomplete, missing = rows.missing(complete=recipe.optional)
    kept = np.flatnonzero(~incomplete) if missing else None
    complete = rows.at(kept).filled(recipe)
    refuse_infinite_columns(complete.columns, complete.place)
    X, lost = recipe.no_rows, np.zeros(0, bool)
    if complete.n:
        X, lost = recipe.design(complete.columns, complete.n, complete.place, unseen)
    computed = compute(X, complete.columns)
    if np.count_nonzero(lost):
        computed = np.where(lost[:, None], np.nan, computed)
    if kept is None:
        return computed
    values = np.full((rows.n, computed.shape[1]), np.nan)
    values[as_run(kept)] = computed
    return values


def scored_in[T](
    recipe: Recipe,
    unseen: Unseen,
    work: Callable[[Design], T],
    most: int | None,
    beside: Mapping[str, Any],
    block: Block,
) -> list[T]:
    """Work on slices of the complete rows with their targets, or of up to `most` of them."""
    names = recipe.inputs if "target" in beside else list(recipe.variables)
    columns = new_columns(block, recipe, names)
    extras = read_extras({key: given for key, given in beside.items() if key != "time"}, block)
    times = time_columns(block, beside.get("time"))
    selection = Selection(block.n, block.place, columns, extras, times=times)
    is_scored = ~selection.missing(complete=recipe.optional)[0]
    if selection.frequencies is not None:
        is_scored &= selection.frequencies > 0
    complete, results = np.flatnonzero(is_scored), []
    if most:
        complete = complete[plotted_rows(len(complete), most)]
    for start in range(0, len(complete), size := slice_rows(recipe)):
        design = selection.at(complete[start : start + size]).filled(recipe).design(recipe, unseen)
        if len(design.y):
            design.refuse_infinite(recipe)
            results.append(work(design))
    return results


def slice_rows(recipe: Recipe) -> int:
    return max(SLICE_VALUES // (recipe.row_values + 1), MIN_ROWS)
