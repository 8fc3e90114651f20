"""Files, datasets and Dask collections as sources of blocks, read here or by a cluster."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from operator import call
from typing import Any, NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.dataset as ds
lazy import pyarrow.parquet as pq

from gradfit.errors import DataError
from gradfit.runtime.blocks import collections
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.cluster import DaskStore, connect
from gradfit.runtime.blocks.local import LocalStore, Run
from gradfit.runtime.blocks.store import CLUSTER_BLOCKS, Store
from gradfit.tables.block import Block
from gradfit.tables.block_store import BlockSource, Wanted
from gradfit.tables.column import Column
from gradfit.tables.files import delimited
from gradfit.tables.files.arrow import frame_types, kind_of, row_labels_in
from gradfit.tables.files.chunks import Chunk, Text
from gradfit.tables.files.frames import memory_part
from gradfit.tables.files.packing import PIECE, is_packed, stored_size, unpacked_start
from gradfit.tables.files.parquet import arrow_errors, arrow_part, opened
from gradfit.tables.files.paths import File
from gradfit.tables.files.signatures import format_of
from gradfit.tables.formats import read_file, with_partition
from gradfit.tables.part import Hints, Part, in_row, unread
from gradfit.tables.reading import Reading
lazy from gradfit.tables.files.ipc import IpcFile, regrouped
lazy from gradfit.tables.files.json_file import Lines, has_lines, lines_of, names_in

# A chunk of a CSV file has at most this share of a block's bytes, and a cell becomes so many bytes.
CHUNK_SHARE, CELL_BYTES = 0.5, 8
# A chunk of JSON lines has this share, since Python objects take far more room than their text.
JSON_SHARE = 0.25
# A chunk has at least this many bytes, however small the budget.
MIN_CHUNK = 1024

# A call does the costly share of reading a block, on the thread or the worker that has it.
type Unread = Callable[[], Part]


class _RowGroups(NamedTuple):
    """Small row groups that make one block, or a large one that makes several."""

    file: File
    numbers: list[int]
    first: int  # They start on this row of the file.
    n: int

    def sizes(self, size: int) -> list[int]:
        return [min(size, self.n - start) for start in range(0, self.n, size)]

    def batches(
        self, names: list[str], size: int, metadata: pq.FileMetaData | None
    ) -> Iterator[Unread]:
        file, first, sizes = self.file, self.first, iter(self.sizes(size))
        file.refuse_if_changed()
        try:
            with opened(file.path, file.source, metadata) as parquet:
                if file.partition:
                    names = [name for name in names if name in parquet.schema_arrow.names]
                if self.n <= size:
                    batches = [parquet.read_row_groups(self.numbers, names, use_threads=False)]
                else:
                    batches = parquet.iter_batches(size, self.numbers, names)
                for batch in batches:
                    if len(batch) != next(sizes, None):
                        raise DataError(f"{file.source} does not have the rows that it lists.")
                    yield partial(_batch_part, batch, file, first)
                    first += len(batch)
        except DataError:
            file.refuse_if_changed()
            raise
        file.refuse_if_changed()
        if first != self.first + self.n:
            raise DataError(f"{file.source} does not have the rows that it lists.")

    def whole(self, names: list[str]) -> Part:
        (batch,) = self.batches(names, self.n, None)
        return batch()


class _ParquetFile:
    """A Parquet file is read again in every pass, in runs of row groups."""

    def __init__(self, file: File) -> None:
        self._file = file
        with opened(file.path, file.source) as parquet:
            # Reading a large footer again for each run would take quadratic time.
            self._metadata, self.schema = parquet.metadata, parquet.schema_arrow

    def sizes(self, wanted: Wanted, budget: Budget) -> list[int]:
        size = wanted.rows(budget)
        return [n for groups in self._row_groups(size) for n in groups.sizes(size)]

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        size = wanted.rows(budget)
        return [
            Run(partial(groups.batches, wanted.names, size, self._metadata), -(-groups.n // size))
            for groups in self._row_groups(size)
        ]

    def tasks(self, wanted: Wanted, budget: Budget) -> list[Unread]:
        size = CLUSTER_BLOCKS * wanted.rows(budget)
        return [partial(groups.whole, wanted.names) for groups in self._row_groups(size)]

    def _row_groups(self, size: int) -> list[_RowGroups]:
        runs, first = list[_RowGroups](), 0
        for number in range(self._metadata.num_row_groups):
            n = self._metadata.row_group(number).num_rows
            if runs and (last := runs[-1]).n + n <= size:
                runs[-1] = last._replace(numbers=[*last.numbers, number], n=last.n + n)
            elif n:
                runs.append(_RowGroups(self._file, [number], first, n))
            first += n
        return runs


def _batch_part(batch: pa.Table, file: File, first: int) -> Part:
    part = arrow_part(batch, file.source, first, file.reading.is_exact)
    return with_partition(part, file.partition)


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


@dataclass(frozen=True)
class _ArrowFile(_WholeFile):
    """An Arrow file is read from start to end, so on a cluster it is one partition."""

    ipc: IpcFile

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        size = wanted.rows(budget)
        return [Run(partial(self._batches, wanted.names, size), -(-sum(self.ipc.sizes) // size))]

    def _batches(self, names: list[str], size: int) -> Iterator[Unread]:
        self.file.refuse_if_changed()
        for k, table in enumerate(self.ipc.tables(names, size)):
            yield partial(_batch_part, table, self.file, k * size)
        self.file.refuse_if_changed()


@dataclass(frozen=True)
class _JsonLines(_WholeFile):
    """JSON lines are read from start to end too."""

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        size = _json_chunk(budget)
        count = int(unpacked_start(self.file, PIECE)[1] / size) + 1
        return [Run(partial(self._chunks, size), count)]

    def _chunks(self, size: int) -> Iterator[Unread]:
        self.file.refuse_if_changed()
        yield from (partial(self._parsed, lines) for lines in lines_of(self.file, size))
        self.file.refuse_if_changed()

    def _parsed(self, lines: Lines) -> Part:
        names = [name for name in self.first.names if name not in self.file.partition]
        return with_partition(lines.part(names), self.file.partition)


def _json_chunk(budget: Budget) -> int:
    return max(int(JSON_SHARE * budget.block), MIN_CHUNK)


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
        size, cells = delimited.measured(self.text.file)
        share = min(CHUNK_SHARE, size / (CELL_BYTES * cells + 1))
        chunk = max(int(share * block_bytes), MIN_CHUNK)
        return chunk, int(size / chunk) + 1


def _parsed(chunk: Chunk, as_text: frozenset[str]) -> Part:
    return with_partition(chunk.part(as_text), chunk.text.file.partition)


class FileSource(BlockSource):
    def __init__(
        self, files: Sequence[File], reading: Reading, scheduler: Any, n_jobs: int | None
    ) -> None:
        self._budget, self._n_jobs = Budget.of(reading.memory), n_jobs
        self._files: dict[str, _WholeFile | _TextFile | _ParquetFile] = {}
        headers: list[Part] = []
        for file in files:
            headers.append(self._open(file, headers[0] if headers else None))
        self.header = Block(headers, reading)
        parquets = [file for file in self._files.values() if isinstance(file, _ParquetFile)]
        self._parquets = parquets if len(parquets) == len(files) else []
        if self._parquets:
            self.typed = _typed_columns(parquets)
            self.has_one_schema = all(file.schema.equals(parquets[0].schema) for file in parquets)
        self._client = None if scheduler is None else connect(scheduler)

    def parts(self, wanted: Wanted) -> tuple[Store, list[int] | None]:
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
        return store.through(call), sizes if sizes and self._client is None else None

    def revise(self, file: str, hints: list[Hints]) -> bool:
        reader = self._files[file]
        assert isinstance(reader, _TextFile)
        if text := reader.text.revised(hints):
            self._files[file] = _TextFile(text)
        return text is not None

    def _open(self, file: File, first: Part | None) -> Part:
        """Choose how to read a file, and return its header."""
        header, form = Part(file.source, [], 0, unread, str, path=file.named), format_of(file)
        header.is_hand_typed = form in ("text", "workbook")
        if form == "parquet" and not is_packed(file):
            self._files[file.source] = parquet = _ParquetFile(file)
            header.names, header.row_labels = parquet.schema.names, row_labels_in(parquet.schema)
        elif form == "arrow" and not is_packed(file):
            ipc = IpcFile.of(file)
            header.names, header.row_labels = ipc.schema.names, row_labels_in(ipc.schema)
            self._files[file.source] = _ArrowFile(file, _names_of(header, file), ipc)
        elif form == "json" and has_lines(file):
            header.names = names_in(file, _json_chunk(self._budget))
            self._files[file.source] = _JsonLines(file, _names_of(header, file))
        elif form == "text" and stored_size(file) > CHUNK_SHARE * self._budget.block / CELL_BYTES:
            self._files[file.source] = _TextFile(text := Text.of(file))
            header.names, header.delimiter = text.names, text.delimiter
            header.numbered = text.header.numbered
        else:  # Its names are compared with the first file's when it is read.
            first = first or read_file(file)
            header.names, header.delimiter = first.names, first.delimiter
            header.numbered, header.sheet = first.numbered, first.sheet
            header.labels, header.row_labels = first.labels, first.row_labels
            self._files[file.source] = _WholeFile(file, _names_of(first, file))
        return with_partition(header, file.partition)


def _names_of(header: Part, file: File) -> Part:
    """Return a part that has only names, with those of the folders, and so is quick to pickle."""
    names = [*header.names, *(name for name in file.partition if name not in header.names)]
    return Part(header.source, names, 0, unread, str)


def _typed_columns(files: Sequence[_ParquetFile]) -> frozenset[str]:
    schemas = [file.schema for file in files]
    special = {name for schema in schemas for name in frame_types(schema, True)}
    kinds = {
        name: {kind_of(x.field(j).type) for x in schemas for j in x.get_all_field_indices(name)}
        for name in schemas[0].names
        if name not in special
    }
    return frozenset(name for name, kind in kinds.items() if len(kind) == 1 and kind != {"text"})


class DatasetSource(BlockSource):
    """An Arrow dataset, which has its own files, partitions and filter."""

    has_one_schema = True

    def __init__(self, dataset: ds.Dataset, reading: Reading, n_jobs: int | None) -> None:
        self.header = Block([memory_part(dataset.schema.empty_table())], reading)
        self._dataset, self._budget, self._n_jobs = dataset, Budget.of(reading.memory), n_jobs
        with arrow_errors(self.header.source, "a dataset"):
            self.n = dataset.count_rows()

    def whole(self) -> Part:
        with arrow_errors(self.header.source, "a dataset"):
            return memory_part(self._dataset.to_table())

    def parts(self, wanted: Wanted) -> tuple[Store, list[int] | None]:
        size = wanted.rows(self._budget)
        run = Run(partial(self._batches, wanted.names, size), -(-self.n // size))
        return LocalStore([run], self._budget, self._n_jobs).through(call), None

    def _batches(self, names: list[str], size: int) -> Iterator[Unread]:
        with arrow_errors(self.header.source, "a dataset"):
            batches = self._dataset.to_batches(
                columns=names,
                batch_size=size,
                batch_readahead=0,
                fragment_readahead=0,
                use_threads=False,
            )
            for k, table in enumerate(regrouped(batches, size)):
                yield partial(_placed, table, k * size)


def _placed(table: pa.Table, first: int) -> Part:
    return replace(memory_part(table), place=partial(in_row, None, first))


class DaskSource(BlockSource):
    def __init__(
        self, data: Any, beside: Mapping[str, Any], reading: Reading, n_jobs: int | None
    ) -> None:
        """`beside` has any other collections or arrays that have a value for each row."""
        if not hasattr(data, "numblocks") and data.ndim == 1:
            data = data.to_frame()
        self.header = Block([memory_part(collections.example_of(data))], reading)
        examples = {name: self.header.raw(name)[0] for name in self.header.names}
        self.typed = frozenset(
            name for name, raw in examples.items() if isinstance(raw, Column) and raw.kind != "text"
        )
        self._beside, budget = list(beside), Budget.of(reading.memory)
        self._partitions = cache(partial(collections.partitions, data, beside, budget, n_jobs))

    def parts(self, wanted: Wanted) -> tuple[Store, list[int] | None]:
        store, sizes = self._partitions()
        store = store.through(
            partial(_partition, wanted.names, self._beside), [0, *accumulate(sizes)]
        )
        return store, sizes if self.typed.issuperset(wanted.names) else None


def _partition(
    names: list[str], beside: list[str], partitions: Sequence[object], first: int
) -> Part:
    whole, extras = memory_part(partitions[0]), dict(zip(beside, partitions[1:], strict=True))
    places = {name: j for j, name in enumerate(whole.names)}
    place = partial(in_row, None, first)
    return Part(
        whole.source, names, whole.n, lambda j: whole.load(places[names[j]]), place, extras=extras
    )
