"""Rows of a table as numbers, for training or for a fitted recipe."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradfit.arrays import Flags, Floats, Indices
from gradfit.errors import DataError
from gradfit.scores import Score, score
from gradfit.tables.column import Column
from gradfit.tables.recipe import (
    Columns,
    Place,
    Recipe,
    numeric,
    refuse_infinite,
)
from gradfit.tables.table import Table
from gradfit.text import counted, shown


@dataclass(frozen=True)
class Design:
    """Complete rows, as numbers."""

    X: list[Floats]
    y: Floats
    weights: Floats | None
    columns: Columns  # As they were before the recipe.
    place: Place
    unseen: int = 0  # Rows left out for a level that the recipe does not know.

    def score(self, name: str, fit: Any) -> Score:
        """The scores of anything with a `quantile`, an `intercept` and `coef`."""
        predictions = plane_at(self.X, len(self.y), fit.intercept, fit.coef)
        return score(name, fit.quantile, self.y, predictions, self.weights)

    def refuse_infinite(self, recipe: Recipe) -> None:
        for name, column in self.columns.items():
            refuse_infinite(name, column.values, self.place)
        for name, values in zip(["The target", *recipe.names], [self.y, *self.X], strict=True):
            refuse_infinite(name, values, self.place)


def plane_at(X: list[Floats], n: int, intercept: float, coef: Any) -> Floats:
    values = np.full(n, intercept)
    for column, coefficient in zip(X, coef, strict=True):
        values += coefficient * column
    return values


@dataclass
class Selection:
    """Some columns of a table, with any target and weights that came as arrays."""

    table: Table
    columns: Columns
    extras: dict[str, Floats] = field(default_factory=dict)  # Under "y" and "weights".

    def missing(self) -> tuple[Flags, dict[str, int]]:
        """Which rows are incomplete, and how many for each column."""
        incomplete, counts = np.zeros(self.table.n, bool), {}
        named = [(name, column.values) for name, column in self.columns.items()]
        for name, values in [
            *named,
            *((f"({name})", values) for name, values in self.extras.items()),
        ]:
            if count := np.count_nonzero(absent := np.isnan(values)):
                incomplete |= absent
                counts[name] = int(count)
        return incomplete, counts

    def at(self, rows: Indices | None) -> tuple[Columns, dict[str, Floats], Place]:
        """The values in some rows, or in all of them without a copy."""
        if rows is None:
            return self.columns, self.extras, self.table.place
        columns = {name: column[rows] for name, column in self.columns.items()}
        return (
            columns,
            {name: values[rows] for name, values in self.extras.items()},
            lambda row: self.table.place(int(rows[row])),
        )

    def design(self, recipe: Recipe, rows: Indices | None, refuse_unseen: bool) -> Design:
        columns, extras, place = self.at(rows)
        X, unseen = recipe.design(
            columns, self.table.n if rows is None else len(rows), place, refuse_unseen
        )
        if unseen.any():
            seen = self.design(
                recipe, np.flatnonzero(~unseen) if rows is None else rows[~unseen], True
            )
            return replace(seen, unseen=int(unseen.sum()))
        y = (
            extras["y"]
            if recipe.target is None or "y" in extras
            else numeric(recipe.target, recipe.target.value(columns), place)[0]
        )
        return Design(X, y, extras.get("weights"), columns, place)


def as_numbers(given: Any, table: Table, what: str) -> Floats:
    """A column named by the user, or an array with a number for each row."""
    if isinstance(given, str):
        column: Column = table.column(given)
        if column.kind in ("text", "date"):
            raise DataError(f"The {what} column {shown(given)} must hold numbers.")
        return column.values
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
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} must be a column's name or numbers: {error}") from None
    if values.shape not in ((table.n,), (table.n, 1)):
        raise DataError(
            f"The {what} has shape {values.shape}, but the data have {counted(table.n, 'row')}."
        )
    return values.reshape(-1)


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
