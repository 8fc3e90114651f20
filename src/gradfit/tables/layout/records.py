"""The records under a header, and which of them are not data but units, totals or notes.

Units and notes show in the first and the last rows. Finding totals or a further table takes a pass
over all the rows, which is made only if something hints at one: first those rows, and then what
was read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Self

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells.locale_format import MARKS, proved_by
from gradfit.tables.cells.objects import Row, typed
from gradfit.tables.layout.ending import FurtherTable, footer, further_table, is_break, is_heading
from gradfit.tables.layout.header import (
    BY_HAND,
    EMPTY,
    HEAD_ROWS,
    HEADER,
    NOTE,
    RULE,
    SUBHEADER,
    TOTAL,
    UNITS,
    Header,
)
from gradfit.tables.layout.ledger import Ledger
from gradfit.tables.layout.ragged import Leeway, Ragged, leeway_in
from gradfit.tables.layout.shapes import Rows
from gradfit.tables.layout.total_hints import ends_hint_at_totals, peaks_hint_at_totals
from gradfit.tables.layout.totals import find_totals
from gradfit.tables.part import Hints, Part
from gradfit.tables.raw import Raw
from gradfit.tables.reading import Reading
from gradfit.text import counted

FURTHER_TABLE = "Another table has its header"
_ENDINGS = {
    UNITS: "has words in place of numbers, and is taken for units.",
    SUBHEADER: "has words in place of numbers, and is taken for part of the header.",
    TOTAL: "is taken for a total, not for data. To fit such rows, use keep_totals=True.",
    NOTE: "is taken for a note, not for data.",
}


@dataclass(frozen=True, kw_only=True)
class Records(ABC):
    source: str
    reading: Reading
    header: Header
    leeway: Leeway = field(default_factory=Leeway)
    skipped: Mapping[int, str] = field(default_factory=dict)  # This gives a reason by position.
    ledger: Ledger | None = None  # This is set for as long as totals may be hidden in the middle.
    is_bounded: bool = False  # If this is true, no further table is among the records.
    left_out: Sequence[str] = ()  # This has the note on any further table that was cut off.

    @abstractmethod
    def ends(self) -> tuple[Rows, Rows]:
        """Return the first and the last rows, as `enough_of` takes them from each end."""

    @abstractmethod
    def scan(self) -> Iterable[tuple[Sequence[Raw], Sequence[int]]]:
        """Yield the rows that are not skipped, in blocks of the fields and the positions."""

    @abstractmethod
    def outline(self) -> Iterable[tuple[int, Row]]:
        """Yield the rows and their positions. A long run of regular ones may lack its middle."""

    @abstractmethod
    def until(self, position: int) -> Self:
        """Return the records before a position."""

    @abstractmethod
    def count_from(self, position: int) -> int:
        """Count the rows that are not empty, from a position on."""

    @abstractmethod
    def line(self, position: int) -> int:
        """Return the number of a record's line, or of its row in a sheet."""

    @abstractmethod
    def place(self, position: int) -> str:
        """Say where a record is, as in "on line 7 of homes.csv"."""

    @property
    def delimiter(self) -> str | None:
        return self.header.separator

    @cached_property
    def ragged(self) -> Ragged:
        return Ragged(self.header, self.leeway)

    def enough_of(self, rows: Iterable[tuple[int, Row]]) -> list[tuple[int, Row]]:
        """Take rows until `HEAD_ROWS` of them may be data. A run of empty ones counts as one."""
        taken, count, vacancy, previous = list[tuple[int, Row]](), 0, self.header.vacancy, None
        for position, row in rows:
            if not (reason := vacancy(row)) == previous == EMPTY:
                taken.append((position, row))
            if (count := count + (not (previous := reason))) == HEAD_ROWS:
                break
        return taken

    @cached_property
    def further(self) -> FurtherTable | None:
        """A header that was given asks for just one table, which settles any doubt of its end."""
        further, reading = further_table(self.header, self.outline()), self.reading
        own = self.header.line if self.header.cells else 0
        if further and further.is_doubtful and own not in (reading.header, reading.usual_header):
            raise DataError(
                f"The row {self.place(further.header)} has words where the rows around it have "
                "values, so it may be damaged, a note, or the header of another table. Correct or "
                f"remove it, or read only the rows above it with header={own}, or those below it "
                f"with header={self.line(further.header)}. {BY_HAND}"
            )
        return further

    def bounded(self) -> Self:
        """Cut off any further table, and forget what its rows seemed to show."""
        records = replace(self, is_bounded=True, skipped={}, ledger=None)
        if self.further is None:
            return records
        return replace(records.until(self.further.end), left_out=self.further_notes)

    def may_end_among(self, rows: Rows) -> bool:
        """Return whether some consecutive rows hint that a further table has started."""
        header, follows_break = self.header, True
        for k, row in () if self.is_bounded else rows.items():
            if (follows_break or len(row) != len(header.names)) and k not in self.skipped:
                is_unlike = not self.ragged.allows(row) or (
                    follows_break and is_heading(header, row)
                )
                if is_unlike and header.vacancy(row) in (None, HEADER):
                    return True
            follows_break = is_break(row)
        return False

    def surveyed(self) -> Self:
        """Skip what the ends show to be no data, and every total if they hint at one."""
        header, (top, bottom) = self.header, self.ends()
        reasons = (*_ENDINGS, RULE)
        skipped = {k: why for k, row in top.items() if (why := header.vacancy(row)) in reasons}
        skipped |= footer(header, bottom, self.reading)
        head, tail = (
            {k: row for k, row in end.items() if k not in skipped and not header.vacancy(row)}
            for end in (top, bottom)
        )
        records = replace(self, skipped=skipped, leeway=leeway_in(header, head | tail, self.place))
        if not self.is_bounded and any(
            records.may_end_among(end) or further_table(header, end.items())
            for end in (top, bottom)
        ):
            return self.bounded().surveyed()
        if self.reading.keep_totals or len(head) < 3:
            return records
        first = self.fields(head)
        mark = self.reading.decimal or _likely_mark(first, self.delimiter)
        if not (ledger := Ledger(first, mark, self.reading.levels)).columns:
            return records
        with np.errstate(all="ignore"):
            is_suspect = max(head) >= min(tail) or ends_hint_at_totals(
                ledger, ledger.entries(first, [*head]), ledger.entries(self.fields(tail), [*tail])
            )
        return records._without_totals(ledger) if is_suspect else replace(records, ledger=ledger)

    def revised(self, hints: Sequence[Hints]) -> Self | None:
        """Follow up the hints from all the rows. Return None if that changes nothing."""
        if any(hint.passes_end for hint in hints):
            return self.bounded().surveyed()
        if self.ledger is None or not peaks_hint_at_totals([x.peaks for x in hints if x.peaks]):
            return None
        records = self._without_totals(self.ledger)
        return records if len(records.skipped) > len(self.skipped) else None

    def read_by(self, read: Callable[[Self], tuple[Part, Sequence[Hints]]]) -> Part:
        """Read the rows of data, and do so again only if something else was hidden among them."""
        part, hints = read(self)
        if (revised := self.revised(hints)) is None:
            return part
        del part  # Two copies of a large table need not fit in memory.
        return revised.read_by(read)

    def _without_totals(self, ledger: Ledger) -> Self:
        with np.errstate(all="ignore"):
            totals = find_totals(ledger, (ledger.entries(*block) for block in self.scan()))
        return replace(self, skipped={**self.skipped, **dict.fromkeys(totals, TOTAL)}, ledger=None)

    def fields(self, rows: Rows) -> list[Raw]:
        """Return the cells of each field. Rows that are too short or too long are padded or cut."""
        width = len(self.header.names)
        columns = list(zip_longest(*rows.values(), fillvalue=""))[:width]
        return [*map(typed, columns), *[[""] * len(rows)] * (width - len(columns))]

    @cached_property
    def notes(self) -> list[str]:
        """What was skipped or assumed, in the order of the file."""
        notes = self.header.notes(is_given=self.reading.header is not None)
        for reason, ending in _ENDINGS.items():
            if positions := [k for k, why in self.skipped.items() if why == reason]:
                others = f", like {len(positions) - 1:,} more below it," * (len(positions) > 1)
                notes.append(f"The row {self.place(min(positions))}{others} {ending}")
        return [*notes, *self.left_out]

    @cached_property
    def further_notes(self) -> list[str]:
        if self.further is None:
            return []
        end, header, _ = self.further
        return [
            f"{FURTHER_TABLE} {self.place(header)}, so the last "
            f"{counted(self.count_from(end), 'row')} are left out. To read that table instead, use "
            f"header={self.line(header)}."
        ]


def _likely_mark(columns: Sequence[Raw], delimiter: str | None) -> str:
    texts = (column for column in columns if isinstance(column, Sequence))
    cells = {cell for column in texts for cell in column if "," in cell or delimiter == ";"}
    marks = proved_by(cells, MARKS)
    return "," if marks == {","} or (not marks and delimiter == ";") else "."
