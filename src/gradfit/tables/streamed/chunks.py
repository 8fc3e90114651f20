"""A CSV file in chunks of whole rows, each of which can be parsed without the others."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice, pairwise

from gradfit.errors import DataError
from gradfit.files import read_errors
from gradfit.tables import delimited
from gradfit.tables.delimited import (
    Layout,
    decoded,
    encoding_errors,
    numbered_rows,
    rows_in,
    unpacked,
)
from gradfit.tables.grid import FOOT_ROWS, Cut, grid_part, named, used_fields
from gradfit.tables.streamed.stream import File, Wanted
from gradfit.tables.table import Part, length

# Lines past a chunk's size in which its end is sought. They also keep a footer in the last chunk.
LOOKAHEAD = 64
# Rows that must parse cleanly after a line break, to show that it is not inside quotes.
PROVING_ROWS = 4
READ_BYTES = 1 << 22


@dataclass(frozen=True)
class Text:
    """Offsets count the bytes of the unpacked file, after any `encoding` has become UTF-8."""

    file: File
    encoding: str | None
    layout: Layout
    body: int  # Where the rows start.
    lookahead: int

    @classmethod
    def of(cls, file: File) -> Text:
        with unpacked(file.path, file.source) as stream:
            head = stream.read(delimited.HEAD_BYTES)
        encoding = file.reading.encoding
        if not encoding and (b"\0" in head or not head.isascii()):
            encoding = delimited.encoding_of(head if b"\0" in head else _lines(head), file.source)
        encoding = None if encoding == "utf_8" else encoding
        head = next(_reads(file, encoding, delimited.HEAD_BYTES), b"")
        head = _lines(head) if len(head) >= delimited.HEAD_BYTES else head
        layout = delimited.layout_of(head.decode("utf-8-sig", "replace"), file.source, file.reading)
        lengths = list(map(len, head.splitlines(True)))
        return cls(file, encoding, layout, sum(lengths[: layout.lines]), LOOKAHEAD * max(lengths))

    @property
    def names(self) -> list[str]:
        return named([self.layout.header.names[j] for j in self.layout.used])

    @property
    def is_plain(self) -> bool:
        """Whether its offsets are those of the file on the disk."""
        return not self.encoding and not delimited.is_gzip(self.file.path)

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Read from start to end."""
        start, held, skip = self.body, bytearray(), self.body
        for data in _reads(self.file, self.encoding, min(size, READ_BYTES)):
            held += data[skip:]
            skip, reach = max(skip - len(data), 0), size
            while len(held) >= reach + self.lookahead:
                if end := self._row_start(
                    bytes(held[reach : reach + self.lookahead]), partial(held.count, b'"', 0, reach)
                ):
                    yield Chunk(self, start, start + reach + end, bytes(held[: reach + end]))
                    del held[: reach + end]
                    start += reach + end
                reach = size if end else reach + self.lookahead
        yield Chunk(self, start, None, bytes(held))

    def unread_chunks(self, size: int) -> list[Chunk]:
        """For others to read. A file that cannot be read from its middle is one chunk."""
        starts, last = [self.body], self.file.stamp[0] - self.lookahead
        with self.file.path.open("rb") as stream:
            for place in range(self.body + size, last if self.is_plain else 0, size):
                stream.seek(place)
                if place > starts[-1] and (end := self._row_start(stream.read(self.lookahead))):
                    starts.append(place + end)
        return [Chunk(self, start or 0, stop, None) for start, stop in pairwise([*starts, None])]

    def between(self, start: int, stop: int | None) -> bytes:
        if self.is_plain:
            self.file.refuse_if_changed()
            with self.file.path.open("rb") as stream:
                stream.seek(start)
                data: bytes = stream.read(-1 if stop is None else stop - start)
            self.file.refuse_if_changed()
            return data
        return b"".join(self._slices(start, stop))

    def lines_before(self, offset: int) -> int:
        counts = [(data.count(b"\n"), data.count(b"\r")) for data in self._slices(0, offset)]
        return sum(own for own, _ in counts) or sum(own for _, own in counts)

    def _slices(self, start: int, stop: int | None) -> Iterator[bytes]:
        first = 0
        for data in _reads(self.file, self.encoding, READ_BYTES):
            if stop is not None and first >= stop:
                return
            yield data[max(start - first, 0) : None if stop is None else stop - first]
            first += len(data)

    def _row_start(self, data: bytes, quotes_before: Callable[[], int] | None = None) -> int:
        """Where a row starts in some bytes from the middle of the file, or else zero."""
        lines = [line.decode("latin-1") for line in data.splitlines(True)][:-1]
        # Only empty rows may be left, and then those above them could be a footer.
        filled = [k for k, line in enumerate(lines) if line.strip(f'{self.layout.delimiter} "\r\n')]
        starts = range(1, filled[-FOOT_ROWS - 1] + 1 if len(filled) > FOOT_ROWS else 0)
        found = next((k for k in starts if self._are_rows(lines[k:])), 0)
        if starts and not found and quotes_before:  # The rows are very long, or ragged.
            quotes = list(accumulate((line.count('"') for line in lines), initial=quotes_before()))
            found = next((k for k in starts if not quotes[k] % 2), 0)
        return sum(map(len, lines[:found]))

    def _are_rows(self, lines: list[str]) -> bool:
        header, reader = self.layout.header, rows_in(lines, self.layout.delimiter)
        try:
            for row in islice(filter(None, reader), PROVING_ROWS):
                unpaired = sum(line.count('"') for line in lines[: reader.line_num]) % 2
                if unpaired or not header.least_fields <= len(row) <= len(header.names) + 1:
                    return False
        except csv.Error:
            return False
        return True


