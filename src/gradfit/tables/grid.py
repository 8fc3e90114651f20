"""Find the table in a grid of cells: past any title, without empty rows or columns or a footer."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells import MISSING
from gradfit.tables.column import Column, Reading, key, label, tidied
from gradfit.tables.dates import days
from gradfit.tables.numbers import parse_number
from gradfit.tables.table import Part, Raw
from gradfit.text import counted, shown

# Rows that are searched for the header, and trailing ones that may be notes.
HEAD_ROWS, FOOT_ROWS = 200, 10
UNNAMED = "(column {})"
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)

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


def is_footer(row: Row, width: int) -> bool:
    """Whether a last row is a total or a note."""
    cells = filled(row)
    first = row[cells[0]]
    if not isinstance(first, str):
        return False
    if _TOTAL.fullmatch(first.strip()):
        return True
    return (
        width > 1
        and len(cells) == 1
        and bool(re.match(r"#|```|\*|\(|\w+( \w+)?: |(\S+ ){3}", first.strip()))
    )


def _gives_units(row: Row, below: list[Row]) -> bool:
    """Whether a first row has words, and no number, in all of two or more columns of numbers."""
    columns = zip(row, *below, strict=False)
    above = [
        as_text(first)
        for first, *rest in columns
        if all(parse_number(tidied(as_text(cell))) for cell in rest)
    ]
    return (
        len(above) > 1
        and not any(map(parse_number, above))
        and any(key(cell) not in MISSING for cell in above)
    )


def grid_part(
    rows: Sequence[Row], source: str, reading: Reading, place: Callable[[int], str], **more: Any
) -> Part:
    """`place` says where a row of the grid is."""
    header = find_header(rows, source, reading)
    width, heading = len(header.names), rows[header.row]
    single = sum(map(bool, header.names)) == 1
    body = [
        k
        for k in range(header.row + 1, len(rows))
        if not all(map(is_blank, rows[k])) and rows[k] != heading
    ]
    notes = []
    if len(body) > 3 and _gives_units(rows[body[0]], [rows[k] for k in body[1:4]]):
        notes.append(f"The row {place(body.pop(0))} gives units, and was left out.")
    for _ in range(FOOT_ROWS):
        if len(body) < 2 or not is_footer(rows[body[-1]], width):
            break
        first = rows[body[-1]][filled(rows[body[-1]])[0]]
        if any(
            first in rows[k] for k in body[-HEAD_ROWS:-1]
        ):  # A level that happens to be "Total".
            break
        notes.append(f"The row {shown(first)} {place(body.pop())} is not data, and was left out.")
    if not body:
        raise DataError(f"{source} has a header but no rows.")
    if single and header.names[0]:  # With one column, an empty line is a missing value.
        body = list(range(body[0], body[-1] + 1))

    table = [rows[k] for k in body]
    for at, row in enumerate(table):
        if len(row) != width:
            if (len(row) < header.least_fields and not single) or not all(
                map(is_blank, row[width:])
            ):
                raise DataError(
                    f"The row {place(body[at])} has {counted(len(row), 'field')}, but the header "
                    "has "
                    f"{header.least_fields}. A value that holds the separator needs quotes, and a "
                    "missing one still needs its separator."
                )
            table[at] = [*row[:width], *[""] * (width - len(row))]
    columns = list(zip(*table, strict=True))
    used = [j for j in range(width) if header.names[j] or not all(map(is_blank, columns[j]))]
    if len(used) < width:
        notes.append(f"{source} has {counted(width - len(used), 'empty column')}, left out.")
    return Part(
        source,
        named([header.names[j] for j in used]),
        len(body),
        lambda j: _typed(columns[used[j]]),
        lambda row: place(body[row]),
        lambda: ([row[j] for j in used] for row in table),
        notes=notes,
        **more,
    )


def _typed(cells: Sequence[Any]) -> Raw:
    """A workbook's column keeps its type if every cell has the same one."""
    types = set(map(type, cells))
    if types == {str}:
        return cells
    if all(is_blank(cell) for cell in cells if isinstance(cell, str)):
        if types <= {str, float, int} or types <= {str, bool}:
            values = [np.nan if isinstance(cell, str) else cell for cell in cells]
            return Column("flag" if bool in types else "number", np.array(values, np.float64))
        if all(issubclass(kind, str | date) for kind in types):
            return Column(
                "date",
                np.array([np.nan if isinstance(cell, str) else days(cell) for cell in cells]),
            )
    return [as_text(cell) for cell in cells]
