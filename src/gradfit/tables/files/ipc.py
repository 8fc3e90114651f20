"""Arrow's own files, which are also called Feather, and its streams."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gradfit.tables.files.parquet import arrow_errors
from gradfit.tables.files.paths import File

# A value takes this many bytes.
VALUE_BYTES = 8


class _Batches(NamedTuple):
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


@contextmanager
def _opened(file: File, columns: list[int], is_mapped: bool = False) -> Iterator[_Batches]:
    """Read the columns at these places, or all if none is given."""
    options = pa.ipc.IpcReadOptions(included_fields=columns)
    with (
        arrow_errors(file.source, "Arrow or Feather"),
        (pa.memory_map if is_mapped else pa.OSFile)(str(file.path)) as stream,
    ):
        if stream.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(stream, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stream.seek(0)
            batches = iter(reader := pa.ipc.open_stream(stream, options=options))
        _ = reader.schema.names  # Damaged names fail only when they are decoded.
        yield _Batches(reader.schema, map(_validated, batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the offsets in a file unless it is asked to check them."""
    batch.validate(full=True)
    return batch


def read_ipc(file: File) -> pa.Table:
    with _opened(file, []) as (schema, batches):
        return pa.Table.from_batches(batches, schema)


@dataclass(frozen=True)
class IpcFile:
    file: File
    schema: pa.Schema
    sizes: list[int]  # Its batches have so many rows.

    @classmethod
    def of(cls, file: File) -> IpcFile:
        """A mapped file is read only where it is looked at, which here is in its first column."""
        with _opened(file, [], is_mapped=True) as whole, _opened(file, [0], is_mapped=True) as one:
            return cls(file, whole.schema, list(map(len, one.batches)))

    def text_bytes(self) -> float:
        """Estimate how much its text takes. The file's size says little if it is compressed."""
        texts = [j for j, field in enumerate(self.schema) if not pa.types.is_primitive(field.type)]
        if not texts or len(self.sizes) < 2 or not self.sizes[0]:
            return self.file.stamp.size * bool(texts)
        with _opened(self.file, texts, is_mapped=True) as (_, batches):
            return float(next(batches).nbytes * sum(self.sizes) / self.sizes[0])

    def tables(self, names: Collection[str], rows: int) -> Iterator[pa.Table]:
        """Yield the columns of these names, so many rows at a time."""
        columns = [j for j, name in enumerate(self.schema.names) if name in names]
        self.file.refuse_if_over_budget(
            2 * VALUE_BYTES * len(columns) * max(self.sizes, default=0),
            "Write it in smaller batches, or as Parquet.",
        )
        with _opened(self.file, columns) as (_, batches):
            yield from regrouped(batches, rows)


def regrouped(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Join small batches and split large ones, so that all but the last have so many rows."""
    pieces, room = [], rows
    for batch in batches:
        while len(batch):
            pieces.append(piece := batch.slice(0, room))
            batch, room = batch.slice(len(piece)), room - len(piece)
            if not room:
                yield pa.Table.from_batches(pieces)
                pieces, room = [], rows
    if pieces:
        yield pa.Table.from_batches(pieces)
