"""New rows for a fitted recipe, read whole or a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.design.matrix import (
    Design,
    Selection,
    as_numbers,
    as_run,
    checked_weights,
    in_slices,
    joined_rows,
    plotted_rows,
    select_for,
    slice_rows,
)
from gradfit.design.terms.recipe import Recipe, refuse_infinite
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats, on_host
from gradfit.runtime.blocks.collections import in_memory, is_dask
from gradfit.runtime.compiled.threads import map_tasks, serial_blas
from gradfit.tables.cells.locale_format import MARKS, ORDERS
from gradfit.tables.column import READING_OPTIONS, Reading, key, na_spellings
from gradfit.tables.sources import open_data
from gradfit.tables.table import Part, Table
from gradfit.text import listed
lazy from gradfit.tables.streamed.stream import Wanted

# Rows of each block that are kept for a plot.
PLOTTED_EACH = 200
# The least rows in a slice of plain columns, each of which costs a few calls.
PLAIN_ROWS = 50_000


class NewRows:
    def __init__(
        self, recipe: Recipe, data: Any, unseen: str, reading: dict[str, Any], **beside: Any
    ) -> None:
        """`beside` may have a `target` and `weights`: arrays, or for the weights a name."""
        if unseen not in ("error", "empty"):
            raise OptionError(f"unseen must be 'error' or 'empty', not {unseen!r}.")
        if unknown := reading.keys() - {"na", *READING_OPTIONS}:
            raise OptionError(f"There is no option {listed(sorted(unknown))} for reading new rows.")
        given = _reading_for(recipe, reading)
        beside = {name: on_host(own) for name, own in beside.items() if own is not None}
        if not is_dask(data):
            beside = dict(zip(beside, in_memory(data, beside)[1:], strict=True))
        attached = {
            k: own for k, own in beside.items() if is_dask(data) and not isinstance(own, str)
        }
        self._beside = {name: own for name, own in beside.items() if name not in attached}
        self._given_target = "target" in beside
        self._recipe, self._refuses = recipe, unseen == "error"
        self.opened = open_data(data, given, beside=attached)
        self.header: Table = self.opened if isinstance(self.opened, Table) else self.opened.header
        self.notes = self.header.notes

    def map(self, work: Callable[[Table], Any], names: list[str]) -> Iterator[Any]:
        """The results on each block, which has at least the columns that are named."""
        if isinstance(self.opened, Table):
            yield work(self.opened)
            self.notes = self.opened.notes
            return
        names = list(dict.fromkeys(map(self.header.resolve, names))) or self.header.names[:1]
        store, _ = self.opened.parts(
            Wanted(names, len(names), self._recipe.categories(self.header.find))
        )
        seen: dict[tuple[str, str], dict[str, tuple[set[str], set[Any]]]] = {MARKS: {}, ORDERS: {}}
        for result, source, notes, habits in store.map(partial(_run, work, self.header.reading)):
            self.notes += [note for note in notes if note not in self.notes]
            for choices, (proved, guessed) in habits.items():
                proofs, guesses = seen[choices].setdefault(source, (set(), set()))
                proofs |= proved
                guesses |= guessed
            yield from result
        for choices, by_source in seen.items():
            _refuse_wrong_guesses(choices, by_source)

    def refuse_guesses(self) -> None:
        """For one partition among several, which cannot know what the others show."""
        for choices, _ in self.header.guesses:
            raise DataError(
                "A partition leaves in doubt how to read its numbers or dates. Say which with "
                + ("decimal='.' or ','." if choices == MARKS else "date_order='dmy' or 'mdy'.")
            )

    def values(
        self, work: Callable[[Any, int], Floats], fits: Sequence[Any]
    ) -> Callable[[Table], Floats]:
        """The function that gives `work(X, n)` for a table's complete rows, and NaN for others."""
        # BLAS may skip a column whose coefficient is zero, and a NaN in it.
        plain = self._recipe.plain_columns == self._recipe.width > 0
        shows_faults = plain and all(all(fit.coef) for fit in fits)
        return partial(_values, self._recipe, self._refuses, shows_faults, work)

    def scored(self, work: Callable[[Design], Any], most: int | None = None) -> list[Any]:
        """The results on slices of the complete rows with their targets: up to `most` a block."""
        return self.scored_by(partial(scored_in, self._recipe, self._refuses, work, most))

    def scored_by(self, score: Callable[[dict[str, Any], Table], list[Any]]) -> list[Any]:
        """All the results of `score`, given the target and weights beside the rows, and a block."""
        recipe, beside = self._recipe, dict(self._beside)
        if not self._given_target and recipe.target is None:
            raise OptionError("This model's target was an array, so give y as well.")
        names = recipe.inputs if self._given_target else list(recipe.variables)
        weights = [beside["weights"]] if isinstance(beside.get("weights"), str) else []
        if len(beside) > len(weights) and not isinstance(self.opened, Table):
            raise OptionError(
                "Rows that are read in blocks need their target and weights as columns of the file."
            )
        each = partial(score, beside)
        if not (results := [one for own in self.map(each, names + weights) for one in own]):
            raise DataError(f"{self.header.source} has no complete row to score.")
        return results

    def design(self) -> Design:
        """The complete rows with their targets, or from blocks a sample of them."""
        most = None if isinstance(self.opened, Table) else PLOTTED_EACH
        designs = self.scored(lambda own: replace(own, X=[], place=str), most)
        columns = joined_rows([own.columns for own in designs])
        y, weights = np.concatenate([own.y for own in designs]), None
        if designs[0].weights is not None:
            weights = np.concatenate([own.weights for own in designs])
        return Design(self._recipe.design(columns, len(y), str, True)[0], y, weights, columns, str)


