"""Files as a source of blocks, which this process or the workers of a cluster read."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

from gradfit.errors import DataError
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.cluster import DaskStore, connect
from gradfit.runtime.blocks.local import LocalStore, Run
from gradfit.runtime.blocks.store import CLUSTER_BLOCKS, Store
from gradfit.tables.block import Block
from gradfit.tables.files import delimited
from gradfit.tables.files.arrow import frame_types, kind_of, row_labels_in
from gradfit.tables.files.chunks import Chunk, Text
from gradfit.tables.files.paths import File
from gradfit.tables.formats import format_of, read_file, with_partition
from gradfit.tables.layout.total_hints import Peaks
from gradfit.tables.part import Part, unread
from gradfit.tables.reading import Reading
from gradfit.tables.row_groups import ParquetFile
from gradfit.tables.source import BlockSource, Parts, Wanted

# A chunk of a CSV file has at most this share of a block's bytes, and a cell becomes so many bytes.
CHUNK_SHARE, CELL_BYTES = 0.5, 8
# A chunk has at least this many bytes, however small the budget.
LEAST_CHUNK = 1024

# A call does the costly share of reading a block, on the thread or the worker that has it.
type Unread = Callable[[], Part]


@dataclass(frozen=True)
class _WholeFile:
    """A file that cannot be read in pieces, or that is too small to need it."""

    file: File
    first: Part  # It has the names that every file must have.

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        return [Run.of(lambda: self._part)]

    def tasks(self, wanted: Wanted, budget: Budget) -> list[Unread]:
        return [self._part]

    def _part(self) -> Part:
        part = replace(self._read(), place=self._place)
        part.refuse_other_columns(self.first)
        return part

    def _place(self, row: int) -> str:
        return self._read().place(row)

    def _read(self) -> Part:
        self.file.refuse_if_changed()
        return read_file(self.file)


@dataclass
class _TextFile:
    """A CSV file that is read in chunks."""

    text: Text

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        size, count = self._chunking(budget.block)
        return [Run(lambda: self._unread(self.text.chunks(size), wanted), count)]

    def tasks(self, wanted: Wanted, budget: Budget) -> list[Unread]:
        size, _ = self._chunking(CLUSTER_BLOCKS * budget.block)
        return list(self._unread(self.text.unread_chunks(size), wanted))

    def _unread(self, chunks: Iterable[Chunk], wanted: Wanted) -> Iterator[Unread]:
        return (partial(_parsed, chunk, wanted.as_text) for chunk in chunks)

    def _chunking(self, block_bytes: float) -> tuple[int, int]:
        """Return the bytes in a chunk, and roughly how many chunks there are."""
        size, cells = delimited.measured(self.text.file.path, self.text.file.source)
        share = min(CHUNK_SHARE, size / (CELL_BYTES * cells + 1))
        chunk = max(int(share * block_bytes), LEAST_CHUNK)
        return chunk, int(size / chunk) + 1


def _parsed(chunk: Chunk, as_text: frozenset[str]) -> Part:
    return with_partition(chunk.part(as_text), chunk.text.file.partition)


class FileSource(BlockSource):
    def __init__(
        self, files: Sequence[File], reading: Reading, scheduler: Any, n_jobs: int | None
    ) -> None:
        self._budget, self._n_jobs = Budget.of(reading.memory), n_jobs
        self._files: dict[str, _WholeFile | _TextFile | ParquetFile] = {}
        headers: list[Part] = []
        for file in files:
            headers.append(self._open(file, headers[0] if headers else None))
        self.header = Block(headers, reading)
        parquets = [file for file in self._files.values() if isinstance(file, ParquetFile)]
        self._parquets = parquets if len(parquets) == len(files) else []
        if self._parquets:
            self.typed = _typed_columns(parquets)
            self.has_one_schema = all(file.schema.equals(parquets[0].schema) for file in parquets)
        self._client = None if scheduler is None else connect(scheduler)

    def parts(self, wanted: Wanted) -> Parts:
        files, budget = self._files.values(), self._budget
        store: Store
        if self._client is not None:
            tasks = [pickle.dumps(task) for file in files for task in file.tasks(wanted, budget)]
            store = DaskStore(self._client, tasks, budget).through(pickle.loads)
        else:
            runs = [run for file in files for run in file.runs(wanted, budget)]
            store = LocalStore(runs, budget, self._n_jobs)
        if not len(store):
            raise DataError(f"{self.header.source} has no rows.")
        sizes = [size for file in self._parquets for size in file.sizes(wanted, budget)]
        return Parts(store.through(call), sizes if sizes and self._client is None else None)

    def skip_hidden_totals(self, file: str, peaks: list[Peaks]) -> bool:
        reader = self._files[file]
        assert isinstance(reader, _TextFile)
        if text := reader.text.without_hidden_totals(peaks):
            self._files[file] = _TextFile(text)
        return text is not None

    def _open(self, file: File, first: Part | None) -> Part:
        """Choose how to read a file, and return its header."""
        header, form = Part(file.source, [], 0, unread, str, path=file.named), format_of(file)
        header.is_hand_typed = form in ("text", "workbook")
        if form == "parquet":
            self._files[file.source] = parquet = ParquetFile(file)
            header.names, header.row_labels = parquet.schema.names, row_labels_in(parquet.schema)
        elif form == "text" and file.stamp.size > CHUNK_SHARE * self._budget.block / CELL_BYTES:
            self._files[file.source] = _TextFile(text := Text.of(file))
            header.names, header.delimiter = text.names, text.layout.delimiter
        else:  # Its names are compared with the first file's when it is read.
            first = first or read_file(file)
            header.names, header.delimiter = first.names, first.delimiter
            names = Part(first.source, first.names, 0, unread, str)
            self._files[file.source] = _WholeFile(file, names)
        # Making the part anew refuses a name that comes twice.
        return with_partition(replace(header), file.partition)


def _typed_columns(files: Sequence[ParquetFile]) -> frozenset[str]:
    schemas = [file.schema for file in files]
    special = {name for schema in schemas for name in frame_types(schema, True)}
    kinds = {
        name: {kind_of(schema.field(name).type) for schema in schemas if name in schema.names}
        for name in schemas[0].names
        if name not in special
    }
    return frozenset(name for name, kind in kinds.items() if len(kind) == 1 and kind != {"text"})
