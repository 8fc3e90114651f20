"""A CSV file in memory. A small one is a grid of text, and a large one is its chunks, joined."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain
from typing import Any

import numpy as np

from gradfit.runtime.blocks.budget import Budget, fits
from gradfit.tables.column import Coded, Column, Raw, joined, joined_cells
from gradfit.tables.files import delimited
from gradfit.tables.files.chunks import READ_BYTES, Chunk, Text
from gradfit.tables.files.delimited import decoded, find_delimiter, measured, unpacked
from gradfit.tables.files.grid import empty_column_notes, grid_part, named
from gradfit.tables.files.paths import File
from gradfit.tables.files.records import numbered_rows, quotes_only_text, with_quoted_nulls_marked
from gradfit.tables.layout.total_hints import peaks_hint_at_totals
from gradfit.tables.table import Part, TooLarge, length, loose, unread
lazy from gradfit.runtime.blocks.local import LocalStore, Run

# Bytes of memory for each byte of a file whose cells are all held as text.
TEXT_COST = 16
# Room is made for this many times the rows that the first chunk suggests.
SPARE = 1.05


def read_delimited(file: File) -> Part:
    reading, source = file.reading, file.source
    with unpacked(file.path, source) as stream:
        head = stream.read(delimited.HEAD_BYTES)
    if len(head) == delimited.HEAD_BYTES:
        return _read_large(Text.of(file, in_memory=True))
    text, notes = decoded(head, source, reading)
    delimiter = find_delimiter(text)
    if quotes_only_text(text, delimiter):
        text = with_quoted_nulls_marked(text.encode(), delimiter).decode()
    rows, lines = numbered_rows(text, delimiter, source)
    part = grid_part(rows, source, reading, lambda k: f"on line {lines[k]} of {source}", delimiter)
    part.notes += notes
    return part


def _read_large(text: Text) -> Part:
    file, reading, names = text.file, text.file.reading, text.layout.header.names
    is_all_text = reading.may_stream and text.layout.numeric is None
    if is_all_text and not fits(TEXT_COST * measured(file.path, file.source)[0], reading.memory):
        raise TooLarge
    chunks, parts, pieces = _gathered(text)
    if text.ledger and peaks_hint_at_totals([part.peaks() for part in parts if part.peaks]):
        surveyed = text.surveyed(is_thorough=True)
        if surveyed.skipped != text.skipped:
            del pieces
            return _read_large(surveyed)
    starts = [0, *accumulate(part.n for part in parts)]
    used = [j for j, name in enumerate(names) if name or not all(map(_is_empty, pieces[j]))]
    has_numbers = [any(isinstance(piece, Column) for piece in pieces[j]) for j in used]
    kept_as_written = set(map(loose, reading.as_text))

    @cache
    def as_written(j: int) -> Raw:
        if not has_numbers[j] or loose(names[used[j]]) in kept_as_written:
            return load(j)
        # Arrow's numbers do not tell 1.1 from 1.10, so the column is parsed again.
        again = _parsed(text, [names[used[j]]], only=used[j])
        return joined_cells(own[used[j]] for *_, own in again)

    @cache
    def load(j: int) -> Raw:
        own: list[Any] = pieces.pop(used[j])
        if all(isinstance(piece, Column) for piece in own):
            return joined(own)
        is_whole = not has_numbers[j] or loose(names[used[j]]) in kept_as_written
        return joined_cells(own) if is_whole else as_written(j)

    def place(row: int) -> str:
        k = bisect_right(starts, row) - 1
        return chunks[k].place(row - starts[k])

    def rows() -> Iterator[Sequence[Any]]:
        given = (chunk.part(()).as_given for chunk in chunks)
        return ([row[j] for j in used] for own in given if own for row in own())

    def lines() -> Iterable[bytes]:
        each = (text.between(chunk.start, chunk.stop).splitlines() for chunk in chunks)
        return filter(None, chain.from_iterable(each))

    notes = [note for part in parts for note in part.notes]
    return Part(
        file.source,
        named([names[j] for j in used]),
        starts[-1],
        load,
        place,
        rows,
        text.layout.delimiter,
        [*dict.fromkeys(notes), *empty_column_notes(len(names) - len(used))],
        lines=lines if all(part.lines for part in parts) and len(used) == len(names) else None,
        is_hand_typed=True,
        as_written=as_written,
        skipped=sum((part.skipped for part in parts), Counter()),
    )


class _Pieces:
    """A column's part of each chunk. Numbers are joined as they come, to free Arrow's copy."""

    def __init__(self, rows: int) -> None:
        """`rows` is an estimate. Memory that is reserved for too many is never touched."""
        self.pieces, self._values, self._rows = list[Raw](), np.empty(0), rows

    def add(self, piece: Raw) -> None:
        if not (isinstance(piece, Column) and all(isinstance(x, Column) for x in self.pieces)):
            self.pieces.append(piece)
            return
        start = sum(map(length, self.pieces))
        if (stop := start + len(piece.values)) > len(self._values):
            self._values, before = np.empty(max(2 * stop, self._rows)), self._values
            self._values[:start] = before[:start]
        self._values[start:stop] = piece.values
        self.pieces = [replace(piece, values=self._values[:stop])]


def _gathered(text: Text) -> tuple[list[Chunk], list[Part], dict[int, list[Raw]]]:
    """The chunks without their bytes, their parts without their rows, and each column's pieces."""
    chunks, parts, columns = [], [], list[_Pieces]()
    for chunk, part, found in _parsed(text, text.file.reading.as_text):
        if not columns:
            rows = int(SPARE * part.n * text.size / (chunk.stop or text.size))
            columns = [_Pieces(rows) for _ in found]
        chunks.append(chunk)
        parts.append(part)
        for column, piece in zip(columns, found, strict=True):
            column.add(piece)
    return chunks, parts, {j: column.pieces for j, column in enumerate(columns)}


def _parsed(
    text: Text, as_text: Sequence[str], only: int | None = None
) -> Iterator[tuple[Chunk, Part, list[Any]]]:
    """On threads: each chunk without its bytes, its part without its rows, and its columns."""

    def parse(chunk: Chunk) -> tuple[Chunk, Part, list[Any]]:
        part = chunk.part(as_text)
        columns = [part.load(j) if only in (None, j) else None for j in range(len(part.names))]
        bare = replace(
            part, load=unread, peaks=None, as_given=None, lines=list if part.lines else None
        )
        if part.peaks and only is None:  # A column that is parsed again has been watched already.
            peaks = part.peaks()
            bare.peaks = lambda: peaks
        return replace(chunk, data=None), bare, columns

    # Each thread gets a few chunks, none of which is so small that Python's share would show.
    size = min(max(text.size // 8, delimited.HEAD_BYTES // 2), READ_BYTES)
    run = Run(lambda: text.chunks(size), text.size // size + 1)
    return iter(LocalStore([run], Budget.of(text.file.reading.memory), None).map(parse))


def _is_empty(cells: Raw) -> bool:
    return isinstance(cells, Coded) and not "".join(cells.texts).strip()
