"""What the start of a CSV file shows: its size, its separator and its columns of numbers."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from csv import Error as CSVError
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from gradfit.tables.cells.locale_format import MARKS, proved_by
from gradfit.tables.cells.numbers import could_be_grouped, is_plain
from gradfit.tables.cells.objects import Row
from gradfit.tables.cells.spellings import MISSING
from gradfit.tables.cells.text import loose
from gradfit.tables.column import Column
from gradfit.tables.files.csv_syntax import quotes_only_text, rows_in, unmarked, with_nulls_marked
from gradfit.tables.files.packing import unpacked_start
from gradfit.tables.files.paths import File
from gradfit.tables.layout.finding import FIRST_ROWS, Found, find_table
from gradfit.tables.layout.header import Header, starts_comment
from gradfit.tables.part import length
from gradfit.tables.raw import QUOTED_MARK, Coded, Raw
from gradfit.tables.reading import Reading
lazy from gradfit.tables.files.arrow import read_csv

# So many bytes at the start of a file show its encoding and its layout.
HEAD_BYTES = 1 << 20
# These are in order of preference, since a comma may be a decimal mark and a space part of a name.
DELIMITERS = ("\t", ";", "|", ",", " ", "  ")
# A cell with one of these may show that a row is no data, or that its quotes were misread.
_STRAY_SIGNS = '\n\r"#'
# This matches enough lines for `FIRST_ROWS` rows, even if their cells have a few line breaks.
_FIRST_LINES = re.compile(rf"(?:[^\n]*+\n){{{2 * FIRST_ROWS}}}")
# Arrow matches missing values to the letter.
USUAL_NULLS = {form for text in MISSING for form in (text, text.upper())} | {"NaN", "Null", "None"}

# This gives a file's text from a line on, or at least the start of that.
type TextFrom = Callable[[int], str]


def measured(file: File) -> tuple[float, float]:
    """Estimate from its start how many bytes a file has when it is unpacked, and how many cells."""
    head, size = unpacked_start(file, HEAD_BYTES)
    signs = [file.reading.separator] if file.reading.separator else DELIMITERS[:-1]
    data = np.frombuffer(head, np.uint8)  # NumPy counts bytes twenty times as quickly as Python.
    lines, *fields = (int(np.count_nonzero(data == sign.encode()[0])) for sign in ["\n", *signs])
    ends = lines + max(fields)
    return size, size * ends / max(len(head), 1)


def table_in(text_from: TextFrom, source: str, reading: Reading) -> Found:
    """Find the table in the first lines of a file, or in those from a header that was given."""

    @cache
    def lines_from(first: int) -> list[str]:
        return io.StringIO(_first_lines(text_from(first)), None).readlines()

    def split(delimiter: str | None, first: int) -> dict[int, Row]:
        assert delimiter is not None
        reader, rows, line = rows_in(lines_from(first), delimiter), dict[int, Row](), first
        with suppress(CSVError):
            for row in islice(reader, FIRST_ROWS):
                rows[line], line = row, first + reader.line_num
        return rows

    if declared := re.match(r'"?sep=([^"\w\r\n])"?[\r\n]', text_from(1)):
        return find_table(split, [declared[1]], reading, source)
    text = "".join(lines_from(reading.header or 1))
    # Tabs count as spaces too. A file of one column has no separator, and a tab does it no harm.
    signs = [sign for sign in DELIMITERS if sign in text or (sign == " " and "\t" in text)]
    return find_table(split, signs + ["\t"] * ("\t" not in text), reading, source)


def _first_lines(text: str) -> str:
    return lines[0] if (lines := _FIRST_LINES.match(text)) else text


class Layout(NamedTuple):
    """What the start of a large file shows, and what Arrow then expects of every chunk."""

    delimiter: str
    header: Header
    used: list[int]  # These fields are columns.
    lines: int  # So many lines come before the first row under the names.
    numeric: list[bool] | None  # This says which fields are plain numbers, if the rows are regular.
    decimal: Literal[".", ","] | None  # This is the decimal mark, if some cell proves it.
    nulls: list[str]
    quotes_text: bool  # If this is true, quotes show that a cell is text.

    def read(self, data: bytes, as_text: Iterable[str]) -> list[Raw] | None:
        """Return the columns as Arrow reads them, or None if a row does not keep to this layout.

        Those named `as_text` become numbers only if that loses nothing of how they are written.
        """
        if self.numeric is None:
            return None
        marked = with_nulls_marked(data, self.delimiter) if self.quotes_text else data
        as_numbers = self._as_numbers(as_text)
        columns = read_csv(marked, self.delimiter, self.decimal or ".", as_numbers, self.nulls)
        if columns is None or not length(columns[0]):
            return None
        sought = _STRAY_SIGNS + QUOTED_MARK * (marked is not data)
        signs = [one.signs_among(sought) if isinstance(one, Coded) else set() for one in columns]
        if _has_strays(columns, signs, self.header):
            return None

        def finished(column: Column | Coded, own: set[str], is_numeric: bool) -> Raw:
            if isinstance(column, Column):
                return replace(column, locale_format=self.decimal)
            cells = Coded(unmarked(column.texts), column.codes) if QUOTED_MARK in own else column
            return _as_whole_numbers(cells) if is_numeric else cells

        return list(map(finished, columns, signs, self.numeric, strict=True))

    def as_read(self, j: int, cells: Coded, as_text: Iterable[str]) -> Raw:
        """Return the cells of a field as `read` would give them, if they keep to this layout."""
        if self.numeric is None or not self._as_numbers(as_text)[j]:
            return cells
        mark = self.decimal or "."
        texts = ["nan" if text in USUAL_NULLS else text for text in map(str.strip, cells.texts)]
        if not is_plain("\n".join(texts).replace("nan", ""), mark):
            return cells
        try:
            values = np.array([text.replace(mark, ".") for text in texts], float)
        except ValueError:
            return cells
        return Column("number", values[cells.codes], locale_format=self.decimal)

    def _as_numbers(self, as_text: Iterable[str]) -> list[bool]:
        keys = set(map(loose, as_text))
        pairs = zip(self.header.names, self.numeric or (), strict=True)
        return [is_number and not (keys and loose(name) in keys) for name, is_number in pairs]


def layout_of(text_from: TextFrom, source: str, reading: Reading) -> Layout:
    """Find the layout from the first lines of a file."""
    found = table_in(text_from, source, reading)
    text = _first_lines(text_from(reading.header or 1))
    header, body, delimiter = found.header, found.sample, found.header.separator
    assert delimiter is not None
    cells, names = {str(cell) for row in body for cell in row}, header.names
    marks = set(reading.decimal or proved_by(cells, MARKS))
    mark: Literal[".", ","] = "," if marks == {","} and delimiter != "," else "."
    is_plain_csv = not header.is_spaced and f'{delimiter} "' not in text
    is_even = len(names) > 1 and all(names[1:]) and set(map(len, body)) == {len(names)}
    numeric = (
        marks <= {mark} and _is_numeric(list(map(str, column)), mark, bool(marks))
        for column in zip(*body, strict=True)
    )
    return Layout(
        delimiter=delimiter,
        header=header,
        used=header.used_fields(body),
        lines=header.line
        - 1
        + sum([bool(header.cells), *(str(x).count("\n") for x in header.cells)]),
        numeric=list(numeric) if is_plain_csv and is_even else None,
        decimal=mark if marks else None,
        nulls=[*USUAL_NULLS, *(cell for cell in cells if cell.strip().casefold() in MISSING)],
        quotes_text=quotes_only_text(text, delimiter),
    )


def _is_numeric(cells: Collection[str], mark: str, is_proved: bool) -> bool:
    joined = "\n".join(cell for cell in map(str.strip, cells) if cell.casefold() not in MISSING)
    # A dash inside a cell is a date's, and a code would lose its leading zero or its last digits.
    is_other = re.search(rf"(?m)\d-|^0\d|^-?\d{{16,}}$|[{mark}].*[{mark}]|^[eE]", joined)
    is_doubtful = not is_proved and could_be_grouped(joined, mark)
    return bool(joined) and is_plain(joined, mark) and not is_other and not is_doubtful


def _as_whole_numbers(cells: Coded) -> Raw:
    if not re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,14}|)\n)*+", "\n".join([*cells.texts, ""])):
        return cells
    return Column("number", np.array([text or "nan" for text in cells.texts], float)[cells.codes])


def _has_strays(columns: Sequence[Column | Coded], signs: list[set[str]], header: Header) -> bool:
    """Return whether a row is empty, a comment or the header again, or has misread quotes.

    `signs` has those of the `_STRAY_SIGNS` that each column holds.
    """
    if any(own & {"\n", "\r"} for own in signs):
        return True
    coded = {j: column for j, column in enumerate(columns) if isinstance(column, Coded)}
    quoting = (column.texts for j, column in coded.items() if '"' in signs[j])
    if any(re.search('\0 +"', "\0".join(["", *texts])) for texts in quoting):
        return True
    last_name = [str(cell) for cell in header.cells[-1:] if len(coded) == len(columns)]
    if any(name in map(str.lstrip, coded[len(coded) - 1].texts) for name in last_name):
        return True
    firsts = coded[0].texts if "#" in signs[0] else ()
    if header.has_comments and any(starts_comment([text], header.shaper) for text in firsts):
        return True
    is_empty = np.ones(length(columns[0]), bool)
    # Numbers come first, since they are the quicker to test and one column usually settles it.
    for column in sorted(columns, key=lambda column: isinstance(column, Coded)):
        if isinstance(column, Coded):
            is_empty &= np.array([not text.strip() for text in column.texts])[column.codes]
        else:
            is_empty &= column.missing
        if not is_empty.any():
            return False
    return True
