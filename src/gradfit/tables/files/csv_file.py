"""A CSV file in memory. A small one is a grid of text, and a large one is its chunks, joined."""

import io
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain, islice

import numpy as np

from gradfit.runtime.blocks.budget import Budget
from gradfit.tables.cells.objects import Row
from gradfit.tables.cells.text import loose
from gradfit.tables.column import Column
from gradfit.tables.files import delimited
from gradfit.tables.files.chunks import READ_BYTES, Chunk, Text
from gradfit.tables.files.csv_syntax import ends_openly, quotes_only_text, rows_by_line
from gradfit.tables.files.encoding import decoded
from gradfit.tables.files.grid import empty_column_notes, grid_part
from gradfit.tables.files.packing import unpacked
from gradfit.tables.files.paths import File
from gradfit.tables.packed import PackedCells
from gradfit.tables.part import Hints, Part, length, unread
from gradfit.tables.raw import Coded, Raw, joined_cells
lazy from gradfit.runtime.blocks.local import LocalStore, Run

# Room is made for this many times the rows that the first chunk suggests.
SPARE = 1.05
# Up to this many bytes or lines, a file is quicker to read as a grid than with Arrow.
GRID_BYTES, GRID_LINES = 100_000, 1000
# The time that Arrow takes to load is made up for only beyond this many bytes.
COLD_GRID_BYTES = 500_000


def read_delimited(file: File) -> Part:
    with unpacked(file.path, file.source) as stream:
        head = stream.read(delimited.HEAD_BYTES)
    least = GRID_BYTES if "pyarrow" in sys.modules else COLD_GRID_BYTES
    if len(head) == delimited.HEAD_BYTES or (len(head) > least and head.count(b"\n") > GRID_LINES):
        return Text.of(file, in_memory=True).read_by(_joined_chunks)

    def place(line: int) -> str:
        return f"on line {line} of {file.source}"

    def text_from(line: int) -> str:
        return "".join(islice(io.StringIO(text, None), line - 1, None)) if line > 1 else text

    text, _, notes = decoded(head, file.source, file.reading)
    header = delimited.table_in(text_from, file.source, file.reading).header
    delimiter = header.separator
    assert delimiter is not None
    rows = rows_by_line(text, delimiter, quotes_only_text(text, delimiter), place, header.line)
    part = grid_part(rows, header, file.source, file.reading, place, ends_openly(text))
    part.notes += notes
    return part


class _Field:
    """A field's piece of each chunk. Numbers are joined as they come, to free Arrow's copy."""

    def __init__(self, rows: int) -> None:
        """`rows` is an estimate. Memory that is reserved for too many is never touched."""
        self.pieces, self._values, self._rows = list[Raw](), np.empty(0), rows
        self.has_numbers = self.has_cells = False

    def add(self, piece: Raw) -> None:
        self.has_numbers |= isinstance(piece, Column)
        self.has_cells |= not isinstance(piece, Column)
        if self.has_cells or not isinstance(piece, Column):
            self.pieces.append(piece)
            return
        start = sum(map(length, self.pieces))
        if (stop := start + len(piece.values)) > len(self._values):
            self._values, before = np.empty(max(2 * stop, self._rows)), self._values
            self._values[:start] = before[:start]
        self._values[start:stop] = piece.values
        self.pieces = [replace(piece, values=self._values[:stop])]

    @property
    def is_empty(self) -> bool:
        return all(isinstance(x, Coded) and not "".join(x.texts).strip() for x in self.pieces)


def _joined_chunks(text: Text) -> tuple[Part, list[Hints]]:
    def parse(chunk: Chunk) -> tuple[Chunk, Part, list[Raw], Hints]:
        part = chunk.part(text.reading.as_text)
        # What is kept of the chunk and its part must have no hold on their bytes or cells.
        bare = replace(part, load=unread, as_given=None, peaks=None, lines=part.lines and list)
        pieces = list(map(part.load, range(len(names))))
        return replace(chunk, data=None), bare, pieces, part.hints()

    names, size = text.header.names, text.content.size
    chunks, parts, fields, hints = list[Chunk](), list[Part](), list[_Field](), list[Hints]()
    for chunk, part, pieces, hint in _on_threads(parse, text):
        fields = fields or [
            _Field(int(SPARE * part.n * size / (chunk.stop or size))) for _ in names
        ]
        chunks.append(chunk)
        parts.append(part)
        hints.append(hint)
        for field, piece in zip(fields, pieces, strict=True):
            field.add(piece)
    used = [j for j, name in enumerate(names) if name or not fields[j].is_empty]
    starts = [0, *accumulate(part.n for part in parts)]
    as_text = set(map(loose, text.reading.as_text))
    # Arrow's numbers do not tell 1.1 from 1.10, so such a column is parsed again for its cells.
    lost = {j for j in used if fields[j].has_numbers and loose(names[j]) not in as_text}

    @cache
    def as_written(k: int) -> Raw:
        if (j := used[k]) not in lost:
            return load(k)
        return joined_cells(_on_threads(lambda chunk: chunk.part([names[j]]).load(j), text))

    @cache
    def load(k: int) -> Raw:
        field = fields[used[k]]
        pieces, field.pieces = field.pieces, []
        if not field.has_cells:
            return pieces[0]
        if len(packed := [x for x in pieces if isinstance(x, PackedCells)]) == len(pieces):
            return PackedCells(*(chunk for piece in packed for chunk in piece.chunks))
        return as_written(k) if used[k] in lost else joined_cells(pieces)

    def place(row: int) -> str:
        k = bisect_right(starts, row) - 1
        return chunks[k].place(row - starts[k])

    def rows() -> Iterator[Row]:
        readers = filter(None, (chunk.part(()).as_given for chunk in chunks))
        return ([row[j] for j in used] for read in readers for row in read())

    def lines() -> Iterator[bytes]:
        return filter(None, chain.from_iterable(chunk.read().splitlines() for chunk in chunks))

    notes = dict.fromkeys(note for part in parts for note in part.notes)
    has_lines = len(used) == len(names) and all(part.lines for part in parts)
    joined = Part(
        text.source,
        text.header.column_names(used),
        starts[-1],
        load,
        place,
        as_given=rows,
        delimiter=text.delimiter,
        notes=[*notes, *empty_column_notes(text, used)],
        lines=lines if has_lines else None,
        is_hand_typed=True,
        as_written=as_written,
        skipped=sum((part.skipped for part in parts), Counter()),
        mended=sum((part.mended for part in parts), Counter()),
        numbered=text.header.numbered,
        not_data=[k + row for part, k in zip(parts, starts, strict=False) for row in part.not_data],
    )
    return joined, hints


def _on_threads[T](work: Callable[[Chunk], T], text: Text) -> Iterable[T]:
    # Each thread gets a few chunks, none of which is so small that Python's share would show.
    size = min(max(text.content.size // 8, delimited.HEAD_BYTES // 2), READ_BYTES)
    run = Run(lambda: text.chunks(size), text.content.size // size + 1)
    return LocalStore([run], Budget.of(text.reading.memory), None).map(work)