def _lines(data: bytes) -> bytes:
    """Without a last line that may have been cut short."""
    return b"".join(data.splitlines(True)[:-1]) or data


def _reads(file: File, encoding: str | None, size: int) -> Iterator[bytes]:
    file.refuse_if_changed()
    source = file.source
    with read_errors(source), encoding_errors(source, encoding), unpacked(file.path, source) as raw:
        text = io.TextIOWrapper(raw, encoding, newline="") if encoding else None
        while data := text.read(size).encode() if text else raw.read(size):
            yield data
    file.refuse_if_changed()


@dataclass(frozen=True)
class Chunk:
    text: Text
    start: int
    stop: int | None  # None at the end of the file.
    data: bytes | None

    def __call__(self, wanted: Wanted) -> Part:
        text, layout = self.text, self.text.layout
        data, source = self.data or text.between(self.start, self.stop), text.file.source
        place = replace(self, data=None).place
        if columns := layout.read(data, 0, text.file.reading, self.stop is None, wanted.as_text):

            def rows() -> Iterator[list[str]]:
                return filter(None, rows_in(io.StringIO(data.decode(), ""), layout.delimiter))

            n = length(columns[0])
            part = Part(source, text.names, n, columns.__getitem__, place, rows, layout.delimiter)
            return replace(part, lines=lambda: filter(None, data.splitlines()))
        # Counting the lines before it is worth while only for a message.
        try:
            if not (part := self._as_grid(data, 0)).notes:
                return replace(part, place=place)
        except DataError:
            pass
        return replace(self._as_grid(data, text.lines_before(self.start)), place=place)

    def place(self, row: int) -> str:
        data = self.text.between(self.start, self.stop)
        return self._as_grid(data, self.text.lines_before(self.start)).place(row)

    def _as_grid(self, data: bytes, skipped: int) -> Part:
        layout, source = self.text.layout, self.text.file.source
        reading = replace(self.text.file.reading, encoding=None)
        text = decoded(data, source, reading) if data else ""
        rows, lines = numbered_rows(text, layout.delimiter, source, skipped)
        header, is_first = replace(layout.header, row=0), self.start == self.text.body
        if unnamed := set(used_fields(header, rows)) - set(layout.used):
            raise DataError(
                f"Column {min(unnamed) + 1} of {source} has no name and starts empty, but has "
                f"values after line {skipped}. Give it a name."
            )
        return grid_part(
            [layout.heading, *rows],
            source,
            reading,
            lambda k: f"on line {lines[k - 1]} of {source}",
            layout.delimiter,
            Cut(header, layout.used, is_first, self.stop is None),
        )
