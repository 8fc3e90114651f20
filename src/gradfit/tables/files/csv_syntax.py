"""The syntax of delimited text: where its records end, and what their fields are.

A quote opens a cell only at the start of a field. Inside such a cell, separators and line breaks
are text and a quote is doubled. Anywhere else a quote is an ordinary character, as in `5" pipe`.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
lazy from _csv import Reader

from gradfit.errors import DataError
from gradfit.tables.cells.objects import Row
from gradfit.tables.layout.header import BY_HAND
from gradfit.tables.raw import QUOTED_MARK, Quoted

# The end of a quoted cell is sought within this many bytes before the last quote of some text.
NEAR_BYTES = 4096
# Between aligned columns whose cells have single spaces, the separator is this. It is written "  ".
_WIDE_GAP = re.compile(r"[ \t]{2,}")
_NULLS = ("NA", "NULL")
# The parsers drop quotes, so a quoted NA carries a mark through them, and is then `Quoted`.
_MARKED = {null + QUOTED_MARK: Quoted(null) for null in _NULLS}


def rows_in(lines: Iterable[str], delimiter: str) -> Reader:
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    elif delimiter == "  ":
        lines, delimiter = (_WIDE_GAP.sub("\t", line.strip()) + "\n" for line in lines), "\t"
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def rows_by_line(
    text: str, delimiter: str, quotes_text: bool, place: Callable[[int], str], first: int = 1
) -> dict[int, Row]:
    """Return each record from the `first` line on, under the number of the line that it starts on.

    No line is lost to a stray quote. That is an error, and `place` says where its line is.
    """
    marked = with_nulls_marked(text.encode(), delimiter).decode() if quotes_text else text
    lines = io.StringIO(marked.rstrip("\x1a"), None).readlines()[first - 1 :]
    rows, start, previous = dict[int, list[str]](), 0, list[str]()
    reader = rows_in(lines, delimiter)
    for row in reader:
        if reader.line_num > start + 1:
            spanned = lines[start : reader.line_num]
            if fault := _quoting_fault(spanned, delimiter, len(previous or row)):
                raise unclosed_quote(place(first + start), fault)
        rows[first + start], start, previous = row, reader.line_num, row
    return {**rows} if len(marked) == len(text) else {k: unmarked(row) for k, row in rows.items()}


def ends_openly(text: str | bytes) -> bool:
    """Return whether the last record has no line break after it."""
    return text[-1:] not in ("\n", "\r", "\x1a", b"\n", b"\r", b"\x1a")


def unclosed_quote(place: str, fault: str = "never closes") -> DataError:
    return DataError(f"A quote opens in the row {place}, and {fault}. {BY_HAND}")


def _quoting_fault(lines: list[str], delimiter: str, fields: int) -> str | None:
    """Return what is wrong with a record that spans these lines, if anything is."""
    sign = re.escape(delimiter)
    field = rf'(?: *"(?:[^"]++|"")*+" *?|(?! *")[^{sign}\n]*+)'
    if not re.fullmatch(rf"{field}(?:{sign}{field})*\n?", "".join(lines)):
        return "never closes"
    are_rows = len(lines) > 2 and all(line.count(delimiter) == fields - 1 for line in lines)
    return "takes in the rows below it" if are_rows and fields > 1 else None


def records_end(data: bytes, delimiter: str) -> int:
    """Return the length of the whole records that `data` starts with, which may be zero.

    The result is right even if `data` starts in the middle of a record, unless that is inside a
    quoted cell which never visibly closes.
    """
    sign, last_quote = re.escape(delimiter.encode()), data.rfind(b'"')
    if last_quote < 0:
        return _line_end(data, 0, len(data))
    # After a lone quote that follows an ordinary character, no cell is open, whatever came before.
    closing = re.compile(rb'[^%s\r\n" ]"(?=[^"])' % sign)
    near = closing.search(data, max(last_quote - NEAR_BYTES, 0))
    starts = [near.end(), 0] if near else [0]
    ends = (
        max((_line_end(data, *span) for span in _unquoted(data, sign, start)), default=0)
        for start in starts
    )
    return next(filter(None, ends), 0)


def _unquoted(data: bytes, sign: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Yield the stretches between quoted cells, from a place that is outside them."""
    quoted = re.compile(rb'(?<![^%s\r\n]) *"(?:[^"]++|"")*+"?' % sign)
    for cell in quoted.finditer(data, start):
        yield start, cell.start()
        start = cell.end()
    yield start, len(data)


def _line_end(data: bytes, start: int, stop: int) -> int:
    # A carriage return at the very end may be the first half of a Windows line break.
    newline = data.rfind(b"\n", start, stop)
    return max(newline, data.rfind(b"\r", max(start, newline), min(stop, len(data) - 1))) + 1


def quotes_only_text(text: str, delimiter: str) -> bool:
    """Return whether some early cells lack quotes, so that quotes mark text, as R's do."""
    lines = text[: 16 * NEAR_BYTES].splitlines()[:-1]
    bare = re.compile(rf'(?:^|{re.escape(delimiter)})[^"\s{re.escape(delimiter)}]')
    rows = (re.sub(r'"[^"]*"', '""', line) for line in lines if '"' in line)
    return any(map(bare.search, rows)) or not any('"' in line for line in lines)


def with_nulls_marked(data: bytes, delimiter: str) -> bytes:
    """Mark each NA or NULL that is a quoted cell of some UTF-8 text, for `unmarked` to find."""
    if b'"' not in data or not any(f'"{null}"'.encode() in data for null in _NULLS):
        return data
    sign = re.escape(delimiter)
    cell = rf'(?<![^{sign}\r\n])"({"|".join(_NULLS)})"(?![^{sign}\r\n])'
    return re.sub(cell.encode(), rf'"\1{QUOTED_MARK}"'.encode(), data)


def unmarked(cells: list[str]) -> list[str]:
    return [_MARKED.get(cell, cell) for cell in cells]
