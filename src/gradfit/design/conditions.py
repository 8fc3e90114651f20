"""The condition of `where`: which rows meet it, and what in it is likely to be a mistake."""

import math
import re
from contextlib import suppress
from functools import cache, partial

import numpy as np

from gradfit.design.terms.expressions import QUOTED, Expression, value_for
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Flags
from gradfit.tables.cells.dates import plain_date
from gradfit.tables.column import Column
from gradfit.tables.table import Table
from gradfit.text import shown

Named = tuple[str, str]  # A column, and some text that it is compared with.


def condition_of(where: object) -> Expression:
    if not isinstance(where, str):
        raise OptionError(
            "where must be text, such as \"age >= 18 and region == 'South'\". With a mask, give "
            "data[mask] as the data."
        )
    if re.search(r"(?<![=!<>])=(?!=)|[&|]", QUOTED.sub("", where)):
        raise OptionError(f"In where={shown(where)}, compare with == and join with and, or, not.")
    return Expression(where)


def meeting(table: Table, where: str) -> Flags:
    """A row does not meet the condition if that depends on a value which it lacks."""
    condition = condition_of(where)
    read = cache(partial(_column, table, where))
    for name, constant in condition.constants:
        _refuse_other_kind(name, read(name), constant)
    value = None if condition.learns else condition.evaluate(read, [], None)
    if not isinstance(value, Column) or value.kind != "flag":
        raise OptionError(f"where must be true or false for each row, and {shown(where)} is not.")
    if not any(read(name).missing.any() for name in condition.columns):
        return np.asarray(value.values == 1)
    return condition.holds(read)


def _column(table: Table, where: str | None, name: str) -> Column:
    """Codes that were named as labels are read as levels, if they are compared with text."""
    labels = set(map(table.find, table.reading.as_text))
    is_code = table.resolve(name) in labels and name in compared_with_text(where)
    return as_codes(table, name) if is_code else table.column(name)


def compared_with_text(where: str | None) -> set[str]:
    return {name for name, _ in named_in(where)}


def as_codes(table: Table, name: str) -> Column:
    """As levels, unless it holds dates or flags."""
    with suppress(DataError):
        if (column := table.column(name)).kind != "number":
            return column
    return table.category(name)


def _refuse_other_kind(name: str, column: Column, constant: str | float) -> None:
    """A date is a count of days, so `sold >= 2025` would hold for every date after 1975."""
    if column.kind == "date" and (not isinstance(constant, str) or plain_date(constant) is None):
        other = shown(constant) if isinstance(constant, str) else "a number"
        raise OptionError(
            f"In where, {shown(name)} holds dates. Compare it with one in quotes, such as "
            f"'2024-06-30', and not with {other}."
        )
    is_word = isinstance(constant, str) and constant not in column.labels.values()
    if column.kind == "number" and is_word and not column.missing.all():
        raise OptionError(
            f"In where, {shown(name)} holds numbers. Compare it with one that has no quotes, and "
            f"not with {shown(constant)}."
        )


def named_in(where: str | None) -> list[Named]:
    return [] if where is None else condition_of(where).named


def found_in(table: Table, where: str | None) -> set[Named]:
    """The dates that the condition names, and those of its levels that the table has."""
    return {
        (name, text)
        for name, text in named_in(where)
        if (column := _column(table, where, name)).kind == "date"
        or not math.isnan(value_for(column, text))
    }


def idle_notes(where: str | None, found: set[Named]) -> list[str]:
    return [
        f"No row has {shown(text)} in {name}, though where names it. Is it misspelt?"
        for name, text in named_in(where)
        if (name, text) not in found
    ]
