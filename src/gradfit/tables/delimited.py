"""CSV and its relatives.

The start of the file shows its layout and which columns are plain numbers. Arrow then reads a
large file in that layout, strictly. A small file, or one that strays from its layout, is read as a
grid of text, which is slower and can name the line of any fault.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np

from gradfit.blocks.budget import fits
from gradfit.errors import DataError, OptionError
from gradfit.tables.cells import MISSING
from gradfit.tables.column import Coded, Column, Raw, Reading, key
from gradfit.tables.grid import (
    AVERAGES,
    FOOT_ROWS,
    HEAD_ROWS,
    Header,
    as_text,
    filled,
    find_header,
    gives_units,
    grid_part,
    is_footer,
    named,
    used_fields,
)
from gradfit.tables.habits import MARKS, proved_by
from gradfit.tables.numbers import could_be_grouped, is_plain
from gradfit.tables.table import Part, TooLarge, length, loose

# A file of up to this many bytes is quicker to read as a grid than Arrow is to load.
HEAD_BYTES = 1 << 20
# Bytes of memory for each byte of a file that is read as a grid.
GRID_COST = 16
# The encodings that spreadsheets save in. Among more, a short file is too easily mistaken.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# In order of preference: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = "\t;|, "
# Arrow matches missing values to the letter.
USUAL_NULLS = {form for text in MISSING for form in (text, text.upper())} | {"NaN", "Null", "None"}


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def unpacked(path: Path, source: str) -> Iterator[Any]:
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged gzip file: {error}.") from None


def measured(path: Path, source: str) -> tuple[float, float]:
    """Roughly how many bytes a file has when it is unpacked, and how many cells."""
    with unpacked(path, source) as file:
        head = file.read(HEAD_BYTES)
        size = path.stat().st_size * len(head) / max(getattr(file, "fileobj", file).tell(), 1)
    ends = max(map(head.count, DELIMITERS.encode())) + head.count(b"\n")
    return size, size * ends / max(len(head), 1)


def decoded(data: bytes, source: str, reading: Reading) -> str:
    encoding = reading.encoding or encoding_of(data, source)
    with encoding_errors(source, encoding):
        return data.decode(encoding).removeprefix("\ufeff")


@contextmanager
def encoding_errors(source: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (LookupError, UnicodeError) as error:
        raise OptionError(f"{source} cannot be read with encoding {encoding!r}: {error}.") from None


def encoding_of(data: bytes, source: str) -> str:
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False
    )
    # Its scores are made for prose. Bytes that are valid UTF-8 are so by no accident.
    best = min(
        matches,
        key=lambda match: "utf_8" not in match.could_be_from_charset or "\0" in str(match),
        default=None,
    )
    if best is None or "\0" in str(best):
        raise DataError(
            f"{source} is not text in a known encoding. If it is text, name its encoding with "
            "--encoding."
        )
    return "utf_8" if "utf_8" in best.could_be_from_charset else best.encoding


def rows_in(lines: Any, delimiter: str) -> Any:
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
                for row in islice(rows_in(io.StringIO(text, None), delimiter), HEAD_ROWS)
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


def numbered_rows(
    text: str, delimiter: str, source: str, skipped: int = 0
) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line that each starts on, if so many were `skipped`."""
    rows, lines = [], [skipped + 1]
    reader = rows_in(io.StringIO(text.rstrip("\x1a"), None), delimiter)
    for row in reader:
        rows.append(row)
        lines.append(skipped + reader.line_num + 1)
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
    with unpacked(path, source) as file:
        head = file.read(HEAD_BYTES)
        if len(head) == HEAD_BYTES:
            if part := _read_regular(path, head, reading, source):
                return part
            if reading.may_stream and not fits(
                GRID_COST * measured(path, source)[0], reading.memory
            ):
                raise TooLarge
        text = decoded(head + file.read(), source, reading)
    delimiter = _find_delimiter(text[:HEAD_BYTES])
    rows, lines = numbered_rows(text, delimiter, source)
    return grid_part(
        rows, source, reading, lambda k: f"on line {lines[k]} of {source}", delimiter=delimiter
    )


