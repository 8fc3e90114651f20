"""What the start of a CSV file shows: its encoding, its separator and its columns of numbers."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from csv import Error as CSVError
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np

from gradfit.errors import DataError, OptionError
from gradfit.tables.cells.locale_format import MARKS, proved_by
from gradfit.tables.cells.numbers import could_be_grouped, is_plain
from gradfit.tables.cells.objects import filled
from gradfit.tables.cells.spellings import MISSING
from gradfit.tables.column import Coded, Column, Raw, Reading
from gradfit.tables.files.grid import HEAD_ROWS, Header, find_header, used_fields
from gradfit.tables.files.records import quotes_only_text, rows_in
from gradfit.tables.layout.skipping import gives_units
from gradfit.tables.table import length, loose
lazy from gradfit.tables.files.arrow import read_csv

# A file of up to this many bytes is quicker to read as a grid than Arrow is to load.
HEAD_BYTES = 1 << 20
UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# What spreadsheets save in otherwise. Among more encodings, a short file is too easily mistaken.
WESTERN = "cp1252"
# In order of preference: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = "\t;|, "
_FIRST_LINES = re.compile(rf"(?:[^\n]*+\n){{{5 * HEAD_ROWS}}}")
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


def decoded(data: bytes, source: str, reading: Reading) -> tuple[str, list[str]]:
    """The text, with a note if its encoding had to be assumed."""
    encoding = reading.encoding or encoding_of(data, source, reading)
    with encoding_errors(source, encoding):
        return data.decode(encoding).removeprefix("\ufeff"), encoding_notes(encoding, reading)


def encoding_notes(encoding: str | None, reading: Reading) -> list[str]:
    if reading.encoding or encoding is None or encoding.startswith("utf"):
        return []
    name = "Windows-1252" if encoding == WESTERN else encoding
    return [
        f"The text is not Unicode, so the encoding {name} ({encoding}) was assumed. If any letters "
        "look wrong, name another with --encoding, such as cp1250."
    ]


@contextmanager
def encoding_errors(source: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (LookupError, UnicodeError) as error:
        raise OptionError(f"{source} cannot be read with encoding {encoding!r}: {error}.") from None


def encoding_of(data: bytes, source: str, reading: Reading) -> str:
    if data.isascii() and b"\0" not in data:
        return "utf_8"
    candidates = [*UNICODE, reading.usual_encoding or WESTERN]
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False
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


def first_lines(text: str) -> str:
    """Enough lines for `HEAD_ROWS` rows, even if their cells have a few line breaks."""
    lines = _FIRST_LINES.match(text)
    return lines[0] if lines else text


def find_delimiter(text: str) -> str:
    """The one that splits the most lines into the same number of fields."""
    text = first_lines(text)
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):
        return declared[1]

    def agreement(delimiter: str) -> float:
        try:
            rows = [
                row
                for row in islice(rows_in(io.StringIO(text, None), delimiter), HEAD_ROWS)
                if filled(row)
            ]
        except CSVError:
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


class Layout(NamedTuple):
    """What the start of a file shows."""

    delimiter: str
    header: Header
    used: list[int]  # The fields that are columns.
    lines: int  # Before the first row of data.
    numeric: list[bool] | None  # Which fields are plain numbers. None if the rows are not regular.
    habit: Any  # The decimal mark, if it is proved.
    nulls: list[str]
    quotes_text: bool  # Whether quotes show that a cell is text.

    def read(self, data: bytes, as_text: Iterable[str]) -> list[Raw] | None:
        """The columns by Arrow, or None if any row does not keep to this layout.

        Those named `as_text` become numbers only if that loses nothing of how they are written.
        """
        if self.numeric is None:
            return None
        given = data, self.delimiter, self.habit or ".", self._as_numbers(as_text)
        # Each spelling of a missing value slows Arrow, so it first gets only those seen so far.
        columns = read_csv(*given, self.nulls) or read_csv(*given, [*self.nulls, *USUAL_NULLS])
        if columns is None or not length(columns[0]) or _has_strays(columns, self.header):
            return None
        return [
            replace(own, habit=self.habit)
            if isinstance(own, Column)
            else _as_whole_numbers(own)
            if is_number
            else own
            for own, is_number in zip(columns, self.numeric, strict=True)
        ]

    def as_read(self, j: int, coded: Coded, as_text: Iterable[str]) -> Raw:
        """The cells of a field as `read` would give them, if they keep to this layout."""
        mark = self.habit or "."
        if self.numeric is None or not self._as_numbers(as_text)[j]:
            return coded
        texts = ["nan" if text in USUAL_NULLS else text for text in map(str.strip, coded.texts)]
        if not is_plain("\n".join(texts).replace("nan", ""), mark):
            return coded
        try:
            values = np.array([text.replace(mark, ".") for text in texts], float)
        except ValueError:
            return coded
        return Column("number", values[coded.codes], habit=self.habit)

    def _as_numbers(self, as_text: Iterable[str]) -> list[bool]:
        keys = set(map(loose, as_text))
        pairs = zip(self.header.names, self.numeric or (), strict=True)
        return [is_number and not (keys and loose(name) in keys) for name, is_number in pairs]


def _as_whole_numbers(cells: Any) -> Raw:
    if not re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,14}|)\n)*+", "\n".join([*cells.texts, ""])):
        return cells
    return Column("number", np.array([text or "nan" for text in cells.texts], float)[cells.codes])


def layout_of(text: str, source: str, reading: Reading) -> Layout:
    """From the first lines of a file."""
    delimiter = find_delimiter(text)
    reader = rows_in(io.StringIO(text := first_lines(text), None), delimiter)
    numbered = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    rows = [row for row, _ in numbered]
    header = find_header(rows, source, reading)
    names, lines = header.names, numbered[header.row][1]
    body = [row for row in rows[header.row + 1 :] if not header.vacancy(row)]
    body = body[gives_units(body) :]
    marks = set(reading.decimal or proved_by({cell for row in body for cell in row}, MARKS))
    mark = "," if marks == {","} and delimiter != "," else "."
    plain = delimiter != " " and f'{delimiter} "' not in text
    even = len(names) > 1 and all(names[1:]) and {len(row) for row in body} == {len(names)}
    numeric = None
    if plain and even:
        numeric = [
            marks <= {mark} and _is_numeric(cells, mark, bool(marks))
            for cells in zip(*body, strict=True)
        ]
    nulls = {cell for row in body for cell in row if cell.strip().casefold() in MISSING}
    used, habit = used_fields(header, body), mark if marks else None
    quotes_text = quotes_only_text(text, delimiter)
    return Layout(delimiter, header, used, lines, numeric, habit, [*nulls, "", "NA"], quotes_text)


def _is_numeric(cells: tuple[str, ...], mark: str, proved: bool) -> bool:
    present = [cell for cell in map(str.strip, cells) if cell.casefold() not in MISSING]
    joined = "\n".join(present)
    # A dash inside a cell is a date's, and a code would lose its leading zero or its last digits.
    other = re.search(rf"(?m)\d-|^0\d|^-?\d{{16,}}$|[{mark}].*[{mark}]|^[eE]", joined)
    return (
        bool(present)
        and is_plain(joined, mark)
        and not other
        and (proved or not could_be_grouped(joined, mark))
    )


def _has_strays(columns: list[Any], header: Header) -> bool:
    """Whether a row is empty, the header again, or quoted in a way that needs the grid reader."""
    texts = [column.texts for column in columns if isinstance(column, Coded)]
    cells = "\0".join(["", *("\0".join(own) for own in texts)])
    if "\n" in cells or "\r" in cells or ('"' in cells and re.search('\0 +"', cells)):
        return True
    if len(texts) == len(columns) and header.cells[-1] in map(str.lstrip, texts[-1]):
        return True
    empty: Any = slice(None)
    for column in sorted(columns, key=lambda column: isinstance(column, Coded)):
        if isinstance(column, Coded):
            blank = np.array([not text.strip() for text in column.texts])[column.codes[empty]]
        else:
            blank = np.isnan(column.values[empty])
        empty = np.flatnonzero(blank) if isinstance(empty, slice) else empty[blank]
        if not len(empty):
            return False
    return True
