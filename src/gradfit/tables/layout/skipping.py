"""Which records of a typed table are not data: its units, its totals and its notes.

Units and notes show in the first and the last rows. Totals take a pass over all the rows, which is
made only if something hints at one.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gradfit.tables.cells.locale_format import MARKS, proved_by
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import Row, as_text, filled, typed
from gradfit.tables.cells.spellings import MISSING, MISSING_NUMBER
from gradfit.tables.column import Raw, Reading, key, tidied
from gradfit.tables.layout.ledger import Ledger, is_total_word
from gradfit.tables.layout.total_hints import ends_hint_at_totals
from gradfit.tables.layout.totals import FEW_ROWS, find_totals

# Why records are skipped, as a model's account words it.
EMPTY, HEADER = "empty rows", "rows with the header again"
UNITS, TOTAL, NOTE = "rows of units", "rows of totals", "rows of notes"

Rows = Mapping[int, Row]  # By their places, which ascend.
Skipped = dict[int, str]  # Why, by place.
# All the rows but those already skipped, a block at a time: its columns, and its rows' places.
Scan = Callable[[Skipped], Iterable[tuple[Sequence[Raw], Sequence[int]]]]

_NOTE = re.compile(r"#|```|\*|\(|\w+( \w+)?: |(\S+ ){3}")


class Survey(NamedTuple):
    skipped: Skipped
    ledger: Ledger | None  # If totals were not sought, and the middle of the table may have some.


def survey_rows(
    ends: tuple[Rows, Rows],
    scan: Scan,
    width: int,
    reading: Reading,
    delimiter: str | None,
    is_thorough: bool,
) -> Survey:
    """`ends` has the first and the last rows that are neither empty nor the header.

    Unless the survey `is_thorough`, totals are sought only if those rows hint at one.
    """
    head, tail = ends
    skipped = {next(iter(head)): UNITS} if gives_units(list(head.values())[:4]) else {}
    places = [place for place in tail if place not in skipped]
    while len(places) > 1 and len(tail) - len(places) < FEW_ROWS:
        last = places.pop()
        if not (reason := _footer(tail[last], [tail[place] for place in places], reading)):
            break
        skipped[last] = reason
    head, tail = ({k: row for k, row in rows.items() if k not in skipped} for rows in ends)
    if reading.keep_totals or len(head) < 3:
        return Survey(skipped, None)
    first, last_rows = (columns_of(list(rows.values()), width) for rows in (head, tail))
    ledger = Ledger(first, reading.decimal or _likely_mark(first, delimiter), reading.levels)
    if not ledger.columns:
        return Survey(skipped, None)
    with np.errstate(all="ignore"):
        is_short = max(head) >= min(tail)
        if not (is_thorough or is_short) and not ends_hint_at_totals(
            ledger, ledger.entries(first, list(head)), ledger.entries(last_rows, list(tail))
        ):
            return Survey(skipped, ledger)
        totals = find_totals(ledger, (ledger.entries(*block) for block in scan(skipped)))
    return Survey(skipped | dict.fromkeys(totals, TOTAL), None)


def skipping_notes(skipped: Skipped, place: Callable[[int], str]) -> list[str]:
    endings = {
        UNITS: "has words in place of numbers, and is taken for units",
        TOTAL: "is taken for a total, not for data",
        NOTE: "is taken for a note, not for data",
    }
    notes = []
    for reason, ending in endings.items():
        if places := sorted(k for k, own in skipped.items() if own == reason):
            others = f", like {len(places) - 1:,} more below it," * (len(places) > 1)
            remedy = " To fit such rows, use --keep-totals." * (reason == TOTAL)
            notes.append(f"The row {place(places[0])}{others} {ending}.{remedy}")
    return notes


def columns_of(rows: Sequence[Row], width: int) -> list[Raw]:
    """Rows that are too short or too long are padded or cut."""
    columns = list(zip_longest(*rows, fillvalue=""))[:width]
    return [*map(typed, columns), *[[""] * len(rows)] * (width - len(columns))]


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


def _footer(row: Row, above: Sequence[Row], reading: Reading) -> str | None:
    """Why a last row is not data, if its words alone show that, whatever its numbers are."""
    cells = filled(row)
    for j in cells:
        if is_total_word(word := as_text(row[j])) and not reading.keep_totals:
            is_level = key(word) in reading.levels or any(row[j] in other for other in above)
            return None if is_level else TOTAL
    is_alone = len(cells) == 1 and len(row[1:] or above[-1][1:]) > 0
    return NOTE if is_alone and _NOTE.match(as_text(row[cells[0]]).strip()) else None


def _likely_mark(columns: Sequence[Raw], delimiter: str | None) -> str:
    texts = (own for own in columns if isinstance(own, Sequence))
    cells = {cell for own in texts for cell in own if "," in cell or delimiter == ";"}
    marks = proved_by(cells, MARKS)
    return "," if marks == {","} or (not marks and delimiter == ";") else "."