def _reading_for(recipe: Recipe, given: dict[str, Any]) -> Reading:
    """New rows are read as the training rows were, but for the options that are `given`."""
    usual = recipe.conventions
    options: dict[str, Any] = {"first_year": usual.first_year}
    options |= {name: own for name, own in given.items() if name != "na" and own is not None}
    return Reading(
        (*recipe.na, *na_spellings(given.get("na"))),
        **options,
        verbatim=tuple(usual.verbatim),
        any_case=tuple(recipe.variables if usual.any_case is None else usual.any_case),
        usual_encoding=usual.encoding,
        is_exact=usual.is_exact,
        wanted=tuple(recipe.variables),
        as_text=tuple(recipe.categories(str)),
        keep_rows=True,
        levels=frozenset(map(key, recipe.known_levels())),
    )


def _run(work: Callable[[Table], Any], reading: Reading, part: Part) -> tuple[Any, ...]:
    table = Table([part], reading)
    results = [work(table)] if part.n else []
    habits = {
        choices: (part.proves(choices), {own for kind, own in table.guesses if kind == choices})
        for choices in (MARKS, ORDERS)
    }
    return results, part.source, part.notes, habits


def _refuse_wrong_guesses(
    choices: tuple[str, str], seen: dict[str, tuple[set[str], set[Any]]]
) -> None:
    """A block that left a doubt was read as the training rows were. Another may show otherwise."""
    anywhere = set[str]().union(*(proofs for proofs, _ in seen.values()))
    for source, (own, guesses) in seen.items():
        if len(proofs := own or anywhere) == 1 and guesses - proofs:
            option = "--decimal" if choices == MARKS else "--date-order"
            raise DataError(
                f"Some blocks of {source} were read as the model's training rows were, and other "
                f"rows show that to be wrong. Use {option} {min(proofs)}"
            )


def _values(
    recipe: Recipe,
    refuses: bool,
    shows_faults: bool,
    work: Callable[[Any, int], Floats],
    table: Table,
) -> Floats:
    selection = select_for(recipe, table, recipe.inputs)
    if shows_faults:  # Looking for them would take longer than predicting.
        with np.errstate(all="ignore"):
            values = _all_plain(recipe, selection, work)
            if np.isfinite(values.sum()):
                return values
        doubtful = np.flatnonzero(~np.isfinite(values).all(axis=1))
    else:
        values = np.empty((table.n, work([np.empty(0)] * recipe.width, 0).shape[1]))
        doubtful = np.arange(table.n)
    slices = in_slices(doubtful, recipe)

    def fill(k: int) -> DataError | None:
        rows = slices[k]
        columns, _, place = selection.at(rows)
        if (missing := np.any([own.missing for own in columns.values()], axis=0)).any():
            values[rows[missing]], rows = np.nan, rows[~missing]
            columns, _, place = selection.at(rows)
        try:
            for name, column in columns.items():
                refuse_infinite(name, column.values, place)
            if len(rows):
                X, unknown = recipe.design(columns, len(rows), place, refuses)
                values[as_run(rows)] = work(X, len(rows))
                values[rows[unknown]] = np.nan
        except DataError as error:  # The first in the table is raised, whichever thread is first.
            return error
        return None

    for error in filter(None, _on_threads(fill, len(slices))):
        raise error
    return values


def _all_plain(recipe: Recipe, selection: Selection, work: Callable[[Any, int], Floats]) -> Floats:
    """For a design of the table's own columns, which takes no memory."""
    n, state = selection.table.n, np.geterr()
    X, _ = recipe.design(selection.columns, n, selection.table.place, True)
    size = max(slice_rows(recipe), PLAIN_ROWS)
    if n <= 2 * size:
        return work(X, n)
    values = np.empty((n, work([column[:0] for column in X], 0).shape[1]))

    def fill(k: int) -> None:
        rows = slice(k * size, k * size + size)
        with np.errstate(**state):  # Each thread has its own.
            values[rows] = work([column[rows] for column in X], len(values[rows]))

    _on_threads(fill, -(-n // size))
    return values


def _on_threads(work: Callable[[int], Any], count: int) -> list[Any]:
    with serial_blas() if count > 1 else nullcontext():
        return map_tasks(work, count, None)


def scored_in(
    recipe: Recipe,
    refuses: bool,
    work: Callable[[Design], Any],
    most: int | None,
    beside: dict[str, Any],
    table: Table,
) -> list[Any]:
    beside = beside | table.parts[0].extras
    names = recipe.inputs if "target" in beside else list(recipe.variables)
    selection: Selection = select_for(recipe, table, names)
    if "target" in beside:
        selection.extras["y"] = as_numbers(beside["target"], table, "target")
    if "weights" in beside:
        selection.extras["weights"] = checked_weights(beside["weights"], table)
    complete, results = np.flatnonzero(~selection.missing()[0]), []
    for rows in in_slices(
        complete[plotted_rows(len(complete), most)] if most else complete, recipe
    ):
        design = selection.design(recipe, rows, refuses)
        if len(design.y):
            design.refuse_infinite(recipe)
            results.append(work(design))
    return results
