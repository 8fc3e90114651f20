"""From a table and the user's choices to training rows, test rows, and an account of the rest."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradfit.arrays import Flags
from gradfit.errors import DataError, OptionError
from gradfit.tables.clusters import cluster_values
from gradfit.tables.column import label
from gradfit.tables.design import Design, Selection, as_numbers, checked_weights
from gradfit.tables.formula import Source
from gradfit.tables.holdout import calibration_rows, held_out_rows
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


class Prepared(NamedTuple):
    recipe: Recipe
    account: Account
    train: Design
    test: Design | None
    calibration: Design | None


def prepare(table: Table, choices: Choices, complete: bool) -> Prepared:
    """`complete` assumes that no value is missing, for a caller who will find out if one is."""
    if not table.n:
        raise DataError(f"{table.source} has no rows.")
    held_out = held_out_rows(table, choices.holdout, choices.holdout_by, choices.seed)
    calibrating = calibration_rows(table.n, choices.calibrate, held_out, choices.seed)
    aside = (
        calibrating
        if held_out is None
        else held_out
        if calibrating is None
        else held_out | calibrating
    )
    categorical = set(names_of(choices.categorical, table))
    left_out: dict[str, str] = {}
    plan = plan_for(
        table,
        choices,
        categorical,
        slice(None) if aside is None else ~aside,
        complete,
        left_out,
    )
    selection = Selection(table, used_columns(table, plan, categorical))
    if plan.target is None:
        selection.extras["y"] = as_numbers(choices.target, table, "target")
    if choices.weights is not None:
        selection.extras["weights"] = checked_weights(choices.weights, table)
    if choices.cluster is not None:
        selection.extras["cluster"] = cluster_values(choices.cluster, table)
        complete = complete and not np.isnan(selection.extras["cluster"]).any()

    incomplete, missing = (np.zeros(0, bool), {}) if complete else selection.missing()
    weights = selection.extras.get("weights")
    usable = ~incomplete if missing else None
    if weights is not None and not weights.all():
        usable = _among(weights > 0, usable)
    training = usable if aside is None else _among(~aside, usable)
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
    factors, terms = learn_terms(plan, columns, choices.unpenalised)
    variables = {name: column.variable for name, column in columns.items()}
    recipe = Recipe(variables, target, factors, terms, plan.intercept, list(table.reading.na))
    if recipe.intercept and "Intercept" in variables and "Intercept" in recipe.inputs:
        raise DataError(
            "The column 'Intercept' has the name of the model's own. Rename it, or use --drop."
        )
    if not recipe.width + recipe.intercept:
        raise OptionError("The model has no terms at all.")
    train, notes = selection.design(recipe, rows, True), table.notes
    test, calibration = (
        None
        if own is None
        else _set_aside(selection, recipe, _among(own, usable), kind, users, notes)
        for own, kind, users in [
            (held_out, "held-out", "test scores"),
            (calibrating, "calibration", "intervals"),
        ]
    )
    if weights is not None and (zeros := int((weights == 0).sum())):
        notes.append(f"Left out {counted(zeros, 'row')} with a weight of zero.")
    weights_name = (
        None
        if weights is None
        else choices.weights
        if isinstance(choices.weights, str)
        else "an array"
    )
    for extra, name in ("(weights)", choices.weights), ("(cluster)", choices.cluster):
        if isinstance(name, str) and extra in missing:
            missing[name] = missing.pop(extra)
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
    return Prepared(recipe, account, train, test, calibration)


def _set_aside(
    selection: Selection, recipe: Recipe, rows: Flags, kind: str, users: str, notes: list[str]
) -> Design:
    design = selection.design(recipe, np.flatnonzero(rows), False)
    if design.unseen:
        notes.append(
            f"The {users} leave out {counted(design.unseen, f'{kind} row')} with a level that no "
            "training row has."
        )
    if not len(design.y):
        raise DataError(
            f"No {kind} row can be scored: each lacks a value, or has a level that no training row "
            "has."
        )
    design.refuse_infinite(recipe)
    return design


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
