"""Apply a fitted recipe to one block of new rows, in slices that bound the design's memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gradfit.design.extras import read_extras
from gradfit.design.matrix import LEAST_ROWS, Design, plotted_rows
from gradfit.design.selection import Selection, as_run, new_columns
from gradfit.design.terms.factors import refuse_infinite
from gradfit.design.terms.recipe import Matrix, Recipe
from gradfit.errors import DataError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks, serial_blas
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block

# The design of one slice has about this many values.
SLICE_VALUES = 2_000_000
# A slice of plain columns has at least this many rows, since each column costs a few calls.
PLAIN_ROWS = 50_000

# This gives some columns of results for a design and its number of rows.
type Compute = Callable[[Matrix, int], Floats]


def values_in(
    recipe: Recipe, refuses: bool, compute: Compute, fits: Sequence[Fit], block: Block
) -> Floats:
    """Return what `compute` gives for the complete rows, and NaN for the others."""
    selection = Selection(block.n, block.place, new_columns(block, recipe, recipe.inputs), {})
    # Looking for faults in plain columns would take longer than predicting, and the predictions
    # show them. But BLAS may skip a column whose coefficient is zero, and so a NaN in it.
    if recipe.plain_columns == recipe.width > 0 and all(all(fit.coef) for fit in fits):
        with np.errstate(all="ignore"):
            values = _on_plain_columns(recipe, selection, compute)
            if np.isfinite(values.sum()):
                return values
        doubtful = np.flatnonzero(~np.isfinite(values).all(axis=1))
    else:
        values = np.empty((block.n, compute([np.empty(0)] * recipe.width, 0).shape[1]))
        doubtful = np.arange(block.n)
    slices = _in_slices(doubtful, recipe)

    def fill(k: int) -> DataError | None:
        rows = slices[k]
        chosen = selection.at(rows)
        incomplete, counts = chosen.missing()
        if counts:
            values[rows[incomplete]], rows = np.nan, rows[~incomplete]
            chosen = selection.at(rows)
        try:
            for name, column in chosen.columns.items():
                refuse_infinite(name, column.values, chosen.place)
            if chosen.n:
                X, unseen = recipe.design(chosen.columns, chosen.n, chosen.place, refuses)
                values[as_run(rows)] = compute(X, chosen.n)
                values[rows[unseen]] = np.nan
        except DataError as error:  # The first in the table is raised, whichever thread is first.
            return error
        return None

    for error in filter(None, _on_threads(fill, len(slices))):
        raise error
    return values


def scored_in[T](
    recipe: Recipe,
    refuses: bool,
    work: Callable[[Design], T],
    most: int | None,
    beside: Mapping[str, Any],
    block: Block,
) -> list[T]:
    """Work on slices of the complete rows with their targets, or of up to `most` of them."""
    names = recipe.inputs if "target" in beside else list(recipe.variables)
    columns = new_columns(block, recipe, names)
    selection = Selection(block.n, block.place, columns, read_extras(beside, block))
    complete, results = np.flatnonzero(~selection.missing()[0]), []
    if most:
        complete = complete[plotted_rows(len(complete), most)]
    for rows in _in_slices(complete, recipe):
        if len((design := selection.at(rows).design(recipe, refuses)).y):
            design.refuse_infinite(recipe)
            results.append(work(design))
    return results


def _on_plain_columns(recipe: Recipe, selection: Selection, compute: Compute) -> Floats:
    """The design is the block's own columns, so it takes no memory."""
    n, state = selection.n, np.geterr()
    X, _ = recipe.design(selection.columns, n, selection.place, True)
    size = max(_slice_rows(recipe), PLAIN_ROWS)
    if n <= 2 * size:
        return compute(X, n)
    values = np.empty((n, compute([column[:0] for column in X], 0).shape[1]))

    def fill(k: int) -> None:
        rows = slice(k * size, k * size + size)
        with np.errstate(**state):  # A thread does not inherit this.
            values[rows] = compute([column[rows] for column in X], len(values[rows]))

    _on_threads(fill, -(-n // size))
    return values


def _slice_rows(recipe: Recipe) -> int:
    return max(SLICE_VALUES // (recipe.row_values + 1), LEAST_ROWS)


def _in_slices(rows: Indices, recipe: Recipe) -> list[Indices]:
    size = _slice_rows(recipe)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _on_threads[T](work: Callable[[int], T], count: int) -> list[T]:
    with serial_blas() if count > 1 else nullcontext():
        return map_tasks(work, count, None)
