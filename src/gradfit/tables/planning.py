"""From the user's choices to the columns and terms to fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradfit.errors import DataError, OptionError
from gradfit.tables.column import Column
from gradfit.tables.expressions import Expression
from gradfit.tables.formula import Plan, Source, parse_formula
from gradfit.tables.recipe import (
    Columns,
)
from gradfit.tables.selection import is_row_label, names_an_identifier, reason_to_leave_out
from gradfit.tables.table import Table
from gradfit.text import listed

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
    calibrate: float | None = None
    cluster: Any = None
    intercept: bool = True
    seed: int = 0
    # Under a penalty: the categories that are free of it. Each of the others keeps every level.
    unpenalised: frozenset[str] | None = None


def seems_complete(table: Table, choices: Choices) -> bool:
    """Whether plain columns of numbers go straight to the fit, and a glance shows none missing."""
    part, target = table.parts[0], choices.target
    extras = [
        choices.categorical,
        choices.weights,
        choices.holdout,
        choices.holdout_by,
        choices.calibrate,
    ]
    if len(table.parts) > 1 or table.reading.na or any(extra is not None for extra in extras):
        return False
    return (not isinstance(target, str) or target in table.names) and all(
        isinstance(column, Column)
        and column.kind == "number"
        and math.isfinite(column.values[:: table.n // 64 + 1].sum())
        for column in map(part.load, range(len(part.names)))
    )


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


def plan_for(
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
            elif name == cluster and name not in categorical:
                left_out[name] = "it marks the clusters"
            elif (
                name not in taken
                and name not in categorical
                and (reason := _reason(table, name, training, complete))
            ):
                left_out[name] = reason
        return [name for name in table.names if name not in taken and name not in left_out]

    cluster = table.find(choices.cluster) if isinstance(choices.cluster, str) else None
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
        return replace(plan, intercept=plan.intercept and choices.intercept)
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
            reason := reason_to_leave_out(name, table.category(name)[training], False)
        ):
            return reason
        raise
    return reason_to_leave_out(name, column[training], complete and column.kind == "number")


def used_columns(table: Table, plan: Plan, categorical: set[str]) -> Columns:
    only_categories: dict[str, bool] = {}
    for source in [plan.target, *(source for term in plan.terms for source in term)]:
        for name, as_category in _columns_in(source).items():
            only_categories[name] = only_categories.get(name, True) and as_category
    levels = {
        name for name, only in only_categories.items() if only or table.resolve(name) in categorical
    }
    return {
        name: (table.category if name in levels else table.column)(name) for name in only_categories
    }
