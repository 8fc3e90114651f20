"""Rows of cells in memory as a part of a table: a sheet, a small CSV file or an irregular chunk."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

from gradfit.tables.cells.objects import Row, filled, typed
from gradfit.tables.column import Column
from gradfit.tables.layout.header import Header
from gradfit.tables.layout.ragged import padded
from gradfit.tables.layout.records import Records
from gradfit.tables.layout.shapes import Rows
from gradfit.tables.layout.total_hints import peaks_of
from gradfit.tables.part import Hints, Part
from gradfit.tables.raw import Coded, Raw
from gradfit.tables.reading import Reading
from gradfit.text import counted


def grid_part(
    rows: dict[int, Row],
    header: Header,
    source: str,
    reading: Reading,
    place: Callable[[int], str],
    is_open: bool = False,
) -> Part:
    """Read the table in a whole file or sheet, whose rows are given by their lines.

    `place` says where a line is. A file `is_open` if no line break ends it.
    """
    rows = header.below(rows)
    while rows and not rows[last := next(reversed(rows))]:
        del rows[last]
    open_row = next(reversed(rows), None) if is_open else None
    grid = _Grid(rows, place, open_row, source=source, reading=reading, header=header)
    return grid.bounded().surveyed().read_by(_Grid.read)


@dataclass(frozen=True)
class _Grid(Records):
    rows: dict[int, Row]
    describe: Callable[[int], str]
    open_row: int | None

    @cached_property
    def _data(self) -> Rows:
        vacancy, skipped = self.header.vacancy, self.skipped
        return {k: row for k, row in self.rows.items() if k not in skipped and not vacancy(row)}

    def ends(self) -> tuple[Rows, Rows]:
        top, bottom = map(self.enough_of, (self.rows.items(), reversed(self.rows.items())))
        return dict(top), dict(bottom[::-1])

    def scan(self) -> Iterator[tuple[list[Raw], list[int]]]:
        yield self.fields(self._data), list(self._data)

    def outline(self) -> Iterable[tuple[int, Row]]:
        return self.rows.items()

    def until(self, position: int) -> Self:
        return replace(self, rows={k: row for k, row in self.rows.items() if k < position})

    def count_from(self, position: int) -> int:
        return sum(k >= position and bool(filled(row)) for k, row in self.rows.items())

    def line(self, position: int) -> int:
        return position

    def place(self, position: int) -> str:
        return self.describe(position)

    def read(self) -> tuple[Part, list[Hints]]:
        used = self.header.used_fields(self._data.values())
        part, _ = rows_part(self, self.rows, used, self.open_row)
        part.notes += [*self.notes, *empty_column_notes(self, used)]
        peaks = peaks_of(self.ledger, part.load, used, part.n) if self.ledger else None
        return part, [Hints(peaks, passes_end=False)]


def empty_column_notes(records: Records, used: Sequence[int]) -> list[str]:
    count = len(records.header.names) - len(used)
    return [f"Left out {counted(count, 'empty column')}."] if count else []


def rows_part(
    records: Records, rows: Rows, used: Sequence[int], open_row: int | None
) -> tuple[Part, list[int]]:
    """Return the `used` fields of some of the records as a part, and the positions of its rows.

    Each record is a row of the part, or is counted among its `skipped`. With `keep_rows` they are
    all rows, and those that are not data only lose their values. The file ends with no line
    break after any `open_row`.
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
    mended = Counter[str]()
    for at, row in enumerate(table):
        if len(row) != width:
            if (k := kept[at]) in reasons:
                table[at] = padded(row, width)
            else:
                table[at], how = records.ragged.mended(
                    row, partial(records.place, k), k == open_row
                )
                mended[how] += bool(how)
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
        mended=+mended,
        numbered=header.numbered,
    )
    return part, kept
