"""JSON records: a list of objects, or an object on each line.

Python's own parser reads them, since it takes the NaN that many programs write, and a column whose
type changes.
"""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

from gradfit.errors import DataError
from gradfit.tables.cells.objects import typed
from gradfit.tables.files.encoding import encoding_errors
from gradfit.tables.files.packing import PIECE, unpacked, unpacked_start
from gradfit.tables.files.paths import File
from gradfit.tables.part import Part
from gradfit.text import shown

# Records take this many times the bytes of their text, as Python objects.
GROWTH = 14
# A longer first line is taken for a whole document.
LONGEST_LINE = 1 << 22

_NESTED = frozenset({list, dict})
_RECORDS = (
    'gradfit reads a list of records, such as [{"x": 1, "y": 2}], or a record on each line. '
    "pandas writes them with orient='records'."
)

type Record = dict[str, Any]


def memory_needed(file: File) -> float:
    return GROWTH * unpacked_start(file, PIECE)[1]


@contextmanager
def _text(file: File) -> Iterator[io.TextIOWrapper]:
    with unpacked(file.path, file.source) as stream:
        named = file.reading.encoding
        with encoding_errors(file.source, named):
            text = io.TextIOWrapper(stream, named or json.detect_encoding(stream.peek(4)))
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise DataError(
                f"{file.source} is not {text.encoding} text: {error}. Name its encoding, as in "
                "encoding='cp1252'."
            ) from None


def has_lines(file: File) -> bool:
    """Tell whether each line is a record, from the first two."""
    with _text(file) as text:
        lines = filter(str.strip, iter(partial(text.readline, LONGEST_LINE), ""))
        return bool(re.fullmatch(r"\s*\{.*\}\s*\n", next(lines, "")) and next(lines, ""))


def _parsed(text: str, source: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {line + error.lineno - 1}, column {error.colno}"
        raise DataError(
            f"{source} is damaged or incomplete JSON at {where}: {error.msg}."
        ) from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"{source} cannot be read as JSON: {error}.") from None


class Lines(NamedTuple):
    """Some lines of a file, which have yet to be parsed."""

    source: str
    first: int  # This is the number of the first.
    texts: list[str]

    def records(self) -> dict[int, Any]:
        numbered = enumerate(map(str.rstrip, self.texts), self.first)
        return {line: _parsed(text, self.source, line) for line, text in numbered if text}

    def part(self, names: list[str] | None = None) -> Part:
        records = self.records()
        place = partial(_place, "on line", list(records), self.source)
        return _records_part(list(records.values()), self.source, place, names)


def lines_of(file: File, size: int = -1) -> Iterator[Lines]:
    """Yield whole lines that have about so many characters, or else all of them."""
    with _text(file) as text:
        first = 1
        while texts := text.readlines(size):
            yield Lines(file.source, first, texts)
            first += len(texts)


def names_in(file: File, size: int) -> list[str]:
    """A record may leave out what it lacks, so only all the lines show the columns."""
    parts = map(Lines.part, lines_of(file, size))
    return list(dict.fromkeys(name for part in parts for name in part.names))


def read_json(file: File) -> Part:
    if has_lines(file):
        (lines,) = lines_of(file)
        return lines.part()
    file.refuse_if_over_budget(
        memory_needed(file), "Write a record on each line, since such a file is read in blocks."
    )
    with _text(file) as text:
        document = _parsed(text.read(), file.source)
    records, notes = _records_in(document, file)
    place = partial(_place, "in record", range(1, len(records) + 1), file.source)
    part = _records_part(records, file.source, place)
    if not part.names:
        raise DataError(f"{file.source} has no records with values.")
    part.notes += notes
    return part


def _records_in(document: list[Any] | Record, file: File) -> tuple[list[Any], list[str]]:
    """An object is one record, unless it only wraps the list of them."""
    if isinstance(document, list):
        return document, []
    plain = {key for key, value in document.items() if type(value) not in _NESTED}
    if len(plain) == len(document) or not plain.isdisjoint(file.reading.wanted):
        return [document], []
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    keys = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(keys) != 1:
        raise DataError(f"{file.source} is JSON, but not one table. {_RECORDS}")
    return lists[keys[0]], [f"Read the records under {shown(keys[0])}."]


def _place(noun: str, numbers: Sequence[int], source: str, row: int) -> str:
    return f"{noun} {numbers[row]} of {source}"


def _records_part(
    records: list[Any], source: str, place: Callable[[int], str], names: list[str] | None = None
) -> Part:
    for row, record in enumerate(records):
        if type(record) is not dict:
            raise DataError(f"The value {place(row)} is not an object. {_RECORDS}")
    names = names or list(dict.fromkeys(chain.from_iterable(records)))
    columns = [[record.get(name) for record in records] for name in names]
    flaws = {}
    for name, cells in zip(names, columns, strict=True):
        if not _NESTED.isdisjoint(map(type, cells)):
            row = next(k for k, cell in enumerate(cells) if type(cell) in _NESTED)
            flaws[name] = (
                f"Column {shown(name)} has {'a list' if type(cells[row]) is list else 'an object'} "
                f"{place(row)}, where a single value is needed. Leave it out with drop={name!r}, "
                "or flatten the records, as pandas.json_normalize does."
            )
            cells[:] = [
                json.dumps(cell, ensure_ascii=False) if type(cell) in _NESTED else cell
                for cell in cells
            ]

    def rows() -> Iterator[Sequence[object]]:
        return zip(*columns, strict=True)

    load = cache(lambda j: typed(["" if x is None or x != x else x for x in columns[j]]))
    return Part(source, names, len(records), load, place, rows, flaws=flaws)
