"""The condition of `where`: which rows meet it, and what in it is likely to be a mistake."""

import math
import re
from contextlib import suppress
from functools import cache, lru_cache, partial

from gradfit.design.terms.sources import Expression, value_for
from gradfit.design.terms.syntax import QUOTED
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Flags
from gradfit.tables.block import Block
from gradfit.tables.cells.dates import plain_date
from gradfit.tables.column import Column
from gradfit.text import shown

# This is a column's name, and some text that the condition compares it with.
type Named = tuple[str, str]
# Each block and each group asks for the same condition, so it is parsed once.
_parsed = lru_cache(Expression)


def condition_of(where: object) -> Expression:
    if not isinstance(where, str):
        raise OptionError(
            "where must be text, such as \"age >= 18 and region == 'South'\". With a mask, give "
            "data[mask] as the data."
        )
    if re.search(r"(?<![=!<>])=(?!=)|[&|]", QUOTED.sub("", where)):
        raise OptionError(f"In where={shown(where)}, compare with == and join with and, or, not.")
    return _parsed(where)


def meeting(block: Block, where: str | None) -> Flags | None:
    """Flag the rows that meet the condition, or return None if there is no condition.

    A row does not meet it if that depends on a value which the row lacks.
    """
    if where is None:
        return None
    condition, read = condition_of(where), cache(partial(_column, block, where))
    for name, constant in condition.constants:
        _refuse_other_kind(name, read(name), constant)
    # The columns' types show whether it is a condition at all, so this check needs no rows.
    value = None if condition.learns else condition.evaluate(lambda name: read(name)[:0])
    if not isinstance(value, Column) or value.kind != "flag":
        raise OptionError(f"where must be true or false for each row, and {shown(where)} is not.")
    return condition.holds(read)


def is_code(header: Block, where: str | None, name: str) -> bool:
    """Tell whether the user named a column as labels, and the condition compares it with text."""
    is_compared = any(name == compared for compared, _ in named_in(where))
    return is_compared and header.is_among(name, header.reading.as_text)


def as_codes(block: Block, name: str) -> Column:
    """Read a column as levels, unless it holds dates or flags."""
    with suppress(DataError):
        if (column := block.column(name)).kind != "number":
            return column
    return block.category(name)


def named_in(where: str | None) -> list[Named]:
    return [] if where is None else condition_of(where).named


def found_in(block: Block, where: str | None) -> set[Named]:
    """Return the dates that the condition names, and those of its levels that the block has."""
    return {
        (name, text)
        for name, text in named_in(where)
        if (column := _column(block, where, name)).kind == "date"
        or not math.isnan(value_for(column, text))
    }


def notes_on_unmatched(where: str | None, found: set[Named]) -> list[str]:
    return [
        f"No row has {shown(text)} in {name}, though where names it. Is it misspelt?"
        for name, text in named_in(where)
        if (name, text) not in found
    ]


def _column(block: Block, where: str | None, name: str) -> Column:
    name, is_label = block.resolve(name), is_code(block, where, name)
    return as_codes(block, name) if is_label else block.column(name)


def _refuse_other_kind(name: str, column: Column, constant: object) -> None:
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
