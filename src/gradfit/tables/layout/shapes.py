"""The shape of a row: for each cell, whether it holds a value, a word or nothing.

Shapes are all that tells a table from what surrounds it. Rows of data have their values in the same
columns, and a header or a note has words there.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import NamedTuple

from gradfit.tables.cells.dates import parse_date
from gradfit.tables.cells.flags import without_flags
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import Row, as_text
from gradfit.tables.cells.spellings import MISSING, MISSING_NUMBER
from gradfit.tables.cells.text import key, tidied

# A shape has one of these letters for each cell. A value is a number or a date.
VALUE, WORD, NEITHER = "v", "w", "-"
# Whole numbers in this range that head some columns are years.
YEARS = range(1800, 2101)

_USUAL_VALUE = re.compile(
    r"[<>≤≥]? ?[-+]?(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?[KkMB]?|[Ii]nf)|\d{4}-\d\d-\d\d"
)
_DIGIT = re.compile(r"[\d:]")

# Rows are known by their positions, which ascend: a row of a sheet, a line, or an offset in bytes.
type Rows = Mapping[int, Row]


class Tally(NamedTuple):
    """What a row has in the columns of values."""

    values: int
    words: int


@dataclass(frozen=True)
class Shaper:
    absent: frozenset[str]  # These are the keys of the cells that mark a missing value.

    @classmethod
    def of(cls, na: Iterable[str]) -> Shaper:
        return cls(MISSING | MISSING_NUMBER | set(map(key, na)))

    def __call__(self, row: Row) -> str:
        return "".join(map(self.kind, row))

    def kind(self, cell: object) -> str:
        if not isinstance(cell, str) or _USUAL_VALUE.fullmatch(cell):
            return VALUE
        text = tidied(cell)
        if has_digits := _DIGIT.search(text):
            text = without_flags(text)
        if text.casefold() in self.absent:
            return NEITHER
        return VALUE if has_digits and (parse_number(text) or parse_date(text)) else WORD


def common_shape(shapes: Iterable[str]) -> str:
    """Return the shape of the columns, each of which has mostly values, only words, or neither."""

    def kind(column: tuple[str, ...]) -> str:
        values, words = column.count(VALUE), column.count(WORD)
        return VALUE if values > words else WORD if words and not values else NEITHER

    return "".join(map(kind, zip_longest(*shapes, fillvalue=NEITHER)))


def tally(shape: str, columns: str) -> Tally:
    kinds = [kind for kind, usual in zip(shape, columns, strict=False) if usual == VALUE]
    return Tally(kinds.count(VALUE), kinds.count(WORD))


def are_years_over(series: Sequence[int], rows: Sequence[Row]) -> bool:
    """Return whether the numbers are years, and few of the cells in these rows of data are."""
    cells = (as_text(cell).strip() for row in rows for cell in row)
    years = sum(cell.isdecimal() and len(cell) == 4 and int(cell) in YEARS for cell in cells)
    return series[0] in YEARS and 2 * years < len(series) * len(rows)


def series_in(row: Row) -> list[int]:
    """Return the row's numbers if they are years in order, or go in equal steps as labels do."""
    texts = [text for cell in row if _USUAL_VALUE.fullmatch(text := as_text(cell).strip())]
    numbers = [int(text) for text in texts if text.isdecimal() and len(text) < 10]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    if len(numbers) < len(texts) or not steps or min(steps) <= 0 <= max(steps):
        return []
    is_even = len(steps) == 1 and (len(numbers) > 2 or numbers == [0, 1])
    return numbers if is_even or all(number in YEARS for number in numbers) else []