class Layout(NamedTuple):
    """What the start of a file shows."""

    delimiter: str
    header: Header
    heading: list[str]  # The header's cells, as they are written.
    used: list[int]  # The fields that are columns.
    lines: int  # Before the first row of data.
    numeric: list[bool] | None  # Which fields are plain numbers. None if the rows are not regular.
    habit: Any  # The decimal mark, if it is proved.
    nulls: list[str]

    def read(
        self, data: Any, skip: int, reading: Reading, is_last: bool, as_text: Iterable[str]
    ) -> list[Raw] | None:
        """The columns, or None if any row does not keep to this layout.

        Those named `as_text` become numbers only if that loses nothing of how they are written.
        """
        from gradfit.tables.arrow import read_csv

        if self.numeric is None:
            return None
        keys = set(map(loose, as_text))
        pairs = zip(self.header.names, self.numeric, strict=True)
        numeric = [is_number and loose(name) not in keys for name, is_number in pairs]
        given = data, skip, self.delimiter, self.habit or ".", numeric
        # Each spelling of a missing value slows Arrow, so it first gets only those seen so far.
        columns = read_csv(*given, self.nulls) or read_csv(*given, [*self.nulls, *USUAL_NULLS])
        if columns is None or not length(columns[0]) or _has_strays(columns, reading, is_last):
            return None
        return [
            replace(own, habit=self.habit)
            if isinstance(own, Column)
            else _as_whole_numbers(own)
            if is_number
            else own
            for own, is_number in zip(columns, self.numeric, strict=True)
        ]


def _as_whole_numbers(cells: Any) -> Raw:
    if not re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,14}|)\n)*+", "\n".join([*cells.texts, ""])):
        return cells
    return Column("number", np.array([text or "nan" for text in cells.texts], float)[cells.codes])


def layout_of(text: str, source: str, reading: Reading) -> Layout:
    """From the first lines of a file."""
    delimiter = _find_delimiter(text)
    reader = rows_in(io.StringIO(text, None), delimiter)
    numbered = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    rows = [row for row, _ in numbered]
    header = find_header(rows, source, reading)
    names, body = header.names, [row for row in rows[header.row + 1 :] if row]
    marks = set(reading.decimal or proved_by({cell for row in body for cell in row}, MARKS))
    mark = "," if marks == {","} and delimiter != "," else "."
    plain = delimiter != " " and f'{delimiter} "' not in text
    even = len(names) > 1 and all(names[1:]) and {len(row) for row in body} == {len(names)}
    numeric = None
    if plain and even and not gives_units(body) and rows[header.row] not in body:
        numeric = [
            marks <= {mark} and _is_numeric(cells, mark, bool(marks))
            for cells in zip(*body, strict=True)
        ]
    nulls = {cell for row in body for cell in row if cell.strip().casefold() in MISSING}
    heading, lines = numbered[header.row]
    used, habit = used_fields(header, body), mark if marks else None
    return Layout(delimiter, header, heading, used, lines, numeric, habit, [*nulls, "", "NA"])


def _read_regular(path: Path, head: bytes, reading: Reading, source: str) -> Part | None:
    """A large UTF-8 file whose rows all keep to the layout of the first ones; otherwise None."""
    if b"\0" in head or reading.encoding or head.count(b"\n") < 2 * FOOT_ROWS:
        return None
    # Arrow refuses the rows if they turn out not to be UTF-8.
    text = head[: head.rindex(b"\n") + 1].decode("utf-8-sig", "surrogateescape")
    if not text.isascii() and re.search("[\udc80-\udcff]", text):
        return None
    layout = layout_of(text, source, reading)
    columns = layout.read(
        (str(path), "gzip" if is_gzip(path) else None), layout.lines, reading, True, reading.as_text
    )
    if columns is None:
        return None

    def body() -> Iterator[tuple[list[str], int]]:
        with unpacked(path, source) as file:
            reader = rows_in(io.TextIOWrapper(file, "utf-8-sig", newline=""), layout.delimiter)
            rows = islice(reader, layout.header.row + 1, None)
            yield from ((row, reader.line_num) for row in rows if row)

    def lines() -> Iterator[bytes]:
        with unpacked(path, source) as file:
            every = (line for lot in file for line in lot.splitlines())
            yield from filter(None, islice(every, layout.lines, None))

    return Part(
        source,
        named(layout.header.names),
        length(columns[0]),
        columns.__getitem__,
        lambda row: f"on line {next(islice(body(), row, None))[1]} of {source}",
        lambda: (row for row, _ in body()),
        layout.delimiter,
        lines=lines,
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


def _has_strays(columns: list[Any], reading: Reading, is_last: bool) -> bool:
    """Whether a row is empty, or may be a footer or several rows. The grid reader knows better."""
    if any("\n" in "".join(column.texts) for column in columns if isinstance(column, Coded)):
        return True
    empty: Any = slice(None)
    for column in sorted(columns, key=lambda column: isinstance(column, Coded)):
        if isinstance(column, Coded):
            blank = np.array([not text.strip() for text in column.texts])[column.codes[empty]]
        else:
            blank = np.isnan(column.values[empty])
        empty = np.flatnonzero(blank) if isinstance(empty, slice) else empty[blank]
        if not len(empty):
            break
    if len(empty) or not is_last:
        return bool(len(empty))
    last = [
        own.texts[own.codes[-1]] if isinstance(own, Coded) else own.values[-1] for own in columns
    ]
    last = ["" if cell != cell else cell for cell in last]
    return any(key(as_text(cell)) in AVERAGES for cell in last) or is_footer(
        last, [[""] * len(last)], reading
    )
