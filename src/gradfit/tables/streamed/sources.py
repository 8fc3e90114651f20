"""Files, Dask collections and tables in memory, as streams of blocks."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from operator import call
from typing import Any

from gradfit.errors import DataError
from gradfit.runtime.blocks import collections
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.cluster import DaskStore, connect
from gradfit.runtime.blocks.local import LocalStore, Run
from gradfit.runtime.blocks.store import CLUSTER_BLOCKS, Store
from gradfit.tables.column import Column, Kind, Reading
from gradfit.tables.files import delimited, parquet
from gradfit.tables.files.arrow import frame_types, kind_of, row_labels_in
from gradfit.tables.files.chunks import Chunk, Text
from gradfit.tables.files.paths import File
from gradfit.tables.frames import memory_part
from gradfit.tables.sources import format_of, read_file, with_partition
from gradfit.tables.streamed.groups import groups_of
from gradfit.tables.streamed.stream import Stream, Wanted
from gradfit.tables.table import Part, Table, in_row, refuse_other_columns, unread

# Bytes of a CSV file in a block, beside the block's size, and the most that a cell makes of one.
CHUNK_SHARE, CELL_BYTES = 0.5, 8
# The fewest bytes in a chunk, however small the budget.
LEAST_CHUNK = 1024


@dataclass(frozen=True)
class _Whole:
    """A file that cannot be read in pieces, or is too small to need it."""

    file: File

    def __call__(self, _: Wanted | None = None) -> Part:
        return replace(self._read(), place=self.place)

    def place(self, row: int) -> str:
        return self._read().place(row)

    def _read(self) -> Part:
        self.file.refuse_if_changed()
        return read_file(self.file)


@dataclass(frozen=True)
class _OfText:
    """One chunk of a CSV file."""

    chunk: Chunk

    def __call__(self, wanted: Wanted) -> Part:
        return with_partition(self.chunk.part(wanted.as_text), self.chunk.text.file.partition)


class _Files:
    def __init__(self, files: Sequence[File], reading: Reading, budget: Budget) -> None:
        reading = replace(reading, may_stream=False)
        self._budget, self._found = budget, list[tuple[File, Any]]()
        self.schemas: list[Any] = []
        parts: list[Part] = []
        for file in (replace(own, reading=reading) for own in files):
            form = format_of(file.path, file.source, reading)
            part = Part(file.source, [], 0, unread, str, path=file.named)
            found: Any = None
            if form == "parquet":
                with parquet.opened(file.path, file.source) as opened:
                    found, schema = opened.metadata, opened.schema_arrow
                self.schemas.append(schema)
                part = replace(part, names=schema.names, row_labels=row_labels_in(schema))
            elif form == "text" and file.stamp[0] > CHUNK_SHARE * budget.block / CELL_BYTES:
                found = Text.of(file)
                delimiter = found.layout.delimiter
                part = replace(part, names=found.names, delimiter=delimiter, is_hand_typed=True)
            else:  # The others are compared when they are read.
                first = parts[0] if parts else _Whole(file)()
                part = replace(part, names=first.names, delimiter=first.delimiter)
                part.is_hand_typed = form != "stata"
            self._found.append((file, found))
            parts.append(with_partition(part, file.partition))
        self.all_parquet = len(self.schemas) == len(files)
        self.header = Table(parts, reading)

    def kinds(self) -> dict[str, Kind]:
        if not self.all_parquet:
            return {}
        special = {name for schema in self.schemas for name in frame_types(schema, True)}
        found = {
            name: {kind_of(own.field(name).type) for own in self.schemas if name in own.names}
            for name in self.schemas[0].names
            if name not in special
        }
        return {name: own.pop() for name, own in found.items() if len(own) == 1 and own != {"text"}}

    def seek_totals(self, source: str) -> bool:
        k = [file.source for file, _ in self._found].index(source)
        file, text = self._found[k]
        self._found[k] = file, (surveyed := text.surveyed(is_thorough=True))
        return bool(surveyed.skipped != text.skipped)

    def here(self, n_jobs: int | None, wanted: Wanted) -> tuple[Store, list[int] | None]:
        runs, sizes, rows = [], [], wanted.rows(self._budget)
        for file, found in self._found:
            if found is None:
                runs.append(Run.of(partial(_Whole, file)))
            elif isinstance(found, Text):
                size, count = self._chunking(found, 1)
                runs.append(Run(partial(_chunks_of, found, size), count))
            else:
                for groups in groups_of(file, found, rows):
                    sizes += (own := groups.sizes(rows))
                    runs.append(Run(partial(groups.batches, wanted.names, rows), len(own)))
        store = LocalStore(self._some(runs), self._budget, n_jobs)
        return self._checked(store, wanted), sizes if self.all_parquet else None

    def there(self, client: Any, wanted: Wanted) -> tuple[Store, None]:
        pieces: list[Callable[[Wanted], Part]] = []
        for file, found in self._found:
            if found is None:
                pieces.append(_Whole(file))
            elif isinstance(found, Text):
                pieces += map(
                    _OfText, found.unread_chunks(self._chunking(found, CLUSTER_BLOCKS)[0])
                )
            else:
                runs = groups_of(file, found, CLUSTER_BLOCKS * wanted.rows(self._budget))
                pieces += [replace(groups, metadata=None) for groups in runs]
        store = DaskStore(client, list(map(pickle.dumps, self._some(pieces))), self._budget)
        return self._checked(store.through(pickle.loads), wanted), None

    def _some(self, blocks: list[Any]) -> list[Any]:
        if not blocks:
            raise DataError(f"{self.header.source} has no rows.")
        return blocks

    def _chunking(self, text: Text, blocks: int) -> tuple[int, int]:
        """The bytes in a chunk, and roughly how many chunks there are."""
        size, cells = delimited.measured(text.file.path, text.file.source)
        share = min(CHUNK_SHARE, size / (CELL_BYTES * cells + 1))
        chunk = max(int(blocks * share * self._budget.block), LEAST_CHUNK)
        return chunk, int(size / chunk) + 1

    def _checked(self, store: Store, wanted: Wanted) -> Store:
        first = self.header.parts[0]
        return store.through(
            partial(_read, wanted, Part(first.source, first.names, 0, unread, str))
        )


def _chunks_of(text: Text, size: int) -> Iterator[_OfText]:
    return map(_OfText, text.chunks(size))


def _read(wanted: Wanted, first: Part, piece: Callable[[Wanted], Part]) -> Part:
    part = piece(wanted)
    if isinstance(piece, _Whole):
        refuse_other_columns(part.source, part.names, first)
    return part


def from_files(
    files: Sequence[File], reading: Reading, scheduler: Any, n_jobs: int | None
) -> Stream:
    found = _Files(files, reading, Budget.of(reading.memory))
    parts: Any = partial(found.here, n_jobs)
    if scheduler is not None:
        parts = partial(found.there, connect(scheduler))
    same = found.all_parquet and all(own.equals(found.schemas[0]) for own in found.schemas)
    schema = found.schemas[0] if same else None
    return Stream(found.header, parts, found.kinds(), schema, found.seek_totals)


def from_dask(data: Any, beside: Mapping[str, Any], reading: Reading, n_jobs: int | None) -> Stream:
    """`beside` has any other collections that have a value for each row."""
    if not hasattr(data, "numblocks") and data.ndim == 1:
        data = data.to_frame()
    header = Table([memory_part(collections.example_of(data))], reading)

    empty = header.parts[0]
    examples = zip(header.names, map(empty.load, range(len(header.names))), strict=True)
    kinds: dict[str, Kind] = {
        k: own.kind for k, own in examples if isinstance(own, Column) and own.kind != "text"
    }
    budget = Budget.of(reading.memory)
    found = cache(partial(collections.partitions, data, beside, budget, n_jobs))

    def parts(wanted: Wanted) -> tuple[Store, list[int] | None]:
        store, lengths = found()
        work = partial(_partition, wanted.names, list(beside))
        is_cheap = kinds.keys() >= set(wanted.names)
        return store.through(work, [0, *accumulate(lengths)]), lengths if is_cheap else None

    return Stream(header, parts, kinds)


def _partition(names: list[str], beside: list[str], block: Sequence[Any], first: int) -> Part:
    whole, extras = memory_part(block[0]), dict(zip(beside, block[1:], strict=True))
    places = {name: j for j, name in enumerate(whole.names)}
    place = partial(in_row, None, first)
    return Part(
        whole.source, names, whole.n, lambda j: whole.load(places[names[j]]), place, extras=extras
    )


def from_memory(table: Table, n_jobs: int | None) -> Stream:
    """For a table whose design is too large to make whole."""
    budget = Budget.of(table.reading.memory)

    def parts(wanted: Wanted) -> tuple[Store, list[int]]:
        size = wanted.rows(budget)
        slices = list(_slices(table, size))
        store = LocalStore(
            [Run.of(partial(partial, _slice, *own)) for own in slices], budget, n_jobs
        )
        return store.through(call), [stop - start for _, start, stop in slices]

    return Stream(table, parts)


def _slices(table: Table, size: int) -> Iterator[tuple[Part, int, int]]:
    for part in table.parts:
        yield from ((part, start, min(start + size, part.n)) for start in range(0, part.n, size))


def _slice(part: Part, start: int, stop: int) -> Part:
    return replace(
        part,
        n=stop - start,
        load=lambda j: part.load(j)[start:stop],
        place=lambda row: part.place(start + row),
        notes=[],
        as_written=part.as_written and (lambda j: (part.as_written or part.load)(j)[start:stop]),
        skipped=Counter(),
        index=None,
        proofs={},
    )
