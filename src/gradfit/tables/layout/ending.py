"""Where a table ends: before a further table, or before its notes and its closing total."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from gradfit.tables.cells.objects import Row, as_text, filled
from gradfit.tables.cells.text import loose
from gradfit.tables.layout.header import EMPTY, FULL_SHARE, HEADER, NOTE, TOTAL, Header
from gradfit.tables.layout.shapes import VALUE, WORD, Rows, tally
from gradfit.tables.layout.totals import FEW_ROWS, closes_with_total
from gradfit.tables.reading import Reading

# The header of a further table is sought within so many rows after a break.
BREAK_ROWS = 200

_NOTE = re.compile(r"#|```|\*|\(|[-=_+]{4}|\w+( \w+)?: |(\S+ ){3}")


class FurtherTable(NamedTuple):
    end: int  # The first table ends before this position.
    header: int
    is_doubtful: bool  # If this is true, that header may be just a note or a damaged row.


def is_break(row: Row) -> bool:
    """Return whether a row is empty or has just one cell, as a title does."""
    return len(row) - row.count("") <= 1


def is_heading(header: Header, row: Row) -> bool:
    """Return whether a row under this header could be that of another table."""
    if reason := header.vacancy(row):
        return reason == HEADER
    shape, cells = header.shaper(row), [row[j] for j in filled(row)]
    is_distinct = len(set(cells)) == len(cells) > 1
    has_words = VALUE not in shape and tally(shape, header.shape).words > 0
    return is_distinct and (has_words or header.has_years(row))


def further_table(header: Header, rows: Iterable[tuple[int, Row]]) -> FurtherTable | None:
    """Find the first break in the data that is followed by another header, with values under it.

    The same header again goes on with the same table, unless it has a title of its own.
    """
    if len(header.names) < 2:
        return None
    gap, has_data = list[tuple[int, Row]](), False
    for position, row in chain(rows, [(-1, [])]):
        if not gap and not (has_data and is_break(row)):
            has_data = has_data or not header.vacancy(row)
            continue
        reason = header.vacancy(row)
        if reason == EMPTY and len(gap) == 1 and len(gap[0][1]) == len(header.names):
            # One cell at the foot of the data is no title, but a row whose values are missing.
            gap = gap if header.vacancy(gap[0][1]) else []
        if reason != EMPTY or not gap:
            gap.append((position, row))
        is_apart = reason or header.is_foreign(row) or header.has_years(row)
        if position < 0 or len(gap) > BREAK_ROWS or not is_apart:
            if len(gap) > 2 and (found := _table_in(header, gap)):
                return found
            gap = []
    return None


def _table_in(header: Header, gap: list[tuple[int, Row]]) -> FurtherTable | None:
    headings, has_title = list[tuple[int, Row]](), False
    for position, row in gap:
        if row == header.cells:
            headings = [(position, row)] * has_title
        elif is_heading(header, row):
            headings.append((position, row))
        elif headings and VALUE in header.shaper(row):
            cells = len(filled(row))
            full = [pair for pair in headings if len(filled(pair[1])) >= FULL_SHARE * cells]
            if full:
                at, heading = min(full, key=lambda pair: abs(len(filled(pair[1])) - cells))
                is_titled = any(k < at and len(filled(other)) == 1 for k, other in gap)
                is_clear = _is_clear_heading(header, heading, is_titled)
                return FurtherTable(gap[0][0], at, not is_clear and _goes_on(header, heading, row))
        has_title = has_title or not header.vacancy(row)
    return None


def _is_clear_heading(header: Header, heading: Row, is_titled: bool) -> bool:
    """Return whether a row has years, or some of the names and not all, or a title and no gaps."""
    names, cells = ({loose(as_text(x)) for x in row} - {""} for row in (header.cells, heading))
    if header.has_years(heading) or (names & cells and names != cells):
        return True
    return is_titled and len(cells) >= len(names)


def _goes_on(header: Header, heading: Row, row: Row) -> bool:
    """Return whether the row under a heading is as wide as the table above, and of its shape."""
    width = max(filled(heading)[-1], filled(row)[-1]) + 1
    pairs = zip(header.shaper(row), header.shape, strict=False)
    is_alike = all({kind, usual} != {VALUE, WORD} for kind, usual in pairs)
    return is_alike and header.named_fields <= width <= len(header.names)


def footer(header: Header, tail: Rows, reading: Reading) -> dict[int, str]:
    """Return the last rows whose words alone show that they are not data, with the reasons.

    Any rows that are foreign to the table are notes, if an empty row sets them apart from it.
    """
    positions = [k for k, row in tail.items() if not header.vacancy(row)]
    found, unclaimed, passed = dict[int, str](), list[int](), 0
    while len(positions) > 1:
        row = tail[last := positions.pop()]
        may_be_total = not reading.keep_totals and (passed := passed + 1) <= FEW_ROWS
        if may_be_total and closes_with_total(row, [tail[k] for k in positions], reading.levels):
            reason = TOTAL
        elif _is_note(header, row):
            reason = NOTE
        elif header.is_foreign(row) and not (reading.keep_totals and VALUE in header.shaper(row)):
            reason = ""
        else:
            break
        between = (other for k, other in tail.items() if positions[-1] < k < last)
        unclaimed.append(last)
        if any(not filled(other) for other in between) or (reason and len(unclaimed) == 1):
            found |= dict.fromkeys(unclaimed, NOTE) | {last: reason or NOTE}
            unclaimed = []
    return found


def _is_note(header: Header, row: Row) -> bool:
    cells = [as_text(row[j]).strip() for j in filled(row)]
    if len(header.names) == 1 == len(row):
        return False
    if len(cells) == 1:
        is_last_word = header.shape.startswith(VALUE) and header.shaper(row[:1]) == WORD
        return bool(_NOTE.match(cells[0])) or (is_last_word and not re.search(r"\d", cells[0]))
    text = " ".join(cells) if header.is_spaced else cells[0]
    is_apart = len(row) != len(header.names) or VALUE not in header.shaper(row)
    return is_apart and header.is_foreign(row) and bool(_NOTE.match(text))
