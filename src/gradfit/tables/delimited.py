"""CSV and its relatives.

The start of the file shows its layout and which columns are plain numbers. DuckDB then reads a
large file in that layout, strictly. A small file, or one that strays from its layout, is read as a
grid of text, which is slower and can name the line of any fault.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np

from gradfit.errors import DataError, OptionError
from gradfit.tables import database
from gradfit.tables.cells import MISSING
from gradfit.tables.column import Column, Reading, key
from gradfit.tables.grid import (
    AVERAGES,
    FOOT_ROWS,
    HEAD_ROWS,
    as_text,
    filled,
    find_header,
    gives_units,
    grid_part,
    is_footer,
    named,
)
from gradfit.tables.habits import MARKS, proved_by
from gradfit.tables.numbers import could_be_grouped, is_plain
from gradfit.tables.table import Part, length

# A file of up to this many bytes is quicker to read as a grid than DuckDB is to load.
HEAD_BYTES = 1 << 20
# The encodings that spreadsheets save in. Among more, a short file is too easily mistaken.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# In order of preference: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = "\t;|, "
# DuckDB matches missing values to the letter.
USUAL_NULLS = {form for text in MISSING for form in (text, text.upper())} | {"NaN", "Null", "None"}


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _decoded(data: bytes, source: str, reading: Reading) -> str:
    if reading.encoding:
        try:
            return data.decode(reading.encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise OptionError(
                f"{source} cannot be read with encoding {reading.encoding!r}: {error}."
            ) from None
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False
    )
    # Its scores are made for prose. Bytes that are valid UTF-8 are so by no accident.
    best = min(
        matches,
        key=lambda match: "utf_8" not in match.could_be_from_charset or "\0" in str(match),
        default=None,
    )
    if best is None or "\0" in (text := str(best)):
        raise DataError(
            f"{source} is not text in a known encoding. If it is text, name its encoding with "
            "--encoding."
        )
    return text


def _reader(lines: Any, delimiter: str) -> Any:
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_delimiter(text: str) -> str:
    """The one that splits the most lines into the same number of fields."""
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):
        return declared[1]

    def agreement(delimiter: str) -> float:
        try:
            rows = [
                row
                for row in islice(_reader(io.StringIO(text, None), delimiter), HEAD_ROWS)
                if filled(row)
            ]
        except csv.Error:
            return 0
        fields, count = max(
            Counter(map(len, rows)).items(), key=lambda item: (item[0] > 1, item[1]), default=(1, 0)
        )
        split = [row for row in rows if len(row) == fields]
        # A header has no decimal commas, so a real delimiter splits some row of words as well.
        if fields == 1 or not any(
            re.search(r"[^\W\d]", "".join(row)) for row in rows if len(row) > 1
        ):
            return 0
        share = len(split) / len(rows) if count > 1 else 0.5 / len(rows)
        return share if delimiter != " " else 1e-6 * (share > 0.9)

    best = max(DELIMITERS, key=agreement)
    return best if agreement(best) else "\t"


def _rows(text: str, delimiter: str, source: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line that each starts on."""
    rows, lines = [], [1]
    reader = _reader(io.StringIO(text.rstrip("\x1a"), None), delimiter)
    for row in reader:
        rows.append(row)
        lines.append(reader.line_num + 1)
        if lines[-1] - lines[-2] > 2 and _swallows_rows(
            row, delimiter, len(rows[max(len(rows) - 2, 0)])
        ):
            raise DataError(
                f"A quote opens in the row on line {lines[-2]} of {source}, and takes in the rows "
                "below it."
            )
    if rows and lines[-1] - lines[-2] > 1 and text.count('"') % 2:
        raise DataError(
            f"A quote opens in the row on line {lines[-2]} of {source} and never closes."
        )
    return rows, lines


def _swallows_rows(row: list[str], delimiter: str, fields: int) -> bool:
    """Whether a cell's inner lines are all whole rows, as between two stray quotes."""
    inner = [line for cell in row for line in cell.split("\n")[1:-1]]
    return fields > 1 and bool(inner) and all(line.count(delimiter) == fields - 1 for line in inner)


def read_delimited(path: Path, reading: Reading, source: str) -> Part:
    try:
        with _open(path) as file:
            head = file.read(HEAD_BYTES)
            if len(head) == HEAD_BYTES and (part := _read_regular(path, head, reading, source)):
                return part
            text = _decoded(head + file.read(), source, reading)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged gzip file: {error}.") from None
    delimiter = _find_delimiter(text[:HEAD_BYTES])
    rows, lines = _rows(text, delimiter, source)
    return grid_part(
        rows, source, reading, lambda k: f"on line {lines[k]} of {source}", delimiter=delimiter
    )


