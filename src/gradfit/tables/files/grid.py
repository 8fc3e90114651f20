"""Rows of cells in memory as a part of a table: a sheet, a small CSV file or an irregular chunk."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from gradfit.errors import DataError
from gradfit.tables.cells.objects import filled, typed
from gradfit.tables.column import Column
from gradfit.tables.layout.header import HEAD_ROWS, find_header
from gradfit.tables.layout.records import Records, Rows
from gradfit.tables.layout.total_hints import peaks_of
from gradfit.tables.part import Part, Peaks
from gradfit.tables.raw import Coded, Raw
from gradfit.tables.reading import Reading
from gradfit.text import counted


def grid_part(
    rows: Rows,
    source: str,
    reading: Reading,
    place: Callable[[int], str],
    delimiter: str | None = None,
) -> Part:
    """Read the table in a whole file or sheet. `place` says where the row at a position is."""
    header = find_header(list(islice(rows.values(), HEAD_ROWS)), source, reading)
    below = list(rows.items())[header.row + 1 :]
    while below and not below[-1][1]:
        below.pop()
    grid = _Grid(
        dict(below), place, source=source, reading=reading, header=header, delimiter=delimiter
    )
    return grid.surveyed().read_by(_Grid.read)


@dataclass(frozen=True)
class _Grid(Records):
    rows: Rows
    describe: Callable[[int], str]

    @cached_property
    def _data(self) -> Rows:
        vacancy, skipped = self.header.vacancy, self.skipped
        return {k: row for k, row in self.rows.items() if k not in skipped and not vacancy(row)}

    def ends(self) -> tuple[Rows, Rows]:
        def first(positions: Iterator[int]) -> list[int]:
            return [*islice((k for k in positions if not vacancy(rows[k])), HEAD_ROWS)]

        rows, vacancy = self.rows, self.header.vacancy
        head, tail = first(iter(rows)), first(reversed(list(rows)))[::-1]
        return {k: rows[k] for k in head}, {k: rows[k] for k in tail}

    def scan(self) -> Iterator[tuple[list[Raw], list[int]]]:
        yield self.fields(self._data), list(self._data)

    def place(self, position: int) -> str:
        return self.describe(position)

    def read(self) -> tuple[Part, list[Peaks]]:
        used = self.header.used_fields(self._data.values())
        part, _ = rows_part(self, self.rows, used)
        part.notes += [*self.skipping_notes, *empty_column_notes(self, used)]
        return part, [peaks_of(self.ledger, part.load, used, part.n)] if self.ledger else []


def empty_column_notes(records: Records, used: Sequence[int]) -> list[str]:
    count = len(records.header.names) - len(used)
    return [f"Left out {counted(count, 'empty column')}."] if count else []


def rows_part(records: Records, rows: Rows, used: Sequence[int]) -> tuple[Part, list[int]]:
    """Return the `used` fields of some of the records as a part, and the positions of its rows.

    Each record is a row of the part, or is counted among its `skipped`. With `keep_rows` they are
    all rows, and those that are not data only lose their values.
    """
    header, keep_rows = records.header, records.reading.keep_rows
    width = len(header.names)
    # An empty line is no record, unless there is just one column and it is a missing value.
    positions = [k for k, row in rows.items() if width == 1 or len(row) > 1 or filled(row)]
    reasons = {
        k: why for k in positions if (why := records.skipped.get(k) or header.vacancy(rows[k]))
    }
    kept = positions if keep_rows else [k for k in positions if k not in reasons]
    table = values = [rows[k] for k in kept]
    for at, row in enumerate(table):
        if len(row) != width:
            if kept[at] not in reasons and (len(row) < header.least_fields or filled(row[width:])):
                raise DataError(
                    f"The row {records.place(kept[at])} has {counted(len(row), 'field')}, but the "
                    f"header has {header.least_fields}. A value that holds the separator needs "
                    "quotes, and a missing one still needs its separator."
                )
            table[at] = [*row[:width], *[""] * (width - len(row))]
    not_data: list[int] = []
    if keep_rows and reasons:
        # With just one column, an empty record is a missing value.
        blanked = (at for at, k in enumerate(kept) if k in reasons)
        not_data = [at for at in blanked if width > 1 or filled(table[at])]
        values = [[""] * width if k in reasons else row for k, row in zip(kept, table, strict=True)]
    columns = list(zip(*values, strict=True)) or [()] * width

    @cache
    def load(j: int) -> Raw:
        cells = typed(columns[used[j]])
        return cells if isinstance(cells, Column) else Coded.of(cells)

    part = Part(
        records.source,
        header.column_names(used),
        len(kept),
        load,
        lambda row: records.place(kept[row]),
        as_given=lambda: ([row[j] for j in used] for row in table),
        delimiter=records.delimiter,
        is_hand_typed=True,
        skipped=Counter(() if keep_rows else reasons.values()),
        not_data=not_data,
    )
    return part, kept
