"""A large CSV file in chunks of whole records, each of which is parsed without the others.

Arrow parses a chunk whose rows all keep to the file's layout. Any other chunk is read as a grid of
text, which is slower and can name the line of a fault. Both see only whole records, so neither can
lose or invent one at the edge of a chunk.
"""

import io
import sys
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, islice, pairwise
from typing import Self

from gradfit.errors import DataError
from gradfit.runtime.files import read_errors
from gradfit.tables.cells.objects import Row, filled
from gradfit.tables.files import delimited
from gradfit.tables.files.csv_syntax import (
    ends_openly,
    records_end,
    rows_by_line,
    rows_in,
    unclosed_quote,
)
from gradfit.tables.files.delimited import Layout, layout_of
from gradfit.tables.files.encoding import (
    UTF_8,
    Decoded,
    decoded,
    encoding_errors,
)
from gradfit.tables.files.grid import empty_column_notes, rows_part
from gradfit.tables.files.packing import is_packed, unpacked
from gradfit.tables.files.paths import File
from gradfit.tables.layout.header import HEAD_ROWS
from gradfit.tables.layout.records import Records
from gradfit.tables.layout.shapes import Rows
from gradfit.tables.layout.total_hints import peaks_of
from gradfit.tables.part import Part, length
from gradfit.tables.raw import Coded, Raw

# So many bytes are read at a time. More would fall out of the processor's cache.
READ_BYTES = 1 << 22
# The end of a record is sought within so many bytes before a place in the middle of a file.
WINDOW_BYTES = 1 << 16
# So many bytes are read at first at each end of a file, to see its first and last rows.
END_BYTES = 1 << 14
# A longer record is taken for a quote that never closes.
LONGEST_RECORD = 1 << 26


@dataclass(frozen=True)
class Bytes:
    """The bytes of a file once it is unpacked and in UTF-8. Every offset counts these."""

    file: File
    encoding: str | None  # This is None unless the file has to be converted to UTF-8.
    held: bytes | None = None  # This is all of them, if they are kept in memory.
    stop: int | None = None  # Any bytes from this offset on are another table's, and are ignored.

    @property
    def size(self) -> int:
        """Their number, or that of the bytes on the disk if they are not held."""
        return self.stop or len(self.held or ()) or self.file.stamp.size

    @property
    def can_seek(self) -> bool:
        """Whether they can be read from the middle without reading all that comes before."""
        return self.held is not None or not (self.encoding or is_packed(self.file))

    def pieces(self, start: int, size: int) -> Iterator[bytes]:
        """Yield the bytes from `start` to the end, about `size` of them at a time."""
        return self._up_to(start, None, size)

    def _read(self, start: int, size: int) -> Iterator[bytes]:
        if (held := self.held) is not None:
            yield from (held[k : k + size] for k in range(start, len(held), size))
            return
        file, encoding = self.file, self.encoding
        file.refuse_if_changed()
        with (
            read_errors(file.source),
            encoding_errors(file.source, encoding),
            unpacked(file.path, file.source) as raw,
        ):
            text = io.TextIOWrapper(raw, encoding, newline="") if encoding else None
            if text is None:
                start -= raw.seek(start)
            while data := text.read(size).encode() if text else _whole_lines(raw, size):
                if start < len(data):
                    yield data[start:]
                start = max(start - len(data), 0)
        file.refuse_if_changed()

    def between(self, start: int, stop: int | None) -> bytes:
        return b"".join(self._up_to(start, stop))

    def start_of(self, line: int) -> int:
        """Return the offset of a line, counted from 1, after any byte-order mark."""
        offset = len(BOM_UTF8) * (self.between(0, len(BOM_UTF8)) == BOM_UTF8)
        rest, left = b"", line - 1
        for data in self.pieces(offset, WINDOW_BYTES):
            *lines, rest = (rest + data).splitlines(True)
            offset += sum(map(len, lines[:left]))
            if (left := left - len(lines)) <= 0:
                return offset
        return offset + len(rest)

    def decoded(self, data: bytes, is_whole: bool = True) -> Decoded:
        """A file whose start is ASCII may show only in these bytes that it is not Unicode."""
        reading = self.file.reading
        reading = replace(reading, encoding="utf-8") if self.encoding else reading
        return decoded(data, self.file.source, reading, is_whole)

    def lines_before(self, offset: int) -> int:
        counts = [(data.count(b"\n"), data.count(b"\r")) for data in self._up_to(0, offset)]
        return sum(feeds for feeds, _ in counts) or sum(returns for _, returns in counts)

    def _up_to(self, start: int, stop: int | None, size: int = 0) -> Iterator[bytes]:
        stop = (self.stop or sys.maxsize) if stop is None else stop
        for data in self._read(start, size or max(min(stop - start, READ_BYTES), WINDOW_BYTES)):
            yield data[: stop - start]
            if (start := start + len(data)) >= stop:
                return self.file.refuse_if_changed()


