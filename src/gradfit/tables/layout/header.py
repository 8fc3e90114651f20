"""The top of a table, and what it says of any row below: whether that is data, or what else."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from gradfit.tables.cells.objects import Row, as_text, filled, is_blank
from gradfit.tables.layout.shapes import VALUE, WORD, Shaper, are_years_over, series_in, tally
from gradfit.text import counted

# So many rows at each end of a table show its columns of numbers, its ragged rows and its footer.
HEAD_ROWS = 200
# A header fills at least this share of the cells that a usual row does.
FULL_SHARE = 0.6
UNNAMED = "(column {})"
# These reasons for skipping a record are worded as a model's account shows them.
EMPTY, HEADER, COMMENT = "empty rows", "rows with the header again", "rows of comments"
UNITS, SUBHEADER = "rows of units", "rows that continue the header"
TOTAL, NOTE, RULE = "rows of totals", "rows of notes", "rows of dashes"
# This is a cell of a line that is drawn across a table.
DASHES = re.compile(r"[-=_+:| ]*[-=_]{3}[-=_+:| ]*")
# This numbers a page of one table, and is not the title of another.
_PAGE = re.compile(r"Page \d+( of \d+)?")
# Every error about a layout ends with this.
BY_HAND = "If the table was misread, settle its layout with separator=... or header=..."


@dataclass(frozen=True, kw_only=True)
class Header:
    separator: str | None  # A sheet has none.
    line: int  # The table starts on this line, counted from 1.
    cells: Row  # These are as they were written. A table with no header has none.
    names: list[str]  # Each field of a row of data has one, which is empty if the header lacks it.
    shape: str  # This is the common shape of the first rows of data.
    shaper: Shaper
    above: Sequence[Row] = ()  # These are titles and notes.
    extra: Sequence[Row] = ()  # These come between the names and the data, as units do.
    first: Sequence[Row] = ()  # These are the first rows of data.
    has_comments: bool = False  # If this is true, rows of data are not known to start with a #.

    @cached_property
    def named_fields(self) -> int:
        """The number of fields up to the last one that has a name."""
        return max((j for j, name in enumerate(self.names, 1) if name), default=0)

    @property
    def numbered(self) -> int:
        """The number of columns that are named by their place, for want of a header."""
        return 0 if self.cells else len(self.names)

    @property
    def is_spaced(self) -> bool:
        """Whether runs of spaces separate the fields, so that an empty one leaves no trace."""
        return are_spaces(self.separator)

    def notes(self, is_given: bool) -> list[str]:
        """Say what was assumed. These name no file, so that many files alike share one note."""
        noun, notes = "line" if self.separator else "row", []
        if self.above or (is_given and self.cells and self.line > 1):
            notes.append(
                f"The table starts at {noun} {self.line}. Left out "
                f"{counted(self.line - 1, noun)} above it."
            )
        if 0 < len(self.cells) < len(self.names):
            notes.append(
                "The header has one field fewer than the rows, so their first is taken for a "
                "label. If another name is missing, add it."
            )
        if not (self.cells or is_given):
            notes.append(
                "There is no header, so the columns are named x0, x1 and so on. If there is one, "
                f"give its {noun} with header=..."
            )
        return notes

    def below(self, rows: dict[int, Row]) -> dict[int, Row]:
        """Return those of the rows, by their lines, that come after the names."""
        first = self.line + bool(self.cells)
        return {line: row for line, row in rows.items() if line >= first}

    def vacancy(self, row: Row) -> str | None:
        """Return why a row is no data wherever it stands, or None if it may be data."""
        first = row[0] if row else ""
        is_suspect = isinstance(first, str) and first.lstrip()[:1] in "#P"
        if not (is_suspect or first in self._first_cells):
            return None  # Most rows start as no comment or page number does, and need no more.
        if all(map(is_blank, row)):
            return EMPTY
        if len(self.names) > 1 == len(filled(row)) and _PAGE.fullmatch(as_text(row[0])):
            return NOTE
        return self._repeated.get(tuple(row)) or (COMMENT if self.is_comment(row) else None)

    def is_comment(self, row: Row) -> bool:
        if not (self.has_comments and starts_comment(row, self.shaper)):
            return False
        if self.shape.startswith(VALUE) or len(row) != len(self.names):
            return True
        return VALUE in self.shape and not tally(self.shaper(row), self.shape).values

    def is_foreign(self, row: Row) -> bool:
        """Return whether a row has words where the table has values, or just one cell of words."""
        values, words = tally(shape := self.shaper(row), self.shape)
        if values:  # A full row with some values is data, whose codes may have turned to words.
            is_full = len(row) == len(self.names) and len(filled(row)) >= FULL_SHARE * len(row)
            return words >= values and not is_full
        if words:
            return True
        return WORD in shape and len(filled(row)) == 1 < len(self.names) and VALUE in self.shape

    def has_years(self, row: Row) -> bool:
        """Return whether a row has years in equal steps, where the table has other values."""
        if len(series := series_in(row)) < 2:
            return False
        step = series[1] - series[0]
        is_even = all(year == series[0] + k * step for k, year in enumerate(series))
        return (
            is_even and (abs(step) == 1 or len(series) > 2) and are_years_over(series, self.first)
        )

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

    @cached_property
    def _repeated(self) -> dict[tuple[object, ...], str]:
        """The top of the table comes again wherever files or pages were joined."""
        notes = {tuple(row): NOTE for row in self.above if self.is_foreign(row)}
        rules = {tuple(row): RULE for row in self.extra if _is_drawn(row)}
        reason = SUBHEADER if len(self.extra) - len(rules) > 1 else UNITS
        extra = dict.fromkeys(map(tuple, self.extra), reason)
        # Each of the files may have brought its byte-order mark, which hides any quotes after it.
        marked = [
            (f"\ufeff{quote}{name}{quote}", *self.cells[1:])
            for name in self.cells[:1]
            for quote in ("", '"')
        ]
        return notes | extra | rules | dict.fromkeys([tuple(self.cells), *marked], HEADER)

    @cached_property
    def _first_cells(self) -> set[object]:
        return {row[0] for row in self._repeated if row}


def _is_drawn(row: Row) -> bool:
    return all(DASHES.fullmatch(as_text(row[j])) for j in filled(row))


def are_spaces(separator: str | None) -> bool:
    return separator in (" ", "  ")


def starts_comment(row: Row, shaper: Shaper) -> bool:
    """A spreadsheet's errors, such as #N/A, start no comment."""
    return str(row[0]).lstrip().startswith("#") and shaper.kind(row[0]) == WORD
