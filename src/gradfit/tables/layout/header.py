"""Find the header among the first rows of a file or a sheet, past any title."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gradfit.errors import DataError
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import Row, as_text, filled, is_blank
from gradfit.tables.cells.text import key, tidied
from gradfit.tables.reading import Reading
from gradfit.text import shown

# So many rows at each end of a table show its header, its columns of numbers and its footer.
HEAD_ROWS = 200
# A header fills at least this share of the cells that a usual row does.
FULL_SHARE = 0.6
UNNAMED = "(column {})"
# These two reasons for skipping a record are worded as a model's account shows them.
EMPTY, HEADER = "empty rows", "rows with the header again"


@dataclass(frozen=True)
class Header:
    row: int
    cells: Row  # These are as they were written.
    names: list[str]  # Each field of a row of data has one, which is empty if the header lacks it.
    least_fields: int  # A row of data with fewer is ragged.

    def vacancy(self, row: Row) -> str | None:
        """Return why a row holds nothing at all, or None if it holds something."""
        if row and row[0] != self.cells[0] and str(row[0]).strip():
            return None  # Most rows need no more than this.
        return EMPTY if all(map(is_blank, row)) else HEADER if row == self.cells else None

    def used_fields(self, rows: Collection[Row]) -> list[int]:
        """Return the fields that have a name, or a value in one of these rows."""
        return [
            j
            for j, name in enumerate(self.names)
            if name or not all(j >= len(row) or is_blank(row[j]) for row in rows)
        ]

    def column_names(self, fields: Sequence[int]) -> list[str]:
        """Return the names of these fields. One that has no name goes by its place among them."""
        return [self.names[j] or UNNAMED.format(k) for k, j in enumerate(fields, 1)]


def find_header(rows: Sequence[Row], source: str, reading: Reading) -> Header:
    """Take the first row that names a wanted column, or else the first that is as full as data."""
    fills = {k: cells for k, row in enumerate(rows) if (cells := filled(row))}
    if not fills:
        raise DataError(f"{source} is empty.")
    wanted = set(map(key, reading.wanted))
    usual = max(Counter(map(len, fills.values())).items(), key=lambda item: item[::-1])[0]
    full = [k for k, cells in fills.items() if len(cells) >= max(FULL_SHARE * usual, min(usual, 2))]

    def names_wanted(k: int) -> bool:
        return any(key(as_text(cell)) in wanted for cell in rows[k])

    # An unnamed column of row labels leaves the header one cell short of full.
    short = [k for k in fills if k < full[0] and len(fills[k]) == usual - 1 and fills[k][0] > 0]
    at = next(filter(names_wanted, short + full), full[0])
    names = [tidied(as_text(cell)) for cell in rows[at]]
    if not names_wanted(at) and len(numbers := [*filter(parse_number, names)]) > len(fills[at]) / 2:
        raise DataError(
            f"{source} seems to have no header: its first row has numbers such as "
            f"{shown(numbers[0])}. Add a row of column names."
        )
    body = [k for k in fills if k > at]
    if (
        len(body) > 1
        and all(len(rows[k]) == len(names) + 1 and fills[k][0] == 0 for k in body)
        and len({rows[k][0] for k in body}) == len(body)
        and any(fills[k][-1] == len(names) for k in body)
    ):
        names = ["", *names]  # R's write.table gives its row labels no header at all.
    return Header(at, rows[at], names, max(j for j, name in enumerate(names) if name) + 1)
