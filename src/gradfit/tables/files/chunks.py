"""A large CSV file in chunks of whole records, each of which is parsed without the others.

Arrow parses a chunk whose rows all keep to the file's layout. Any other chunk is read as a grid of
text, which is slower and can name the line of a fault. Both see only whole records, so neither can
lose or invent one at the edge of a chunk.
"""

import io
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, islice, pairwise
from typing import Any

from gradfit.errors import DataError
from gradfit.runtime.files import read_errors
from gradfit.tables.cells.objects import Row
from gradfit.tables.column import Coded, Raw
from gradfit.tables.files import delimited
from gradfit.tables.files.delimited import (
    Layout,
    decoded,
    encoding_errors,
    encoding_notes,
    unpacked,
)
from gradfit.tables.files.grid import (
    HEAD_ROWS,
    empty_column_notes,
    named,
    records_part,
    used_fields,
)
from gradfit.tables.files.paths import File
from gradfit.tables.files.records import (
    numbered_rows,
    records_end,
    rows_in,
    unclosed_quote,
    with_quoted_nulls_marked,
)
from gradfit.tables.layout.ledger import Ledger
from gradfit.tables.layout.skipping import Skipped, skipping_notes, survey_rows
from gradfit.tables.layout.total_hints import Peaks
from gradfit.tables.table import Part, length

# Bytes that are read at a time. More would fall out of the processor's cache.
READ_BYTES = 1 << 22
# Bytes before a place in the middle of a file in which the end of a record is sought.
WINDOW_BYTES = 1 << 16
# Bytes that are first read at each end of a file, to see its first and last rows.
END_BYTES = 1 << 14
# A longer record is taken for a quote that never closes.
LONGEST_RECORD = 1 << 26


