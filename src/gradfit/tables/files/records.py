"""The syntax of delimited text: where its records end, and what their fields are.

A quote opens a cell only at the start of a field. Inside such a cell, separators and line breaks
are text and a quote is doubled. Anywhere else a quote is an ordinary character, as in `5" pipe`.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gradfit.errors import DataError

# Bytes before the last quote of some text that are searched for the end of a quoted cell.
NEAR_BYTES = 4096
# The parsers drop quotes, so a quoted "NA" gets this invisible mark to tell it from a bare one.
QUOTED_MARK = "\u2060"
_NULLS = (b"NA", b"NULL")


def rows_in(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def numbered_rows(
    text: str, delimiter: str, source: str, lines_before: int = 0
) -> tuple[list[list[str]], list[int]]:
    """The records, and the line that each starts on. No line is lost to a stray quote."""
    lines = io.StringIO(text.rstrip("\x1a"), None).readlines()
    rows, starts = list[list[str]](), [0]
    reader = rows_in(lines, delimiter)
    for row in reader:
        if reader.line_num > starts[-1] + 1:
            fields = len(rows[-1] if rows and rows[-1] else row)
            if fault := _quoting_fault(lines[starts[-1] : reader.line_num], delimiter, fields):
                raise DataError(unclosed_quote(lines_before + starts[-1] + 1, source, fault))
        rows.append(row)
        starts.append(reader.line_num)
    return rows, [lines_before + start + 1 for start in starts]


def unclosed_quote(line: int, source: str, fault: str = "never closes") -> str:
    return f"A quote opens in the row on line {line} of {source}, and {fault}."


def _quoting_fault(lines: list[str], delimiter: str, fields: int) -> str | None:
    """What is wrong with a record that spans these lines, if anything is."""
    sign = re.escape(delimiter)
    field = rf'(?: *"(?:[^"]++|"")*+" *?|(?! *")[^{sign}\n]*+)'
    if not re.fullmatch(rf"{field}(?:{sign}{field})*\n?", "".join(lines)):
        return "never closes"
    are_rows = len(lines) > 2 and all(line.count(delimiter) == fields - 1 for line in lines)
    return "takes in the rows below it" if are_rows and fields > 1 else None


def records_end(data: bytes, delimiter: str) -> int:
    """The length of the whole records that `data` starts with, or zero if the first is unfinished.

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
    """The stretches between quoted cells, from a place that is outside them."""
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
    """Whether some early cells lack quotes, so that quotes say that a cell is text, as R's do."""
    lines = text[: 16 * NEAR_BYTES].splitlines()[:-1]
    bare = re.compile(rf'(?:^|{re.escape(delimiter)})[^"\s{re.escape(delimiter)}]')
    rows = (re.sub(r'"[^"]*"', '""', line) for line in lines if '"' in line)
    return any(map(bare.search, rows)) or not any('"' in line for line in lines)


def with_quoted_nulls_marked(data: bytes, delimiter: str) -> bytes:
    """The UTF-8 text with `QUOTED_MARK` after each NA or NULL that is a quoted cell."""
    if b'"' not in data or not any(b'"%s"' % word in data for word in _NULLS):
        return data
    sign = re.escape(delimiter.encode())
    cell = rb'(?<![^%s\r\n])"(%s)"(?![^%s\r\n])' % (sign, b"|".join(_NULLS), sign)
    return re.sub(cell, rb'"\1%s"' % QUOTED_MARK.encode(), data)
