"""Cells that are Python objects, as a workbook, a list or a pandas column of objects has them."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.tables.cells.dates import days, utc_offset
from gradfit.tables.cells.spellings import MISSING, MISSING_NUMBER
from gradfit.tables.cells.text import key
from gradfit.tables.column import DAYS, EXACT, Column, label
from gradfit.tables.raw import Quoted, Raw

# A row holds text, and in a workbook also numbers, dates and truth values.
type Row = Sequence[object]


def is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def filled(row: Row) -> list[int]:
    return [j for j, cell in enumerate(row) if not is_blank(cell)]


def as_text(cell: object) -> str:
    return label("number", cell) if isinstance(cell, float) else "" if cell is None else str(cell)


def typed(cells: Sequence[Any]) -> Raw:
    """Return the user's cells as a column if they are of one type, and otherwise as text."""
    types = set(map(type, cells))
    if types <= {str, Quoted}:
        return cells
    kinds = set(map(_kind, types - {str}))
    texts = [cell for cell in cells if isinstance(cell, str)] if str in types else []
    if len(kinds) > 1 or not all(map(is_blank, texts)):
        kinds = {"text"}

    def each(value: Callable[..., float], blank: float = np.nan) -> Floats:
        values = (blank if isinstance(cell, str) else value(cell) for cell in cells)
        return np.fromiter(values if texts else map(value, cells), float, len(cells))

    match kinds.pop():
        case "flag":
            return Column("flag", each(float))
        case "duration":
            return Column("number", each(_days_long), unit=DAYS)
        case "date":
            zoned = any(isinstance(cell, datetime) and cell.tzinfo for cell in cells)
            offsets = each(lambda cell: utc_offset(cell) or 0, 0) if zoned else None
            return Column("date", each(days), offsets=offsets)
        case "number":
            values = each(float)
            is_long = types - {str, float} and (abs(values) >= EXACT).any()
            if not (is_long and any(issubclass(of, Integral | Decimal) for of in types)):
                return Column("number", values)
    words = (key(cell) for cell in cells if isinstance(cell, str) and cell.isalpha())
    are_levels = any(word not in MISSING | MISSING_NUMBER for word in words)
    return list(map(as_text if are_levels else _beyond_doubt, cells))


def _kind(of: type) -> str:
    if issubclass(of, bool | np.bool_):
        return "flag"
    if issubclass(of, timedelta | time | np.timedelta64):
        return "duration"
    if issubclass(of, date):
        return "date"
    return "number" if issubclass(of, Real | Decimal) else "text"


def _days_long(cell: time | timedelta | np.timedelta64) -> float:
    """A time of day is the time since midnight, which is how a spreadsheet stores it."""
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell, None) - datetime.min
    seconds = cell.total_seconds() if isinstance(cell, timedelta) else cell / np.timedelta64(1, "s")
    return float(seconds) / 86_400


def _beyond_doubt(cell: object) -> str:
    """Write a real number among text so that no decimal mark can be mistaken in it."""
    text = as_text(cell)
    if isinstance(cell, float) and "." in text:
        sign, digits, power = Decimal(text).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{power}"
    return text