@dataclass(frozen=True)
class Text:
    """Offsets count the bytes of the unpacked file, after any `encoding` has become UTF-8."""

    file: File
    encoding: str | None
    layout: Layout
    body: int  # Where the rows start.
    content: bytes | None = None  # All of it, if it is held in memory.
    # The records that are not data, with their offsets in ascending order.
    skipped: Sequence[tuple[int, str]] = ()
    notes: list[str] = field(default_factory=list)
    ledger: Ledger | None = None  # If its chunks are to be watched for signs of totals.

    @classmethod
    def of(cls, file: File, in_memory: bool = False) -> Text:
        """If its rows will be `in_memory`, a file that is slow to read again is held there too."""
        with unpacked(file.path, file.source) as stream:
            head = stream.read(delimited.HEAD_BYTES)
        encoding = file.reading.encoding
        if not encoding:
            lines = head if b"\0" in head else _without_cut_line(head)
            encoding = delimited.encoding_of(lines, file.source, file.reading)
        encoding = None if encoding == "utf_8" else encoding
        head = next(_reads(file, encoding, delimited.HEAD_BYTES), b"")
        head = _without_cut_line(head) if len(head) >= delimited.HEAD_BYTES else head
        layout = delimited.layout_of(head.decode("utf-8-sig", "replace"), file.source, file.reading)
        text = cls(file, encoding, layout, sum(map(len, head.splitlines(True)[: layout.lines])))
        if in_memory:
            content = None if text.is_plain else b"".join(_reads(file, encoding, READ_BYTES))
            every = layout._replace(used=list(range(len(layout.header.names))))
            text = replace(text, content=content, layout=every)
        return text.surveyed(is_thorough=False)

    @property
    def names(self) -> list[str]:
        return named([self.layout.header.names[j] for j in self.layout.used])

    @property
    def size(self) -> int:
        """Its bytes, or those on the disk if it is packed and not held in memory."""
        return len(self.content or ()) or self.file.stamp[0]

    @property
    def is_plain(self) -> bool:
        """Whether its offsets are those of the file on the disk."""
        return not self.encoding and not delimited.is_gzip(self.file.path)

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Read from start to end, so that each is certain to start where a record does."""
        start, held, pieces = self.body, b"", self._pieces(self.body, min(size, READ_BYTES))
        count = max(size // READ_BYTES, 1)
        while more := list(islice(pieces, count)):
            held = b"".join(filter(None, [held, *more]))  # One piece alone is not copied.
            if end := records_end(held, self.layout.delimiter):
                yield Chunk(self, start, start + end, held[:end])
                start, held, count = start + end, held[end:], max(size // READ_BYTES, 1)
            elif len(held) > LONGEST_RECORD:
                raise DataError(unclosed_quote(self.lines_before(start) + 1, self.file.source))
            else:
                count *= 2
        if held or start == self.body:
            yield Chunk(self, start, None, held)

    def unread_chunks(self, size: int) -> list[Chunk]:
        """For others to read. A file that cannot be read from its middle is one chunk."""
        places = range(self.body + size, self.file.stamp[0] if self.is_plain else 0, size)
        starts = sorted({self.body, *map(self._record_near, places)})
        return [Chunk(self, start or 0, stop, None) for start, stop in pairwise([*starts, None])]

    def between(self, start: int, stop: int | None) -> bytes:
        if stop is None:
            return b"".join(self._pieces(start, READ_BYTES))
        return b"".join(self._up_to(start, stop))

    def lines_before(self, offset: int) -> int:
        counts = [(data.count(b"\n"), data.count(b"\r")) for data in self._up_to(0, offset)]
        return sum(own for own, _ in counts) or sum(own for _, own in counts)

    def _up_to(self, start: int, stop: int) -> Iterator[bytes]:
        for data in self._pieces(start, max(min(stop - start, READ_BYTES), WINDOW_BYTES)):
            yield data[: stop - start]
            if (start := start + len(data)) >= stop:
                return self.file.refuse_if_changed()

    def _pieces(self, start: int, size: int) -> Iterator[bytes]:
        if self.content is not None:
            return (self.content[k : k + size] for k in range(start, len(self.content), size))
        return _reads(self.file, self.encoding, size, start)

    def _record_near(self, place: int) -> int:
        """The start of a record that is not long before this offset, or else of the first one."""
        start = max(place - WINDOW_BYTES, self.body)
        end = records_end(self.between(start, place), self.layout.delimiter)
        return start + end if end else self.body

    def surveyed(self, is_thorough: bool) -> Text:
        """With the records to skip, and the notes on reading it. See `survey_rows`."""
        head: dict[int, Row] = {}
        for chunk in self.chunks(END_BYTES):
            if len(head := head | chunk.filled_rows()) >= HEAD_ROWS:
                break

        def scan(known: Skipped) -> Iterator[tuple[list[Raw], list[int]]]:
            reading = replace(self.file.reading, keep_rows=False)
            text = replace(self._skipping(known), file=replace(self.file, reading=reading))
            for part, offsets in (chunk.parsed(()) for chunk in text.chunks(READ_BYTES)):
                columns = dict(zip(self.layout.used, map(part.load, range(width)), strict=False))
                yield [columns.get(j, [""] * part.n) for j in range(width)], offsets()

        layout, reading, width = self.layout, self.file.reading, len(self.layout.header.names)
        head, tail = dict(list(head.items())[:HEAD_ROWS]), dict(self._last_rows()[-HEAD_ROWS:])
        ends, delimiter = (head, tail), layout.delimiter
        skipped, ledger = survey_rows(ends, scan, width, reading, delimiter, is_thorough)
        notes = skipping_notes(
            skipped, lambda offset: f"on line {self.lines_before(offset) + 1} of {self.file.source}"
        )
        notes += empty_column_notes(width - len(layout.used))
        notes += encoding_notes(self.encoding, reading)
        return replace(self._skipping(skipped), notes=notes, ledger=ledger)

    def _skipping(self, skipped: Skipped) -> Text:
        return replace(self, skipped=sorted(skipped.items()))

    def _last_rows(self) -> list[tuple[int, Row]]:
        """At least `HEAD_ROWS` of the last rows that are not empty, if there are so many."""
        if self.is_plain or self.content is not None:
            size, reach = self.size, END_BYTES
            while (start := self._record_near(max(size - reach, self.body))) > self.body:
                try:
                    rows = Chunk(self, start, None, None).filled_rows()
                except DataError:  # Only reading from the start shows where the fault is.
                    break
                if len(rows) >= HEAD_ROWS:
                    return list(rows.items())
                reach *= 4
        last: list[Chunk] = []
        for chunk in self.chunks(READ_BYTES):
            if (chunk.data or b"").strip(b'%s "\r\n' % self.layout.delimiter.encode()):
                last = [*last[-1:], chunk]
        return [pair for chunk in last for pair in chunk.filled_rows().items()]


def _without_cut_line(data: bytes) -> bytes:
    """Without a last line that may have been cut short."""
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1] or data


def _reads(file: File, encoding: str | None, size: int, start: int = 0) -> Iterator[bytes]:
    file.refuse_if_changed()
    source = file.source
    with read_errors(source), encoding_errors(source, encoding), unpacked(file.path, source) as raw:
        text = io.TextIOWrapper(raw, encoding, newline="") if encoding else None
        if text is None:
            start -= raw.seek(start)
        while data := text.read(size).encode() if text else _whole_lines(raw, size):
            if start < len(data):
                yield data[start:]
            start = max(start - len(data), 0)
    file.refuse_if_changed()


def _whole_lines(raw: Any, size: int) -> bytes:
    """About so many bytes. Where it is cheap they end with a line, so that none need be cut off."""
    if isinstance(raw, io.BufferedReader):
        start = raw.tell()
        raw.seek(start + size)
        size += len(raw.readline(min(size, WINDOW_BYTES)))
        raw.seek(start)
    data: bytes = raw.read(size)
    return data


@dataclass(frozen=True)
class Chunk:
    text: Text
    start: int
    stop: int | None  # None at the end of the file.
    data: bytes | None

    def part(self, as_text: Iterable[str]) -> Part:
        """The columns named `as_text` keep how their cells are written."""
        part, _ = self.parsed(as_text)
        notes = self.text.notes * (self.start == self.text.body) + part.notes
        peaks = None
        if ledger := self.text.ledger:
            peaks = partial(Peaks.of, ledger, part.load, self.text.layout.used, part.n)
        return replace(part, place=replace(self, data=None).place, notes=notes, peaks=peaks)

    def place(self, row: int) -> str:
        offset = self.parsed(())[1]()[row]
        return f"on line {self.text.lines_before(offset) + 1} of {self.text.file.source}"

    def filled_rows(self) -> dict[int, Row]:
        """The rows that are neither empty nor the header again, by their offsets."""
        rows, offsets, _ = self._grid(self._bytes())
        vacancy = self.text.layout.header.vacancy
        return {offset: row for offset, row in zip(offsets, rows, strict=True) if not vacancy(row)}

    def parsed(self, as_text: Iterable[str]) -> tuple[Part, Callable[[], list[int]]]:
        """The rows, and a function that gives the offset of each."""
        text, layout, data = self.text, self.text.layout, self._bytes()
        edges = (bisect_left(text.skipped, (own,)) for own in (self.start, self.start + len(data)))
        skipped = dict(text.skipped[slice(*edges)])
        if skipped or not (columns := layout.read(self._marked(data), as_text)):
            return self._parsed_as_grid(data, skipped, as_text)

        def rows() -> Iterator[list[str]]:
            return filter(None, rows_in(io.StringIO(data.decode(), ""), layout.delimiter))

        def offsets() -> list[int]:
            pairs = zip(self._line_offsets(data), data.splitlines(), strict=False)
            return [offset for offset, line in pairs if line]

        part = Part(
            text.file.source, text.names, length(columns[0]), columns.__getitem__, str, rows
        )
        part.delimiter, part.is_hand_typed = layout.delimiter, True
        part.lines = lambda: filter(None, data.splitlines())
        return part, offsets

    def _bytes(self) -> bytes:
        return self.text.between(self.start, self.stop) if self.data is None else self.data

    def _marked(self, data: bytes) -> bytes:
        layout = self.text.layout
        has_text = layout.numeric is None or not all(layout.numeric)
        is_needed = layout.quotes_text and has_text
        return with_quoted_nulls_marked(data, layout.delimiter) if is_needed else data

    def _line_offsets(self, data: bytes) -> list[int]:
        return list(accumulate(map(len, data.splitlines(True)), initial=self.start))

    def _grid(self, data: bytes) -> tuple[list[list[str]], list[int], list[str]]:
        """The records, the offset of each, and any note on the encoding."""
        file, delimiter = self.text.file, self.text.layout.delimiter
        reading = replace(file.reading, encoding=None)
        text, notes = decoded(data, file.source, reading) if data else ("", [])
        text = self._marked(text.encode()).decode()
        try:
            rows, lines = numbered_rows(text, delimiter, file.source)
        except DataError:  # Counting the lines before it is worth while only for a message.
            numbered_rows(text, delimiter, file.source, self.text.lines_before(self.start))
            raise
        offsets = self._line_offsets(data)
        return rows, [offsets[line - 1] for line in lines[:-1]], notes

    def _parsed_as_grid(
        self, data: bytes, skipped: Skipped, as_text: Iterable[str]
    ) -> tuple[Part, Callable[[], list[int]]]:
        text, layout, source = self.text, self.text.layout, self.text.file.source
        rows, offsets, notes = self._grid(data)
        by_row = {k: skipped[offset] for k, offset in enumerate(offsets) if offset in skipped}

        def place(k: int) -> str:
            return f"on line {text.lines_before(offsets[k]) + 1} of {source}"

        data_rows = [row for k, row in enumerate(rows) if k not in by_row]
        if unnamed := set(used_fields(layout.header, data_rows)) - set(layout.used):
            raise DataError(
                f"Column {min(unnamed) + 1} of {source} has no name and starts empty, but has "
                f"values after line {text.lines_before(self.start)}. Give it a name."
            )
        keep_rows = text.file.reading.keep_rows
        grid, kept = records_part(
            rows, layout.header, layout.used, by_row, source, keep_rows, place
        )

        def load(j: int) -> Raw:
            cells = grid.load(j)
            assert isinstance(cells, Coded)
            return layout.as_read(layout.used[j], cells, as_text)

        part = replace(grid, load=cache(load), delimiter=layout.delimiter, notes=notes)
        return part, lambda: [offsets[k] for k in kept]
