"""From the user's choices to the columns and terms to fit."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gradfit.design.selection import is_row_label
from gradfit.design.terms.expressions import Expression
from gradfit.design.terms.formula import Plan, Source, parse_formula, parse_target
from gradfit.design.terms.recipe import Columns
from gradfit.design.terms.sources import ColumnSource
from gradfit.errors import OptionError
from gradfit.tables.column import Column
from gradfit.tables.table import Table
from gradfit.text import listed

# What stands in `Choices` for values that come with each block of the rows.
ATTACHED: Any = ...

# Why a column of `by` is left out.
GROUPS = "it marks the groups"

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Choices:
    """Which columns and rows to use."""

    target: Any  # A column's name, a formula or an array.
    features: Names = None
    drop: Names = None
    categorical: Names = None
    where: str | None = None
    weights: Any = None
    holdout: float | None = None
    holdout_by: str | None = None
    calibrate: float | None = None
    cluster: Any = None
    by: tuple[str, ...] = ()  # The columns that mark the groups, under the table's names.
    intercept: bool = True
    seed: int = 0
    # Under a penalty: the categories that are free of it. Each of the others keeps every level.
    unpenalised: frozenset[str] | None = None


def seems_complete(table: Table, choices: Choices) -> bool:
    """Whether plain columns of numbers go straight to the fit, and a glance shows none missing."""
    part, target = table.parts[0], choices.target
    extras = [
        choices.categorical,
        choices.where,
        choices.weights,
        choices.holdout,
        choices.holdout_by,
        choices.calibrate,
        choices.by or None,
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


def plan_for(
    table: Table, choices: Choices, reason: Callable[[str], str | None]
) -> tuple[Plan, dict[str, str]]:
    """The plan, and the columns left out. It reads only names, and asks `reason` about the rest."""
    left_out: dict[str, str] = {}
    categorical = set(names_of(choices.categorical, table))

    def usable_columns(target: Source | None) -> list[str]:
        taken = {table.resolve(name) for name in (target.columns if target else ())}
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
            elif name in choices.by:
                left_out[name] = GROUPS
            elif name == cluster and name not in categorical:
                left_out[name] = "it marks the clusters"
            elif name in taken or name in categorical:
                continue
            elif is_row_label(name) or name in table.parts[0].row_labels:
                left_out[name] = "it labels the rows"
            elif why := reason(name):
                left_out[name] = why
        return [name for name in table.names if name not in taken and name not in left_out]

    cluster = table.find(choices.cluster) if isinstance(choices.cluster, str) else None
    dropped, text = set(names_of(choices.drop, table)), choices.target
    if isinstance(text, str) and "~" in text and not table.find(text):
        plan = parse_formula(text, table.names, table.find, usable_columns, choices.intercept)
        used = {
            table.resolve(name) for term in plan.terms for source in term for name in source.columns
        }
        features = used if choices.features is None else set(names_of(choices.features, table))
        if (features != used and not plan.has_dot) or used & dropped:
            raise OptionError(
                "A formula names its own columns. features and drop apply to a bare target, or to "
                "a dot in the formula."
            )
        unused = categorical - set(map(table.resolve, column_uses(table, plan, categorical)))
        for name in sorted(unused - {cluster, *choices.by}):
            left_out.setdefault(name, "categorical names it, but the formula does not")
        return plan, left_out
    target = _bare_target(str(text), table) if isinstance(text, str | int) else None
    terms: list[tuple[Source, ...]] = [(ColumnSource(name),) for name in usable_columns(target)]
    return Plan(target, terms, choices.intercept), left_out


def _bare_target(text: str, table: Table) -> Source:
    """A column, or else arithmetic on columns such as `ret - rf`."""
    if table.find(text) is None:
        is_call = "(" in text and text.endswith(")")
        with suppress(*[] if is_call else [OptionError]):
            target = parse_target(text, table.names)
            if is_call or any(map(table.find, target.columns)):
                return target
    return ColumnSource(table.resolve(text))


def sources_of(plan: Plan) -> list[Source]:
    terms = [source for term in plan.terms for source in term]
    return list(dict.fromkeys([plan.target, *terms] if plan.target else terms))


def column_uses(table: Table, plan: Plan, categorical: set[str]) -> dict[str, bool]:
    """The columns that a plan uses, and whether each is read as levels."""
    uses: dict[str, bool] = {}
    for source in sources_of(plan):
        for name, as_category in source.columns.items():
            uses[name] = uses.get(name, True) and as_category
    return {name: only or table.resolve(name) in categorical for name, only in uses.items()}


def used_columns(table: Table, plan: Plan, categorical: set[str]) -> Columns:
    uses = column_uses(table, plan, categorical).items()
    columns = {name: (table.category if levels else table.column)(name) for name, levels in uses}
    for name, levels in uses:
        if columns[name].labels and not levels and not _needs_labels(plan, name):
            columns[name] = columns[name].as_numbers()
    return columns


def _needs_labels(plan: Plan, name: str) -> bool:
    """Whether a column of labelled codes is a term by itself, or is compared with a label."""
    sources = [source for term in plan.terms for source in term if name in source.columns]
    return any(own.is_column or name in dict(Expression(own.text).named) for own in sources)