@dataclass(frozen=True)
class Text(Records):
    """The records of a large CSV file, whose positions are their offsets in its `content`."""

    content: Bytes
    layout: Layout
    body: int  # The first record after the header starts at this offset.
    encoding_notes: list[str]

    @classmethod
    def of(cls, file: File, in_memory: bool = False) -> Text:
        """If its rows will be `in_memory`, a file that is slow to read again is held there too."""
        with unpacked(file.path, file.source) as stream:
            head = stream.read(delimited.HEAD_BYTES)
        is_whole = len(head) < delimited.HEAD_BYTES
        start, encoding, notes = decoded(head, file.source, file.reading, is_whole)
        content = Bytes(file, None if encoding in UTF_8 else encoding)
        if in_memory and not content.can_seek:
            content = replace(content, held=content.between(0, None))

        @cache
        def text_from(line: int) -> str:
            if line == 1:
                return start if is_whole else _without_last_line(start)
            offset = content.start_of(line)
            data = content.between(offset, offset + delimited.HEAD_BYTES)
            is_last = len(data) < delimited.HEAD_BYTES
            text = content.decoded(data, is_last).text
            return text if is_last else _without_last_line(text)

        layout = layout_of(text_from, file.source, file.reading)
        if in_memory:
            layout = layout._replace(used=list(range(len(layout.header.names))))
        return cls(
            content,
            layout,
            content.start_of(layout.lines + 1),
            notes,
            source=file.source,
            reading=file.reading,
            header=layout.header,
        ).surveyed()

    def __getstate__(self) -> dict[str, object]:
        """One thread may cache a property while another pickles the text, so that gets a copy."""
        return vars(self).copy()

    @property
    def file(self) -> File:
        return self.content.file

    @property
    def names(self) -> list[str]:
        return self.header.column_names(self.layout.used)

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Read from start to end, so that each chunk is certain to start where a record does."""
        pieces = self.content.pieces(self.body, min(size, READ_BYTES))
        start, pending = self.body, b""
        count = usual_count = max(size // READ_BYTES, 1)
        while more := list(islice(pieces, count)):
            pending = b"".join(filter(None, [pending, *more]))  # One piece alone is not copied.
            if end := records_end(pending, self.layout.delimiter):
                yield Chunk(self, start, start + end, pending[:end])
                start, pending, count = start + end, pending[end:], usual_count
            elif len(pending) > LONGEST_RECORD:
                raise unclosed_quote(self.place(start))
            else:
                count *= 2
        if pending or start == self.body:
            yield Chunk(self, start, None, pending)

    def unread_chunks(self, size: int) -> list[Chunk]:
        """Return chunks for others to read. A file that cannot be entered midway is one chunk."""
        offsets = range(self.body + size, self.content.size if self.content.can_seek else 0, size)
        starts = sorted({self.body, *map(self._record_near, offsets)})
        return [Chunk(self, start or 0, stop, None) for start, stop in pairwise([*starts, None])]

    def line(self, position: int) -> int:
        return self.content.lines_before(position) + 1

    def place(self, position: int) -> str:
        return f"on line {self.line(position)} of {self.source}"

    def until(self, position: int) -> Self:
        return replace(self, content=replace(self.content, stop=position))

    def count_from(self, position: int) -> int:
        chunks = replace(self, body=position).chunks(READ_BYTES)
        return sum(bool(filled(row)) for chunk in chunks for row in chunk.rows().values())

    def outline(self) -> Iterator[tuple[int, Row]]:
        for chunk in self.chunks(READ_BYTES):
            for piece in chunk.edges():
                yield from piece.rows().items()

    def skips_between(self, start: int, stop: int) -> bool:
        offsets = self._skipped_offsets
        return bisect_left(offsets, start) < bisect_left(offsets, stop)

    @cached_property
    def _skipped_offsets(self) -> list[int]:
        return sorted(self.skipped)

    def scan(self) -> Iterator[tuple[list[Raw], list[int]]]:
        text = replace(self, reading=replace(self.reading, keep_rows=False))
        for part, offsets in (chunk.parsed(()) for chunk in text.chunks(READ_BYTES)):
            fields: list[Raw] = [[""] * part.n] * len(self.header.names)
            for k, j in enumerate(self.layout.used):
                fields[j] = part.load(k)
            yield fields, offsets()

    def ends(self) -> tuple[Rows, Rows]:
        top = self.enough_of(x for chunk in self.chunks(END_BYTES) for x in chunk.rows().items())
        return dict(top), dict(self.enough_of(reversed(self._last_rows().items()))[::-1])

    def _last_rows(self) -> dict[int, Row]:
        """Return the last rows, of which `HEAD_ROWS` may be data if there are so many."""
        size, reach = self.content.size if self.content.can_seek else 0, END_BYTES
        while size - reach > self.body and (start := self._record_near(size - reach)) > self.body:
            try:
                rows = Chunk(self, start, None, None).rows()
            except DataError:  # Only reading from the start shows where the fault is.
                break
            if sum(not self.header.vacancy(row) for row in rows.values()) >= HEAD_ROWS:
                return rows
            reach *= 4
        last: list[Chunk] = []
        for chunk in self.chunks(READ_BYTES):
            if (chunk.data or b"").strip(b'%s "\r\n' % self.layout.delimiter.encode()):
                last = [*last[-1:], chunk]
        return {offset: row for chunk in last for offset, row in chunk.rows().items()}

    def _record_near(self, offset: int) -> int:
        """Return the start of a record that is shortly before this offset, or else of the first."""
        start = max(offset - WINDOW_BYTES, self.body)
        end = records_end(self.content.between(start, offset), self.layout.delimiter)
        return start + end if end else self.body


# Few callers need the offset of each row, so a function gives those.
type Parsed = tuple[Part, Callable[[], list[int]]]


@dataclass(frozen=True)
class Chunk:
    text: Text
    start: int
    stop: int | None  # This is None at the end of the file.
    data: bytes | None  # This is None if the bytes are to be read when they are needed.

    def part(self, as_text: Iterable[str]) -> Part:
        """Return the rows. The columns named `as_text` keep how their cells are written."""
        text, (part, _) = self.text, self.parsed(as_text)
        ledger, used, notes = text.ledger, text.layout.used, part.notes
        if self.start == text.body:
            notes = text.notes + empty_column_notes(text, used) + text.encoding_notes + notes
        peaks = partial(peaks_of, ledger, part.load, used, part.n) if ledger else None
        return replace(part, place=replace(self, data=None).place, notes=notes, peaks=peaks)

    def place(self, row: int) -> str:
        _, offsets = self.parsed(())
        return self.text.place(offsets()[row])

    def read(self) -> bytes:
        return self.text.content.between(self.start, self.stop) if self.data is None else self.data

    def rows(self) -> dict[int, Row]:
        return self._rows(self.read())[0]

    def edges(self) -> list[Chunk]:
        """Return just the start and the end of a chunk whose rows are regular, or else all."""
        data = self.read()
        first, last = data.find(b"\n", END_BYTES) + 1, data.rfind(b"\n", 0, -END_BYTES) + 1
        if not (0 < first < last and self.text.layout.read(data, ())):
            return [self]
        return [
            replace(self, stop=self.start + first, data=data[:first]),
            replace(self, start=self.start + last, data=data[last:]),
        ]

    def parsed(self, as_text: Iterable[str]) -> Parsed:
        text, data = self.text, self.read()
        skips = text.skips_between(self.start, self.start + len(data))
        has_unused = len(text.layout.used) < len(text.header.names)
        if skips or has_unused or not (columns := text.layout.read(data, as_text)):
            return self._parsed_as_grid(data, as_text)

        def rows() -> Iterator[Sequence[str]]:
            return filter(None, rows_in(io.StringIO(data.decode(), ""), text.layout.delimiter))

        def offsets() -> list[int]:
            pairs = zip(self._line_offsets(data), data.splitlines(), strict=False)
            return [offset for offset, line in pairs if line]

        part = Part(text.source, text.names, length(columns[0]), columns.__getitem__, str, rows)
        part.delimiter, part.is_hand_typed = text.delimiter, True
        part.lines = lambda: filter(None, data.splitlines())
        return part, offsets

    def _parsed_as_grid(self, data: bytes, as_text: Iterable[str]) -> Parsed:
        text, used = self.text, self.text.layout.used
        rows, notes = self._rows(data)
        open_row = next(reversed(rows), None) if ends_openly(data) else None
        further = text.further if text.may_end_among(rows) else None
        end = further.end if further else sys.maxsize
        if passes_end := end < self.start + len(data):
            rows = {offset: row for offset, row in rows.items() if offset < end}
            notes += text.further_notes
        vacancy = text.header.vacancy
        data_rows = [
            x for offset, x in rows.items() if offset not in text.skipped and not vacancy(x)
        ]
        unnamed = set(text.header.used_fields(data_rows)) - set(used)
        if unnamed and not text.reading.is_selective:
            raise DataError(
                f"Column {min(unnamed) + 1} of {text.source} has no name and starts empty, but has "
                f"values after line {text.content.lines_before(self.start)}. Give it a name, or "
                "name the columns to use."
            )
        grid, offsets = rows_part(text, rows, used, open_row)

        @cache
        def load(j: int) -> Raw:
            cells = grid.load(j)
            assert isinstance(cells, Coded)
            return text.layout.as_read(used[j], cells, as_text)

        return replace(grid, load=load, notes=notes, passes_end=passes_end), lambda: offsets

    def _rows(self, data: bytes) -> tuple[dict[int, Row], list[str]]:
        """Return the records, and any note on their encoding."""
        text, layout, offsets = self.text, self.text.layout, self._line_offsets(data)
        cells, _, notes = text.content.decoded(data)
        rows = rows_by_line(
            cells, layout.delimiter, layout.quotes_text, lambda line: text.place(offsets[line - 1])
        )
        return {offsets[line - 1]: row for line, row in rows.items()}, notes

    def _line_offsets(self, data: bytes) -> list[int]:
        return list(accumulate(map(len, data.splitlines(True)), initial=self.start))


def _without_last_line(text: str) -> str:
    """The last line may have been cut short."""
    return text[: max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1] or text


def _whole_lines(raw: io.BufferedIOBase, size: int) -> bytes:
    """Read about `size` bytes. If they can end with a line, a chunk of them needs no copy."""
    if isinstance(raw, io.BufferedReader):
        start = raw.tell()
        raw.seek(start + size)
        size += len(raw.readline(min(size, WINDOW_BYTES)))
        raw.seek(start)
    return raw.read(size)
