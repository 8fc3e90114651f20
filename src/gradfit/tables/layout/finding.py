"""Find the table in a text file or a sheet: its separator, its header and its first rows.

Each separator is tried in turn, and a sheet is the case with just one way of splitting its rows.
What the user gave is never searched for. What a model remembers is tried beside the search, so
that it settles a file like the training file and does no harm to any other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

from gradfit.errors import DataError
from gradfit.tables.cells.objects import Row, filled
from gradfit.tables.cells.text import loose
from gradfit.tables.layout.ending import further_table
from gradfit.tables.layout.header import BY_HAND, HEAD_ROWS, Header
from gradfit.tables.layout.header_search import SHAPE_ROWS, SOME_ROWS, HeaderSearch
from gradfit.tables.layout.shapes import VALUE, WORD, tally
from gradfit.tables.reading import Reading
from gradfit.text import counted

# The table is sought in so many rows. One that starts further down needs `header`.
FIRST_ROWS = 500
# A row that has its values in the right columns, but another number of fields, fits by this much.
RAGGED_FIT = 0.75

# Given a separator and a line, this gives `FIRST_ROWS` rows from there on, each under its line.
type Split = Callable[[str | None, int], dict[int, Row]]


@dataclass(frozen=True)
class Found:
    """The table that one way of splitting the rows shows."""

    header: Header
    sample: list[Row]  # These are its first rows of data.
    named: int  # So many of the wanted columns are among its names.
    fit: float  # This share of the sample has the header's number of fields.
    doubt: str

    @property
    def width(self) -> int:
        return len(self.header.names)

    @property
    def is_table(self) -> bool:
        """Any text is one column, so that needs two of a header, a wanted name and values."""
        header = self.header
        if header.is_spaced and any(
            str(row[0])[-1:] in (",", ";") for row in self.sample[:SOME_ROWS]
        ):
            return False  # The spaces only follow the real separator.
        signs = bool(header.cells) + (self.named > 0) + (VALUE in header.shape)
        return self.fit > 0.5 and (self.width > 1 or signs > 1)

    @property
    def rank(self) -> tuple[int, ...]:
        has_names = bool(self.header.cells)
        # Any first column is x0, and a name that spaces split off may be a mere word.
        named = self.named * (self.is_table or (has_names and not self.header.is_spaced))
        # What looks like a title over two columns may be the name over one with decimal commas.
        is_settled = has_names or named > 0 or not self.header.above
        return self.is_table and named > 0, named, self.is_table, is_settled, self.width > 1

    def is_purer_than(self, other: Found) -> bool:
        """A wrong separator leaves pieces of several cells together, which look like words."""
        rows = min(len(self.sample), len(other.sample), SHAPE_ROWS)
        own, others = ("".join(map(x.header.shaper, x.sample[:rows])) for x in (self, other))
        is_clear = WORD not in own or own.count(VALUE) > others.count(VALUE)
        return self.fit > RAGGED_FIT and is_clear and own.count(WORD) < others.count(WORD)


def find_table(
    split: Split, separators: Sequence[str | None], reading: Reading, source: str
) -> Found:
    """`separators` are those that the text may have, in order of preference."""
    noun = "row" if separators == [None] else "line"
    found = _as_remembered(split, separators, reading, _best(split, separators, reading))
    if found is None:
        if reading.header:
            raise DataError(
                f"{source} has no header in {noun} {reading.header}, which is empty. {BY_HAND}"
            )
        raise DataError(f"{source} is empty.")
    if found.doubt:
        raise DataError(f"In {source}, {found.doubt.format(noun)}. {BY_HAND}")
    widths, count = reading.usual_widths, found.header.numbered
    if widths and count and count not in widths and reading.header is None:
        raise DataError(
            f"{source} has no header and {counted(count, 'column')} from {noun} "
            f"{found.header.line} on, but the model's training file had {max(widths)}. Add a "
            f"header, or use header=0 if the places x0, x1 and so on still hold. {BY_HAND}"
        )
    return found


def _best(split: Split, separators: Sequence[str | None], reading: Reading) -> Found | None:
    if reading.separator and separators != [None]:
        return _tried(split, reading.separator, reading)
    tables = []
    for separator in separators:
        if found := _tried(split, separator, reading):
            is_named = found.header.cells and (found.named or not reading.wanted)
            if is_named and found.fit == 1 and found.width > 1 and not found.header.is_spaced:
                return found
            tables.append(found)
    return reduce(_better, tables) if tables else None


def _better(first: Found, second: Found) -> Found:
    if first.rank != second.rank:
        return first if first.rank > second.rank else second
    if first.is_purer_than(second) or second.is_purer_than(first):
        return first if first.is_purer_than(second) else second
    return first if first.fit >= second.fit else second


def _as_remembered(
    split: Split, separators: Sequence[str | None], reading: Reading, found: Found | None
) -> Found | None:
    """Take the layout that was given for the training file, if it serves this file as well."""
    separator = reading.separator or reading.usual_separator
    header = reading.usual_header if reading.header is None else reading.header
    if (separator, header) == (reading.separator, reading.header):
        return found
    alike = _best(split, separators, replace(reading, separator=separator, header=header))
    if not (alike and alike.named and alike.is_table):
        return found
    if found is None or found.doubt:
        return alike
    if not (top := alike.header).cells:  # A real header knows better than places do.
        is_better = found.named > (0 if found.header.cells else alike.named)
        return found if is_better else alike
    if alike.named != found.named:
        return alike if alike.named > found.named else found
    # A row of data may have a cell that is like a name.
    return alike if top.is_foreign(top.cells) and alike.fit >= found.fit else found


def _tried(split: Split, separator: str | None, reading: Reading) -> Found | None:
    rows = split(separator, reading.header or 1)
    search = HeaderSearch(rows, separator, reading)
    if (header := search.header()) is None:
        return None
    rows = header.below(rows)
    further = further_table(header, rows.items())
    inside = (row for line, row in rows.items() if not further or line < further.end)
    sample = list(islice((row for row in inside if not header.vacancy(row)), HEAD_ROWS))
    named = set(map(loose, reading.wanted)) & set(map(loose, header.names)) - {""}
    fit = sum(_fit(header, row) for row in sample) / len(sample) if sample else 1.0
    return Found(header, sample, len(named), fit, search.doubt)


def _fit(header: Header, row: Row) -> float:
    width = len(header.names)
    if header.named_fields <= len(row) and (len(row) <= width or not filled(row[width:])):
        return 1.0
    values, words = tally(header.shaper(row), header.shape)
    return RAGGED_FIT * (len(row) > 1 and values > 0 == words)
