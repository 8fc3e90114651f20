"""From a table and the user's choices to training rows, test rows, and an account of the rest."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradfit.arrays import Flags
from gradfit.errors import DataError, OptionError
from gradfit.tables.column import label
from gradfit.tables.design import Design, Selection, as_numbers, checked_weights
from gradfit.tables.formula import Source
from gradfit.tables.holdout import held_out_rows
from gradfit.tables.planning import Choices, names_of, plan_for, used_columns
from gradfit.tables.recipe import (
    Columns,
    Place,
    Recipe,
    learn_factor,
    learn_terms,
)
from gradfit.tables.table import Table
from gradfit.text import counted, listed, shown


@dataclass(frozen=True)
class Account:
    """What became of the table's rows and columns. It is saved in model files."""

    source: str
    rows: int  # Fitted.
    rows_held_out: int
    rows_dropped: int  # For a missing value.
    missing: dict[str, int]  # Rows by column.
    left_out: dict[str, str]  # Columns, and why.
    weights: str | None
    notes: list[str]


def prepare(
    table: Table, choices: Choices, complete: bool
) -> tuple[Recipe, Account, Design, Design | None]:
    """`complete` assumes that no value is missing, for a caller who will find out if one is."""
    if not table.n:
        raise DataError(f"{table.source} has no rows.")
    held_out = held_out_rows(table, choices.holdout, choices.holdout_by, choices.seed)
    categorical = set(names_of(choices.categorical, table))
    left_out: dict[str, str] = {}
    plan = plan_for(
        table,
        choices,
        categorical,
        slice(None) if held_out is None else ~held_out,
        complete,
        left_out,
    )
    selection = Selection(table, used_columns(table, plan, categorical))
    if plan.target is None:
        selection.extras["y"] = as_numbers(choices.target, table, "target")
    if choices.weights is not None:
        selection.extras["weights"] = checked_weights(choices.weights, table)

    incomplete, missing = (np.zeros(0, bool), {}) if complete else selection.missing()
    weights = selection.extras.get("weights")
    usable = ~incomplete if missing else None
    if weights is not None and not weights.all():
        usable = _among(weights > 0, usable)
    training = usable if held_out is None else _among(~held_out, usable)
    rows = None if training is None else np.flatnonzero(training)
    if rows is not None and not len(rows):
        worst = sorted(missing, key=missing.__getitem__, reverse=True)
        raise DataError(
            f"No row is left to fit: values are missing in {listed(worst)}."
            if missing
            else "No row is left to fit: every weight is zero."
        )

    columns, _, place = selection.at(rows)
    target = None if plan.target is None else _learn_target(plan.target, columns, place)
    factors, terms = learn_terms(plan, columns)
    variables = {name: column.variable for name, column in columns.items()}
    recipe = Recipe(variables, target, factors, terms, plan.intercept, list(table.reading.na))
    if recipe.intercept and "Intercept" in variables and "Intercept" in recipe.inputs:
        raise DataError(
            "The column 'Intercept' has the name of the model's own. Rename it, or use --drop."
        )
    if not recipe.width + recipe.intercept:
        raise OptionError("The model has no terms at all.")
    train, test, notes = selection.design(recipe, rows, True), None, table.notes
    if held_out is not None:
        test = selection.design(recipe, np.flatnonzero(_among(held_out, usable)), False)
        if test.unseen:
            notes.append(
                f"The test scores leave out {counted(test.unseen, 'held-out row')} with a level "
                "that no training row has."
            )
        if not len(test.y):
            raise DataError(
                "No held-out row can be scored: each lacks a value, or has a level that no "
                "training row has."
            )
        test.refuse_infinite(recipe)
    if weights is not None and (zeros := int((weights == 0).sum())):
        notes.append(f"Left out {counted(zeros, 'row')} with a weight of zero.")
    weights_name = (
        None
        if weights is None
        else choices.weights
        if isinstance(choices.weights, str)
        else "an array"
    )
    if isinstance(choices.weights, str) and "(weights)" in missing:
        missing[choices.weights] = missing.pop("(weights)")
    path = table.parts[0].path
    folder = f"{path.parent}{os.sep}" if path else ""
    account = Account(
        table.source.removeprefix(folder),
        len(train.y),
        0 if test is None else len(test.y),
        int(incomplete.sum()),
        missing,
        left_out,
        weights_name,
        notes,
    )
    return recipe, account, train, test


def _among(rows: Flags, usable: Flags | None) -> Flags:
    """None stands for all the rows."""
    return rows if usable is None else rows & usable


def _learn_target(source: Source, columns: Columns, place: Place) -> Any:
    value = columns[source.text] if source.is_column else None
    if value is not None and value.kind in ("text", "date"):
        example = (
            value.levels[int(value.values[0])]
            if value.kind == "text"
            else label("date", value.values[0])
        )
        raise DataError(
            f"The target {shown(source.text)} must hold numbers, but it holds "
            f"{'text' if value.kind == 'text' else 'dates'} such as {shown(example)} {place(0)}."
        )
    factor = learn_factor(source, columns)
    if factor.levels is not None or factor.parts is not None:
        raise DataError(f"The target {shown(source.text)} must be one column of numbers.")
    return factor
