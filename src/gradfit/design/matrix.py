"""Rows of a table as numbers, for training or for a fitted recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradfit.design.terms.recipe import (
    Columns,
    Matrix,
    Place,
    Recipe,
    numeric,
    refuse_infinite,
)
from gradfit.errors import DataError
from gradfit.inference.intervals import rearranged
from gradfit.inference.scores import Score, Tally, scores_from, tally
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.tables.column import joined
from gradfit.tables.number_checks import refuse_non_numbers
from gradfit.tables.table import Table
from gradfit.text import counted, shown

# Values that are gathered into one matrix at a time.
CHUNK_VALUES = 400_000
# Values in the design of one slice of new rows.
SLICE_VALUES = 2_000_000
# Rows that a model keeps in memory, never in its file, so that it can plot itself.
PLOTTED_ROWS = 2000


@dataclass(frozen=True)
class Design:
    """Complete rows, as numbers."""

    X: Matrix
    y: Floats
    weights: Floats | None
    columns: Columns  # As they were before the recipe.
    place: Place
    unseen: int = 0  # Rows left out for a level that the recipe does not know.
    clusters: Floats | None = None  # A number that is the same within a cluster.

    def tallies(self, fits: Sequence[Any]) -> Tally:
        return tally(fits, self.y, predictions_at(self.X, len(self.y), fits), self.weights)

    def scores(self, name: str, fits: Sequence[Any]) -> list[Score]:
        return scores_from(name, fits, [self.tallies(fits)])

    def refuse_infinite(self, recipe: Recipe) -> None:
        for name, column in self.columns.items():
            refuse_infinite(name, column.values, self.place)
        refuse_infinite("The target", self.y, self.place)
        X, names = self.X, recipe.names
        if not isinstance(X, list):
            bad = X.indices[~np.isfinite(X.data)][:1]
            X, names = X[:, bad].toarray().T, [names[j] for j in bad]
        for name, values in zip(names, X, strict=True):
            refuse_infinite(name, values, self.place)


def plotted_rows(n: int, most: int = PLOTTED_ROWS) -> Indices:
    rows = np.arange(min(n, most)) * n // max(min(n, most), 1)
    if n >= 2 * most > 0:  # Each moves within its own stretch, lest the rows have a period.
        rows += rows * 2654435761 // 64 % (n // most)
    return rows


def in_sample(row: int) -> str:
    return f"in sampled row {row}"


def joined_rows(pieces: Sequence[Columns]) -> Columns:
    return {name: joined([own[name] for own in pieces]) for name in pieces[0]}


def as_run(rows: Indices) -> slice | Indices:
    """Ascending rows as a slice, if they have no break."""
    unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if unbroken else rows


def slice_rows(recipe: Recipe) -> int:
    return max(SLICE_VALUES // (recipe.row_values + 1), 2048)


def in_slices(rows: Indices, recipe: Recipe) -> list[Indices]:
    size = slice_rows(recipe)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_chunks(X: Matrix, n: int) -> Iterator[tuple[slice, Any]]:
    """The design as matrices of a few rows each."""
    size = max(CHUNK_VALUES // (len(X) + 1), 2048) if isinstance(X, list) else 2048
    for start in range(0, n, size):
        rows = slice(start, min(start + size, n))
        yield rows, rows_at(X, rows, rows.stop - start)


def rows_at(X: Matrix, rows: Any, count: int) -> Any:
    """Some rows as an array, or as a CSR matrix if the design is one."""
    if isinstance(X, list):
        return np.array([column[rows] for column in X]).reshape(len(X), count).T
    return X[rows]


def as_matrix(columns: list[Floats]) -> Floats | None:
    """A view of them all, if they lie as the columns or the rows of one array would."""
    if len(columns) < 2 or len({column.strides for column in columns}) > 1:
        return None
    first, steps = columns[0], np.diff([column.ctypes.data for column in columns])
    shape, strides = (len(first), len(columns)), (first.strides[0], int(steps[0]))
    if (steps != steps[0]).any() or min(strides) != first.itemsize:
        return None
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def predictions_at(X: Matrix, n: int, fits: Sequence[Any], rearrange: bool = True) -> Floats:
    """A column for each of anything with a `quantile`, an `intercept` and `coef`."""
    coef = np.array([fit.coef for fit in fits]).T
    if (whole := as_matrix(X) if isinstance(X, list) else X) is not None:
        values = whole @ coef
    else:
        values = np.empty((n, len(fits)))
        for rows, chunk in in_chunks(X, n):
            np.matmul(chunk, coef, out=values[rows])
    values += [fit.intercept for fit in fits]
    return rearranged(values, [fit.quantile for fit in fits]) if rearrange else values


@dataclass
class Selection:
    """Some columns of a table, with any target and weights that came as arrays."""

    table: Table
    columns: Columns
    extras: dict[str, Floats] = field(default_factory=dict)  # Under "y", "weights" and "cluster".
    cluster_levels: list[str] = field(default_factory=list)  # If the clusters are text.

    def missing(self, among: Flags | None = None) -> tuple[Flags, dict[str, int]]:
        """Which rows are incomplete, and how many for each column."""
        incomplete, counts = np.zeros(self.table.n, bool), {}
        named = [(name, column.values) for name, column in self.columns.items()]
        for name, values in [
            *named,
            *((f"({name})", values) for name, values in self.extras.items()),
        ]:
            absent = np.isnan(values) if among is None else np.isnan(values) & among
            if count := np.count_nonzero(absent):
                incomplete |= absent
                counts[name] = int(count)
        return incomplete, counts

    def at(self, rows: Indices | None) -> tuple[Columns, dict[str, Floats], Place]:
        """The values in some ascending rows, or in all of them. A run of rows is not copied."""
        if rows is None:
            return self.columns, self.extras, self.table.place
        picks = as_run(rows)
        columns = {name: column[picks] for name, column in self.columns.items()}
        return (
            columns,
            {name: values[picks] for name, values in self.extras.items()},
            lambda row: self.table.place(int(rows[row])),
        )

    def design(
        self, recipe: Recipe, rows: Indices | None, refuse_unseen: bool, passing: bool = False
    ) -> Design:
        columns, extras, place = self.at(rows)
        X, unseen = recipe.design(
            columns, self.table.n if rows is None else len(rows), place, refuse_unseen, passing
        )
        if unseen.any():
            seen = self.design(
                recipe, np.flatnonzero(~unseen) if rows is None else rows[~unseen], True, passing
            )
            return replace(seen, unseen=int(unseen.sum()))
        y = (
            extras["y"]
            if recipe.target is None or "y" in extras
            else numeric(recipe.target, recipe.target.value(columns), place)[0]
        )
        return Design(X, y, extras.get("weights"), columns, place, 0, extras.get("cluster"))


def as_numbers(given: Any, table: Table, what: str) -> Floats:
    """A column named by the user, or an array with a number for each row."""
    if isinstance(given, str):
        column = table.column(given).as_numbers()
        if column.kind in ("text", "date"):
            raise DataError(f"The {what} column {shown(given)} must hold numbers.")
        return column.values
    refuse_other_order(given, table, what)
    if np.ma.isMaskedArray(given) and given.dtype.kind in "fiub":
        given = np.ma.filled(given.astype(np.float64), np.nan)
    refuse_non_numbers(given, f"the {what}")
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} must be a column's name or numbers: {error}") from None
    if values.shape not in ((table.n,), (table.n, 1)):
        raise DataError(
            f"The {what} has shape {values.shape}, but the data have {counted(table.n, 'row')}."
        )
    return values.reshape(-1)


def refuse_other_order(given: Any, table: Table, what: str) -> None:
    index, own = table.parts[0].index, getattr(given, "index", None)
    if (
        index is not None
        and hasattr(own, "equals")
        and not index.equals(own)
        and set(index) == set(given.index)
    ):
        raise DataError(
            f"The {what} has the data's index in another order. Reindex it, or pass its values."
        )


def checked_weights(given: Any, table: Table) -> Floats:
    weights = as_numbers(given, table, "weights")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        row = int(bad.argmax())
        raise DataError(
            f"The weight {table.place(row)} is {weights[row]:g}. Weights must be finite, and zero "
            "or more."
        )
    return weights


def select_for(recipe: Recipe, table: Table, names: list[str]) -> Selection:
    """The named columns of new data, each read as the training column was."""
    columns = {}
    for name in names:
        variable = recipe.variables[name]
        text = variable.kind == "text"
        columns[name] = (
            table.category(name, recipe.known_levels(name))
            if text
            else table.read_as(name, variable)
        )
    return Selection(table, columns)
