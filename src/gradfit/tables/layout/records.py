"""The records under a header, and which of them are not data but units, totals or notes.

Units and notes show in the first and the last rows. Finding totals takes a pass over all the rows,
which is made only if something hints at one: first those rows, and then the values that were read.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Self

import numpy as np

from gradfit.tables.cells.locale_format import MARKS, proved_by
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import Row, as_text, filled, typed
from gradfit.tables.cells.spellings import MISSING, MISSING_NUMBER
from gradfit.tables.cells.text import key, tidied
from gradfit.tables.layout.header import Header
from gradfit.tables.layout.ledger import Ledger
from gradfit.tables.layout.total_hints import ends_hint_at_totals, peaks_hint_at_totals
from gradfit.tables.layout.totals import FEW_ROWS, closes_with_total, find_totals
from gradfit.tables.part import Part, Peaks
from gradfit.tables.raw import Raw
from gradfit.tables.reading import Reading

# These reasons for skipping a record are worded as a model's account shows them.
UNITS, TOTAL, NOTE = "rows of units", "rows of totals", "rows of notes"
_ENDINGS = {
    UNITS: "has words in place of numbers, and is taken for units.",
    TOTAL: "is taken for a total, not for data. To fit such rows, use --keep-totals.",
    NOTE: "is taken for a note, not for data.",
}
_NOTE = re.compile(r"#|```|\*|\(|\w+( \w+)?: |(\S+ ){3}")

# Rows are known by their positions, which ascend: a row of a sheet, a line, or an offset in bytes.
type Rows = Mapping[int, Row]


@dataclass(frozen=True, kw_only=True)
class Records(ABC):
    source: str
    reading: Reading
    header: Header
    delimiter: str | None
    skipped: Mapping[int, str] = field(default_factory=dict)  # This gives a reason by position.
    ledger: Ledger | None = None  # This is set for as long as totals may be hidden in the middle.

    @abstractmethod
    def ends(self) -> tuple[Rows, Rows]:
        """Return the first and the last `HEAD_ROWS` rows that are neither empty nor the header."""

    @abstractmethod
    def scan(self) -> Iterable[tuple[Sequence[Raw], Sequence[int]]]:
        """Yield the rows that are not skipped, in blocks of the fields and the positions."""

    @abstractmethod
    def place(self, position: int) -> str:
        """Say where a record is, as in "on line 7 of homes.csv"."""

    def surveyed(self) -> Self:
        """Skip what the ends show to be no data, and every total if they hint at one."""
        head, tail = self.ends()
        skipped = {next(iter(head)): UNITS} if gives_units(list(head.values())[:4]) else {}
        skipped |= _footer(tail, skipped, self.reading)
        head, tail = (
            {k: row for k, row in end.items() if k not in skipped} for end in (head, tail)
        )
        records = replace(self, skipped=skipped)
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

    def without_hidden_totals(self, peaks: Sequence[Peaks]) -> Self | None:
        """Seek totals if the peaks of the rows hint at one. Return None unless any is found."""
        if self.ledger is None or not peaks_hint_at_totals(peaks):
            return None
        records = self._without_totals(self.ledger)
        return records if len(records.skipped) > len(self.skipped) else None

    def read_by(self, read: Callable[[Self], tuple[Part, Sequence[Peaks]]]) -> Part:
        """Read the rows of data, and do so again only if a total was hidden among them."""
        part, peaks = read(self)
        if (revised := self.without_hidden_totals(peaks)) is None:
            return part
        del part  # Two copies of a large table need not fit in memory.
        return read(revised)[0]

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
    def skipping_notes(self) -> list[str]:
        notes = []
        for reason, ending in _ENDINGS.items():
            if positions := [k for k, why in self.skipped.items() if why == reason]:
                others = f", like {len(positions) - 1:,} more below it," * (len(positions) > 1)
                notes.append(f"The row {self.place(min(positions))}{others} {ending}")
        return notes


def gives_units(rows: Sequence[Row]) -> bool:
    """Return whether the first row has words, and no number, in two or more columns of numbers."""
    columns = zip(*rows[:4], strict=False) if len(rows) > 3 else ()
    above = [
        key(as_text(first))
        for first, *rest in columns
        if all(parse_number(tidied(as_text(cell))) for cell in rest)
    ]
    return (
        len(above) > 1
        and not any(map(parse_number, above))
        and not set(above) <= MISSING | MISSING_NUMBER
    )


def _footer(tail: Rows, skipped: Mapping[int, str], reading: Reading) -> dict[int, str]:
    """Return the last rows whose words alone show that they are not data, with the reasons."""
    positions, footer = [k for k in tail if k not in skipped], {}
    while len(positions) > 1 and len(tail) - len(positions) < FEW_ROWS:
        row, above = tail[last := positions.pop()], [tail[k] for k in positions]
        is_total = not reading.keep_totals and closes_with_total(row, above, reading.levels)
        if not (is_total or _is_note(row, above[-1])):
            break
        footer[last] = TOTAL if is_total else NOTE
    return footer


def _is_note(row: Row, above: Row) -> bool:
    cells = filled(row)
    is_alone = len(cells) == 1 and max(len(row), len(above)) > 1
    return is_alone and bool(_NOTE.match(as_text(row[cells[0]]).strip()))


def _likely_mark(columns: Sequence[Raw], delimiter: str | None) -> str:
    texts = (column for column in columns if isinstance(column, Sequence))
    cells = {cell for column in texts for cell in column if "," in cell or delimiter == ";"}
    marks = proved_by(cells, MARKS)
    return "," if marks == {","} or (not marks and delimiter == ";") else "."
