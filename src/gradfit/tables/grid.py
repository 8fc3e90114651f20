"""Find the table in a grid of cells: past any title, without empty rows or columns or a footer."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells import MISSING, MISSING_NUMBER
from gradfit.tables.column import Column, Kind, Raw, Reading, key, label, tidied
from gradfit.tables.dates import days
from gradfit.tables.numbers import parse_number
from gradfit.tables.table import Part
from gradfit.text import counted, shown

# Rows that are searched for the header, and trailing ones that may be notes.
HEAD_ROWS, FOOT_ROWS = 200, 10
UNNAMED = "(column {})"
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
AVERAGES = ("average", "mean")
_NOTE = re.compile(r"#|```|\*|\(|\w+( \w+)?: |(\S+ ){3}")

Row = Sequence[Any]  # Text, and from a workbook also numbers, dates and truth values.


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def filled(row: Row) -> list[int]:
    return [j for j, cell in enumerate(row) if not is_blank(cell)]


def as_text(cell: Any) -> str:
    return label("number", cell) if isinstance(cell, float) else str(cell)


@dataclass(frozen=True)
class Header:
    row: int
    names: list[str]  # For each field of a row of data. Empty where the header has none.
    least_fields: int  # A row of data with fewer is ragged.


class Cut(NamedTuple):
    """Where some rows stand in a file whose start has been looked at."""

    header: Header | None = None
    used: list[int] | None = None  # The fields that are columns.
    is_first: bool = True
    is_last: bool = True


WHOLE = Cut()


def used_fields(header: Header, rows: Sequence[Row]) -> list[int]:
    return [
        j
        for j, name in enumerate(header.names)
        if name or not all(j >= len(row) or is_blank(row[j]) for row in rows)
    ]


def named(names: list[str]) -> list[str]:
    """The names, with its place for each column that has none."""
    return [name or UNNAMED.format(j) for j, name in enumerate(names, 1)]


def find_header(rows: Sequence[Row], source: str, reading: Reading) -> Header:
    """The first row that names a wanted column, or else the first that is as full as the data."""
    fills = {k: cells for k, row in enumerate(rows[:HEAD_ROWS]) if (cells := filled(row))}
    if not fills:
        raise DataError(f"{source} is empty.")
    wanted = {key(name) for name in reading.wanted}
    usual = max(Counter(map(len, fills.values())).items(), key=lambda item: (item[1], item[0]))[0]
    full = [k for k, cells in fills.items() if len(cells) >= max(0.6 * usual, min(usual, 2))]
    naming = [k for k in fills if any(key(as_text(cell)) in wanted for cell in rows[k])]
    # An unnamed column of row labels leaves the header one cell short of full.
    at = next(
        (
            k
            for k in naming
            if k in full or (len(fills[k]) == usual - 1 > 0 and k < full[0] and fills[k][0] > 0)
        ),
        full[0],
    )
    names = [tidied(as_text(cell)) for cell in rows[at]]
    if at not in naming and sum(bool(parse_number(name)) for name in names) > len(fills[at]) / 2:
        raise DataError(
            f"{source} seems to have no header: its first row has numbers such as "
            f"{shown(next(name for name in names if parse_number(name)))}. Add a row of column "
            "names."
        )
    body = [k for k in fills if k > at]
    if (
        len(body) > 1
        and all(len(rows[k]) == len(names) + 1 for k in body)
        and all(fills[k][0] == 0 for k in body)
    ):
        first_cells = {rows[k][0] for k in body}
        if len(first_cells) == len(body) and any(fills[k][-1] == len(names) for k in body):
            names = ["", *names]  # R's write.table gives its row labels no header at all.
    return Header(at, names, max(j for j, name in enumerate(names) if name) + 1)


def is_footer(row: Row, above: Sequence[Row], reading: Reading) -> bool:
    """Whether a last row is a note, a total or an average, and no level of the rows above it."""
    cells = filled(row)
    for j in cells:
        word = key(as_text(row[j])).removesuffix(":")
        if word in _TOTALS or (word in AVERAGES and _has_a_mean(row, above)):
            return word not in reading.levels and not any(
                row[j] in other for other in above[-HEAD_ROWS:]
            )
    return (
        len(row[1:] or above[-1][1:]) > 0
        and len(cells) == 1
        and bool(_NOTE.match(as_text(row[cells[0]]).strip()))
    )


def _has_a_mean(row: Row, above: Sequence[Row]) -> bool:
    def value(cell: Any) -> float:
        number = parse_number(tidied(as_text(cell)))
        return np.nan if number is None else number.with_point or number.with_comma or 0.0

    for j, own in enumerate(map(value, row)):
        values = np.array(
            [value(other[j]) for other in above if j < len(other)] if own == own else []
        )
        if np.isfinite(values).any() and abs(own - np.nanmean(values)) < 0.01 * np.nanstd(values):
            return True
    return False


def gives_units(rows: Sequence[Row]) -> bool:
    """Whether the first row has words, and no number, in all of two or more columns of numbers."""
    columns = zip(*rows[:4], strict=False) if len(rows) > 3 else ()
    numeric = (
        first
        for first, *rest in columns
        if all(parse_number(tidied(as_text(cell))) for cell in rest)
    )
    above = [key(as_text(cell)) for cell in numeric]
    return (
        len(above) > 1
        and not any(map(parse_number, above))
        and not set(above) <= MISSING | MISSING_NUMBER
    )


def _data_rows(
    rows: Sequence[Row], header: Header, reading: Reading, place: Callable[[int], str], cut: Cut
) -> tuple[list[int], list[str]]:
    """The rows that hold data, and notes on those with something else."""
    heading, notes = rows[header.row], []
    body = [
        k
        for k in range(header.row + 1, len(rows))
        if not all(map(is_blank, rows[k])) and rows[k] != heading
    ]
    if cut.is_first and gives_units([rows[k] for k in body[:4]]):
        notes.append(
            f"The row {place(body.pop(0))} has words in place of numbers, and is taken for units."
        )
    for _ in range(FOOT_ROWS * cut.is_last):
        if len(body) < 2 or not is_footer(rows[body[-1]], [rows[k] for k in body[:-1]], reading):
            break
        notes.append(f"The row {place(body.pop())} is taken for a total or a note, not for data.")
    return body, notes


def grid_part(
    rows: Sequence[Row],
    source: str,
    reading: Reading,
    place: Callable[[int], str],
    delimiter: str | None = None,
    cut: Cut = WHOLE,
) -> Part:
    """`place` says where a row of the grid is."""
    header = cut.header or find_header(rows, source, reading)
    body, notes = _data_rows(rows, header, reading, place, cut)
    width, data = len(header.names), set(body)
    if reading.keep_rows:  # With one column, even an empty line is a row, with a missing value.
        last = max(k for k, row in enumerate(rows) if row or not cut.is_last)
        body = [
            k
            for k in range(header.row + 1, last + 1)
            if width == 1 or len(rows[k]) > 1 or k in data
        ]

    table = [rows[k] for k in body]
    for at, row in enumerate(table):
        if len(row) != width:
            if body[at] in data and (len(row) < header.least_fields or filled(row[width:])):
                raise DataError(
                    f"The row {place(body[at])} has {counted(len(row), 'field')}, but the header "
                    f"has {header.least_fields}. A value that holds the separator needs quotes, "
                    "and a missing one still needs its separator."
                )
            table[at] = [*row[:width], *[""] * (width - len(row))]
    columns = list(
        zip(
            *(row if k in data else [""] * width for k, row in zip(body, table, strict=True)),
            strict=True,
        )
    )
    used = cut.used or used_fields(header, [rows[k] for k in body if k in data])
    if len(used) < width:
        notes.append(f"Left out {counted(width - len(used), 'empty column')}.")
    return Part(
        source,
        named([header.names[j] for j in used]),
        len(body),
        lambda j: typed(columns[used[j]]) if body else [],
        lambda row: place(body[row]),
        lambda: ([row[j] for j in used] for row in table),
        delimiter,
        notes,
    )


def typed(cells: Sequence[Any]) -> Raw:
    """Cells of one type as a column of it, and a mixture as text."""
    types = set(map(type, cells))
    if types == {str}:
        return cells
    if all(is_blank(cell) for cell in cells if isinstance(cell, str)):
        kinds = {_kind(each) for each in types - {str}}
        if len(kinds) == 1 and (kind := kinds.pop()) != "text":
            value: Any = days if kind == "date" else float
            return Column(
                kind, np.array([np.nan if isinstance(cell, str) else value(cell) for cell in cells])
            )
    return [_beyond_doubt(cell) for cell in cells]


def _kind(of: type) -> Kind:
    if issubclass(of, bool | np.bool_):
        return "flag"
    return (
        "number" if issubclass(of, Real | Decimal) else "date" if issubclass(of, date) else "text"
    )


def _beyond_doubt(cell: Any) -> str:
    """A real number among text, written so that no decimal mark can be mistaken in it."""
    text = as_text(cell)
    if isinstance(cell, float) and "." in text:
        sign, digits, power = Decimal(text).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{power}"
    return text
