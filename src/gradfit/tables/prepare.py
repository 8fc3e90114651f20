"""From a table and the user's choices to training rows, test rows, and an account of the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from gradfit.arrays import Flags, Floats, Indices
from gradfit.errors import DataError, OptionError
from gradfit.tables.column import Column, label
from gradfit.tables.expressions import Expression
from gradfit.tables.formula import Plan, Source, parse_formula
from gradfit.tables.recipe import (
    Columns,
    Place,
    Recipe,
    learn_factor,
    learn_terms,
    numeric,
    refuse_infinite,
)
from gradfit.tables.selection import is_row_label, names_an_identifier, reason_to_leave_out
from gradfit.tables.table import Table
from gradfit.text import counted, listed, shown

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Choices:
    """Which columns and rows to use."""

    target: Any  # A column's name, a formula or an array.
    features: Names = None
    drop: Names = None
    categorical: Names = None
    weights: Any = None
    holdout: float | None = None
    holdout_by: str | None = None
    intercept: bool = True
    seed: int = 0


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


@dataclass(frozen=True)
class Design:
    """Complete rows, as numbers."""

    X: list[Floats]
    y: Floats
    weights: Floats | None
    columns: Columns  # As they were before the recipe.
    place: Place
    unseen: int = 0  # Rows left out for a level that the recipe does not know.

    def predictions(self, intercept: float, coef: Any) -> Floats:
        return plane_at(self.X, len(self.y), intercept, coef)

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
            return Design(seen.X, seen.y, seen.weights, seen.columns, seen.place, int(unseen.sum()))
        y = (
            extras["y"]
            if recipe.target is None or "y" in extras
            else numeric(recipe.target, recipe.target.value(columns), place)[0]
        )
        return Design(X, y, extras.get("weights"), columns, place)


def seems_complete(table: Table, choices: Choices) -> bool:
    """Whether plain columns of numbers go straight to the fit, and a glance shows none missing."""
    part, target = table.parts[0], choices.target
    extras = choices.categorical, choices.weights, choices.holdout, choices.holdout_by
    if len(table.parts) > 1 or table.reading.na or any(extra is not None for extra in extras):
        return False
    return (not isinstance(target, str) or target in table.names) and all(
        isinstance(column, Column)
        and column.kind == "number"
        and math.isfinite(column.values[:: table.n // 64 + 1].sum())
        for column in map(part.load, range(len(part.names)))
    )


def prepare(
    table: Table, choices: Choices, complete: bool
) -> tuple[Recipe, Account, Design, Design | None]:
    """`complete` assumes that no value is missing, for a caller who will find out if one is."""
    if not table.n:
        raise DataError(f"{table.source} has no rows.")
    held_out = _held_out(table, choices)
    categorical = set(names_of(choices.categorical, table))
    left_out: dict[str, str] = {}
    plan = _plan(
        table,
        choices,
        categorical,
        slice(None) if held_out is None else ~held_out,
        complete,
        left_out,
    )
    selection = Selection(table, _used_columns(table, plan, categorical))
    if plan.target is None:
        selection.extras["y"] = as_numbers(choices.target, table, "target")
    if choices.weights is not None:
        selection.extras["weights"] = checked_weights(choices.weights, table)

    incomplete, missing = (np.zeros(0, bool), {}) if complete else selection.missing()
    weights = selection.extras.get("weights")
    usable = ~incomplete if missing else None
    if weights is not None and not weights.all():
        usable = (weights > 0) & (True if usable is None else usable)
    training = usable if held_out is None else ~held_out & (True if usable is None else usable)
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
    kinds = {name: column.kind for name, column in columns.items()}
    recipe = Recipe(
        kinds,
        target,
        factors,
        terms,
        plan.intercept,
        list(table.reading.na),
        table.decimal,
        table.date_order,
    )
    if not recipe.width + recipe.intercept:
        raise OptionError("The model has no terms at all.")
    train, test, notes = selection.design(recipe, rows, True), None, table.notes
    if held_out is not None:
        test = selection.design(
            recipe, np.flatnonzero(held_out & (True if usable is None else usable)), False
        )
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
    account = Account(
        table.source,
        len(train.y),
        0 if test is None else len(test.y),
        int(incomplete.sum()),
        missing,
        left_out,
        weights_name,
        notes,
    )
    return recipe, account, train, test


def names_of(given: Names, table: Table) -> list[str]:
    """Columns from a list, in which an entry may be several names with commas between."""
    entries = [] if given is None else [given] if isinstance(given, str) else list(map(str, given))
    split = (
        [entry] if table.find(entry) else filter(str.strip, entry.split(",")) for entry in entries
    )
    return list(dict.fromkeys(table.resolve(name) for names in split for name in names))


def _columns_in(source: Source | None) -> dict[str, bool]:
    """The columns that a factor uses, and whether each is used only as a category."""
    if source is None:
        return {}
    return {source.text: False} if source.is_column else Expression(source.text).columns


def _plan(
    table: Table,
    choices: Choices,
    categorical: set[str],
    training: Any,
    complete: bool,
    left_out: dict[str, str],
) -> Plan:
    def usable_columns(target: Source | None) -> list[str]:
        taken = {table.resolve(name) for name in _columns_in(target)}
        if choices.features is not None:
            chosen = names_of(choices.features, table)
            if taken & set(chosen):
                raise OptionError(
                    f"{listed(taken & set(chosen))} is the target, so it cannot be a feature too."
                )
            return [name for name in chosen if name not in dropped]
        if isinstance(choices.weights, str):
            taken.add(table.resolve(choices.weights))
        for name in table.names:
            if name in dropped:
                left_out[name] = "it was dropped"
            elif (
                name not in taken
                and name not in categorical
                and (reason := _reason(table, name, training, complete))
            ):
                left_out[name] = reason
        return [name for name in table.names if name not in taken and name not in left_out]

    dropped, text = set(names_of(choices.drop, table)), choices.target
    if isinstance(text, str) and "~" in text and not table.find(text):
        plan = parse_formula(text, table.names, usable_columns)
        used = {
            table.resolve(name)
            for term in plan.terms
            for source in term
            for name in _columns_in(source)
        }
        if (
            choices.features is not None and not used & set(names_of(choices.features, table))
        ) or used & dropped:
            raise OptionError(
                "A formula names its own columns. features and drop apply to a bare target, or to "
                "a dot in the formula."
            )
        return Plan(plan.target, plan.terms, plan.intercept and choices.intercept)
    if isinstance(text, str) and not table.find(text) and "(" in text and text.endswith(")"):
        target: Source | None = parse_formula(f"{text} ~ 1", table.names, None).target
    else:
        target = Source(table.resolve(str(text))) if isinstance(text, str | int) else None
    return Plan(target, [(Source(name),) for name in usable_columns(target)], choices.intercept)


def _reason(table: Table, name: str, training: Any, complete: bool) -> str | None:
    if is_row_label(name):
        return "it labels the rows"
    try:
        column = table.column(name)
    except DataError:  # Identifiers often mix numbers and words.
        if names_an_identifier(name) and (
            reason := reason_to_leave_out(name, table.column(name, frozenset())[training], False)
        ):
            return reason
        raise
    return reason_to_leave_out(name, column[training], complete and column.kind == "number")


def _used_columns(table: Table, plan: Plan, categorical: set[str]) -> Columns:
    only_categories: dict[str, bool] = {}
    for source in [plan.target, *(source for term in plan.terms for source in term)]:
        for name, as_category in _columns_in(source).items():
            only_categories[name] = only_categories.get(name, True) and as_category
    return {
        name: table.column(
            name, frozenset() if only or table.resolve(name) in categorical else None
        )
        for name, only in only_categories.items()
    }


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


def as_numbers(given: Any, table: Table, what: str) -> Floats:
    """A column named by the user, or an array with a number for each row."""
    if isinstance(given, str):
        column: Column = table.column(given)
        if column.kind in ("text", "date"):
            raise DataError(f"The {what} column {shown(given)} must hold numbers.")
        return column.values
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


def _held_out(table: Table, choices: Choices) -> Flags | None:
    share = 0.2 if choices.holdout is None and choices.holdout_by else choices.holdout
    if share is None or (share == 0 and not choices.holdout_by):
        return None
    if not (isinstance(share, Real) and 0 < share < 1):
        raise OptionError(
            "holdout must be above 0 and below 1, such as 0.2 for a fifth of the rows, not "
            f"{share!r}."
        )
    count = max(round(share * table.n), 1)
    if count >= table.n:
        raise DataError(
            f"A holdout of {share:g} leaves none of the {counted(table.n, 'row')} to fit."
        )
    if choices.holdout_by is None:
        return np.random.default_rng(choices.seed).permutation(table.n) < count
    column = table.column(choices.holdout_by)
    if column.kind == "text":
        raise DataError(
            f"holdout_by needs dates or numbers, and {shown(choices.holdout_by)} holds text."
        )
    if column.missing.any():
        raise DataError(
            f"{shown(choices.holdout_by)} is missing {table.place(int(column.missing.argmax()))}, "
            "so holdout_by cannot place that row."
        )
    # Rows of one date stay together, or the test would share a day with the training.
    edge = np.partition(column.values, -count)[-count]
    held_out = column.values >= edge if edge > column.values.min() else column.values > edge
    if not held_out.any():
        raise DataError(
            f"{shown(choices.holdout_by)} is the same in every row, so none is the latest."
        )
    return held_out


def select_for(recipe: Recipe, table: Table, names: list[str]) -> Selection:
    """The named columns of new data, each read as the kind that the recipe learnt."""
    columns = {}
    for name in names:
        kind = recipe.kinds[name]
        column = table.column(name, recipe.known_levels(name) if kind == "text" else None)
        if column.kind != kind and {column.kind, kind} != {"number", "flag"}:
            if not column.missing.all():
                _refuse_kind(name, kind, column, table)
            column = Column(kind, column.values)
        columns[name] = column
    return Selection(table, columns)


def _refuse_kind(name: str, kind: str, column: Column, table: Table) -> None:
    from gradfit.tables.cells import FLAGS
    from gradfit.tables.dates import parse_date
    from gradfit.tables.numbers import parse_number

    fits: Any = {
        "number": parse_number,
        "date": parse_date,
        "flag": lambda text: text.casefold() in FLAGS,
    }[kind]
    text = column.as_text()
    row = int(
        np.argmax(
            np.isin(text.values, [k for k, level in enumerate(text.levels) if not fits(level)])
        )
    )
    wanted = {"number": "numbers", "date": "dates", "flag": "yes or no"}[kind]
    raise DataError(
        f"Column {shown(name)} has {shown(text.levels[int(np.nan_to_num(text.values[row]))])} "
        f"{table.place(row)}, but the model expects {wanted} there."
    )
