"""Find the table in a grid of cells: past any title, without empty rows or columns or a footer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from gradfit.errors import DataError
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import Row, as_text, filled, is_blank, typed
from gradfit.tables.column import Coded, Column, Raw, Reading, key, tidied
from gradfit.tables.layout.skipping import (
    EMPTY,
    HEADER,
    Skipped,
    columns_of,
    skipping_notes,
    survey_rows,
)
from gradfit.tables.layout.total_hints import Peaks, peaks_hint_at_totals
from gradfit.tables.table import Part
from gradfit.text import counted, shown

# The rows at each end of a table that show its header, its columns of numbers and its footer.
HEAD_ROWS = 200
UNNAMED = "(column {})"


@dataclass(frozen=True)
class Header:
    row: int
    cells: Row  # As they are written.
    names: list[str]  # For each field of a row of data. Empty where the header has none.
    least_fields: int  # A row of data with fewer is ragged.

    def vacancy(self, row: Row) -> str | None:
        """Why a row holds nothing at all, or None."""
        if row and row[0] != self.cells[0] and str(row[0]).strip():
            return None  # Most rows need no more than this.
        return EMPTY if all(map(is_blank, row)) else HEADER if row == self.cells else None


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
    return Header(at, rows[at], names, max(j for j, name in enumerate(names) if name) + 1)


def grid_part(
    whole: Sequence[Row],
    source: str,
    reading: Reading,
    place: Callable[[int], str],
    delimiter: str | None = None,
    is_thorough: bool = False,
) -> Part:
    """The table in a whole file or sheet. `place` says where a row of the grid is."""
    header = find_header(whole, source, reading)
    first, width = header.row + 1, len(header.names)
    rows = whole[first : next(k for k in reversed(range(len(whole))) if whole[k]) + 1]
    body = [k for k, row in enumerate(rows) if not header.vacancy(row)]

    def scan(known: Skipped) -> Iterator[tuple[list[Raw], list[int]]]:
        places = [k for k in body if k not in known]
        yield columns_of([rows[k] for k in places], width), places

    def where(k: int) -> str:
        return place(first + k)

    head, tail = ({k: rows[k] for k in own} for own in (body[:HEAD_ROWS], body[-HEAD_ROWS:]))
    skipped, ledger = survey_rows((head, tail), scan, width, reading, delimiter, is_thorough)
    used = used_fields(header, [rows[k] for k in body if k not in skipped])
    part, _ = records_part(rows, header, used, skipped, source, reading.keep_rows, where)
    if ledger and peaks_hint_at_totals([Peaks.of(ledger, part.load, used, part.n)]):
        return grid_part(whole, source, reading, place, delimiter, is_thorough=True)
    part.delimiter = delimiter
    part.notes += [*skipping_notes(skipped, where), *empty_column_notes(width - len(used))]
    return part


def empty_column_notes(count: int) -> list[str]:
    return [f"Left out {counted(count, 'empty column')}."] * (count > 0)


def records_part(
    rows: Sequence[Row],
    header: Header,
    used: list[int],
    skipped: Skipped,
    source: str,
    keep_rows: bool,
    place: Callable[[int], str],
) -> tuple[Part, list[int]]:
    """Some rows from under a header, and which of them the part has.

    Each record is a row of the part, or is counted among its `skipped`. With `keep_rows` they are
    all rows, and those that are not data only lose their values.
    """
    width = len(header.names)
    # An empty line is no record, unless there is just one column and it is a missing value.
    records = [k for k, row in enumerate(rows) if width == 1 or len(row) > 1 or filled(row)]
    reasons = {k: why for k in records if (why := header.vacancy(rows[k]))} | skipped
    kept = records if keep_rows else [k for k in records if k not in reasons]
    table = [rows[k] for k in kept]
    for at, row in enumerate(table):
        if len(row) != width:
            if kept[at] not in reasons and (len(row) < header.least_fields or filled(row[width:])):
                raise DataError(
                    f"The row {place(kept[at])} has {counted(len(row), 'field')}, but the header "
                    f"has {header.least_fields}. A value that holds the separator needs quotes, "
                    "and a missing one still needs its separator."
                )
            table[at] = [*row[:width], *[""] * (width - len(row))]
    values = table
    if keep_rows and reasons:
        values = [[""] * width if k in reasons else row for k, row in zip(kept, table, strict=True)]
    columns = list(zip(*values, strict=True)) or [()] * width
    part = Part(
        source,
        named([header.names[j] for j in used]),
        len(kept),
        cache(lambda j: _coded(typed(columns[used[j]]))),
        lambda row: place(kept[row]),
        lambda: ([row[j] for j in used] for row in table),
        is_hand_typed=True,
        skipped=Counter(() if keep_rows else reasons.values()),
    )
    return part, kept


def _coded(cells: Raw) -> Raw:
    return cells if isinstance(cells, Column) else Coded.of(cells)
