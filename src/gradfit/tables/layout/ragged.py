"""Rows with fewer or more fields than the header has: those that are whole, and those that are not.

Some programs leave off a row's empty last fields, and such a row looks like one that was cut short.
So it is taken as whole only in a file whose first and last rows show that habit.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradfit.errors import DataError
from gradfit.tables.cells.objects import Row, as_text, filled, is_blank
from gradfit.tables.layout.header import BY_HAND, Header
from gradfit.tables.layout.shapes import VALUE, WORD, Rows
from gradfit.text import counted

# Excel writes empty last fields in some runs of 16 rows and not in others. In a file that writes
# them anywhere, fewer short rows than this are damage.
MIXED_HABIT = 10


class Leeway(NamedTuple):
    """How many last fields the rows of a file leave off."""

    most: int = 0  # A row that lacks more is damaged.
    example: str = ""  # This says where such a row is.
    ends_whole: bool = False  # If this is true, the last row needs no line break to seem whole.


def leeway_in(header: Header, ends: Rows, place: Callable[[int], str]) -> Leeway:
    """`ends` has the first and the last rows of data."""
    full, rows = header.named_fields, list(ends.values())
    # The very last row is no evidence, since that is where a file is cut.
    short = [k for k, row in enumerate(rows[:-1]) if len(row) < full]
    if len(short) < 2:
        return Leeway()
    lengths = sorted(len(rows[k]) for k in short)
    is_one_broken_row = short == [short[0], short[0] + 1] and sum(lengths) - full in (0, 1)
    writes_them = any(len(row) >= full and is_blank(row[full - 1]) for row in rows)
    if is_one_broken_row or (writes_them and len(short) < MIXED_HABIT):
        return Leeway()
    # The more the rows vary, the further the shortest may be from the rest.
    least = min(lengths[1], max(lengths[1] - len(set(lengths[1:])) + 1, 2))
    if header.is_spaced:  # Any value could be the one that is missing, so only words may be.
        least = max(least, header.shape.rfind(VALUE) + 1) if max(map(len, rows)) >= full else full
    return Leeway(full - least, place(list(ends)[short[0]]), _seems_whole(rows[-1], rows[:-1]))


def _seems_whole(row: Row, others: Sequence[Row]) -> bool:
    """Return whether a row ends with a word of its column, or with the usual number of digits."""
    j = len(row) - 1
    ends = (re.sub(r".*[.,](?=\d)", ".", as_text(x[j])) for x in (row, *others) if len(x) > j)
    last, *forms = (re.sub(r"\d", "0", end) for end in ends)
    counts = Counter(forms)
    return counts[last] >= (max(counts.values(), default=1) if "0" in last else 1)


@dataclass(frozen=True)
class Ragged:
    header: Header
    leeway: Leeway

    @property
    def least(self) -> int:
        return self.header.named_fields - self.leeway.most

    def allows(self, row: Row) -> bool:
        width = len(self.header.names)
        return len(row) >= self.least and (len(row) <= width or not filled(row[width:]))

    def mended(self, row: Row, place: Callable[[], str], is_open: bool) -> tuple[Row, str]:
        """Return a row of data with the header's fields, and what was assumed to give it those.

        A row `is_open` if the file ends with it, and with no line break.
        """
        header, width = self.header, len(self.header.names)
        if len(row) < header.named_fields:
            if fault := self._fault(row, is_open):
                raise self._refusal(row, place(), fault)
            assumed = f"such as the one {self.leeway.example}, the last fields are left off"
            if is_open:
                assumed = f"{place()}, the file ends with no line break and without the last fields"
            return padded(row, width), f"{assumed}. They are taken for missing values."
        if self.allows(row):
            return padded(row, width), ""
        # If all the other columns hold values, only the last one can have held the separator.
        words = row[width - 1 :]
        is_last_text = width > 1 and header.shape == VALUE * (width - 1) + WORD
        if is_last_text and header.shaper(row) == header.shape.ljust(len(row), WORD):
            text = f"{header.separator} ".join(map(as_text, words))
            assumed = "the last column's text has the separator, and no quotes. It is kept whole."
            return [*row[: width - 1], text], assumed
        raise self._refusal(row, place(), "A value that holds the separator needs quotes.")

    def _fault(self, row: Row, is_open: bool) -> str:
        header = self.header
        if is_open and not self.leeway.ends_whole:
            return "The file seems to be cut short there. If the row is whole, add a line break."
        if len(row) < self.least:
            if header.is_spaced:
                return "Spaces cannot show which is missing, so write NA in its place."
            return (
                "The other rows do not leave off those fields, so it seems to be damaged. A "
                "missing value still needs its separator."
            )
        # Whichever field a row has lost, its first or its last cell is then in the wrong column.
        for j in 0, len(row) - 1:
            if {header.shaper.kind(row[j]), header.shape[j : j + 1]} == {VALUE, WORD}:
                return f"Its field {j + 1} is unlike its column, so one before it is lost."
        return ""

    def _refusal(self, row: Row, place: str, fault: str) -> DataError:
        header = self.header
        others = "the header has" if header.cells else "the first rows have"
        return DataError(
            f"The row {place} has {counted(len(row), 'field')}, but {others} "
            f"{header.named_fields}. {fault} {BY_HAND}"
        )


def padded(row: Row, width: int) -> Row:
    return [*row[:width], *[""] * (width - len(row))]
