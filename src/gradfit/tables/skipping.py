"""Which records of a typed table are not data: its units, its totals and its notes.

The choice rests on the first and the last rows, and on one pass over them all if those hint at a
total. It is therefore the same for a small file, a large one and a file in blocks.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest

import numpy as np

from gradfit.tables.cells import MISSING_NUMBER
from gradfit.tables.column import Raw, Reading, key, tidied
from gradfit.tables.habits import MARKS, proved_by
from gradfit.tables.numbers import parse_number
from gradfit.tables.objects import Row, as_text, filled, typed
from gradfit.tables.spellings import MISSING
from gradfit.tables.totals import FOOT_ROWS, TOTALS, Ledger

# Why records are skipped, as a model's account words it.
EMPTY, HEADER = "empty rows", "rows with the header again"
UNITS, TOTAL, NOTE = "rows of units", "rows of totals", "rows of notes"

Rows = Mapping[int, Row]  # By their places, which ascend.
Skipped = dict[int, str]  # Why, by place.
# All the rows but those already skipped, a block at a time: its columns, and its rows' places.
Scan = Callable[[Skipped], Iterable[tuple[Sequence[Raw], Sequence[int]]]]

_TOTAL = re.compile(rf"(?:{TOTALS}):?")
_NOTE = re.compile(r"#|```|\*|\(|\w+( \w+)?: |(\S+ ){3}")


def skipped_rows(
    head: Rows, tail: Rows, scan: Scan, width: int, reading: Reading, delimiter: str | None
) -> Skipped:
    """`head` and `tail` are the first and the last rows that are neither empty nor the header."""
    skipped = {next(iter(head)): UNITS} if gives_units(list(head.values())[:4]) else {}
    places = [place for place in tail if place not in skipped]
    while len(places) > 1 and len(tail) - len(places) < FOOT_ROWS:
        last = places.pop()
        if not (reason := _footer(tail[last], [tail[place] for place in places], reading)):
            break
        skipped[last] = reason
    if reading.keep_totals or not head:
        return skipped
    ends = [{k: row for k, row in own.items() if k not in skipped} for own in (head, tail)]
    first, last_rows = (columns_of(list(own.values()), width) for own in ends)
    ledger = Ledger(first, reading.decimal or _likely_mark(first, delimiter), reading.levels)
    with np.errstate(all="ignore"):
        if ledger.is_worth_a_pass(
            ledger.block(first, list(ends[0])), ledger.block(last_rows, list(ends[1]))
        ):
            totals = ledger.totals(ledger.block(*own) for own in scan(skipped))
            return skipped | dict.fromkeys(totals, TOTAL)
    return skipped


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
    """Why a last row is not data, if its words alone show that."""
    cells = filled(row)
    for j in cells:
        if _TOTAL.fullmatch(word := key(as_text(row[j]))) and not reading.keep_totals:
            is_level = word in reading.levels or any(row[j] in other for other in above)
            return None if is_level else TOTAL
    is_alone = len(cells) == 1 and len(row[1:] or above[-1][1:]) > 0
    return NOTE if is_alone and _NOTE.match(as_text(row[cells[0]]).strip()) else None


def _likely_mark(columns: Sequence[Raw], delimiter: str | None) -> str:
    texts = (own for own in columns if isinstance(own, Sequence))
    cells = {cell for own in texts for cell in own if "," in cell or delimiter == ";"}
    marks = proved_by(cells, MARKS)
    return "," if marks == {","} or (not marks and delimiter == ";") else "."