def _read_regular(path: Path, head: bytes, reading: Reading, source: str) -> Part | None:
    """A large UTF-8 file whose rows all keep to the layout of the first ones; otherwise None."""
    if b"\0" in head or reading.encoding or head.count(b"\n") < 2 * FOOT_ROWS:
        return None
    # DuckDB refuses the file if it turns out not to be UTF-8.
    text = head[: head.rindex(b"\n") + 1].decode("utf-8-sig", "surrogateescape")
    delimiter = _find_delimiter(text)
    reader = _reader(io.StringIO(text, None), delimiter)
    numbered = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    rows = [row for row, _ in numbered]
    header = find_header(rows, source, reading)
    body = [row for row in rows[header.row + 1 :] if row]
    names = header.names
    plain = (
        delimiter != " " and f'{delimiter} "' not in text and not re.search("[\udc80-\udcff]", text)
    )
    even = len(names) > 1 and all(names[1:]) and {len(row) for row in body} == {len(names)}
    if not (plain and even) or gives_units(body) or rows[header.row] in body:
        return None
    # DuckDB miscounts what to skip if a cell of the title or the header has a line break.
    if numbered[header.row][1] != header.row + 1:
        return None
    marks = set(reading.decimal or proved_by({cell for row in body for cell in row}, MARKS))
    mark = "," if marks == {","} and delimiter != "," else "."
    numeric = [
        marks <= {mark} and _is_numeric(cells, mark, bool(marks))
        for cells in zip(*body, strict=True)
    ]
    layout = path, _is_gzip(path), header.row + 1, delimiter, mark, numeric
    # Each spelling of a missing value slows DuckDB, so it first gets only those seen so far.
    seen = sorted(
        {cell for row in body for cell in row if cell.strip().casefold() in MISSING} | {"", "NA"}
    )
    columns = database.read_csv(*layout, seen) or database.read_csv(
        *layout, sorted({*seen, *USUAL_NULLS})
    )
    if columns is None or _has_strays(columns, reading):
        return None

    def numbered_rows() -> Iterator[tuple[list[str], int]]:
        with io.TextIOWrapper(_open(path), "utf-8-sig", newline="") as file:
            reader = _reader(file, delimiter)
            yield from (
                (row, reader.line_num) for row in islice(reader, header.row + 1, None) if row
            )

    habit: Any = mark if marks else None
    columns = [
        replace(column, habit=habit) if isinstance(column, Column) else column for column in columns
    ]
    return Part(
        source,
        named(header.names),
        length(columns[0]),
        columns.__getitem__,
        lambda row: f"on line {next(islice(numbered_rows(), row, None))[1]} of {source}",
        lambda: (row for row, _ in numbered_rows()),
        delimiter,
    )


def _is_numeric(cells: tuple[str, ...], mark: str, proved: bool) -> bool:
    present = [cell for cell in map(str.strip, cells) if cell.casefold() not in MISSING]
    joined = "\n".join(present)
    # A dash inside a cell is a date's, and a code would lose its leading zero or its last digits.
    other = re.search(rf"(?m)\d-|^0\d|^\d{{16,}}$|[{mark}].*[{mark}]|^[eE]", joined)
    return (
        bool(present)
        and is_plain(joined, mark)
        and not other
        and (proved or not could_be_grouped(joined, mark))
    )


def _has_strays(columns: list[Any], reading: Reading) -> bool:
    """Whether a row is empty, or may be a footer or several rows. The grid reader knows better."""
    if any("\n" in "".join(column) for column in columns if not isinstance(column, Column)):
        return True
    empty: Any = slice(None)
    for column in sorted(columns, key=lambda column: not isinstance(column, Column)):
        if isinstance(column, Column):
            blank = np.isnan(column.values[empty])
        else:
            cells = column if isinstance(empty, slice) else (column[row] for row in empty)
            blank = np.array([not cell.strip() for cell in cells], bool)
        empty = np.flatnonzero(blank) if isinstance(empty, slice) else empty[blank]
    if len(empty):
        return True
    last = [column.values[-1] if isinstance(column, Column) else column[-1] for column in columns]
    last = ["" if cell != cell else cell for cell in last]
    return any(key(as_text(cell)) in AVERAGES for cell in last) or is_footer(
        last, [[""] * len(last)], reading
    )
