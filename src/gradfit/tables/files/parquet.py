"""Parquet files: read whole or in batches, and written."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gradfit.errors import DataError
from gradfit.tables.column import Reading
from gradfit.tables.files.arrow import frame_types, raw_column, raw_columns, row_labels_in
from gradfit.tables.table import Part, in_row

# Bytes of each column that are read at a time, so that no row group has to fit in memory.
BUFFER = 1 << 18


@contextmanager
def opened(path: Path, source: str, metadata: Any = None) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            pa.OSFile(str(path)),
            metadata=metadata,
            buffer_size=BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{source} cannot be read as Parquet: {reason}") from None


def read_parquet(path: Path, source: str, reading: Reading) -> Part:
    """Rows that are kept can be written out again."""
    with opened(path, source) as file:
        if reading.keep_rows:
            return arrow_part(file.read(), source, 0, reading.is_exact)
        schema, n = file.schema_arrow, file.metadata.num_rows
        columns = raw_columns(file.read(), reading.is_exact)
    place = partial(in_row, source, 1)
    return Part(
        source, schema.names, n, columns.__getitem__, place, row_labels=row_labels_in(schema)
    )


def arrow_part(table: Any, source: str, first: int, with_periods: bool = True) -> Part:
    """The rows from `first` on."""
    names = table.schema.names

    def rows() -> Iterator[Sequence[Any]]:
        for start in range(0, len(table), 10_000):
            yield from zip(
                *(own.to_pylist() for own in table.slice(start, 10_000).columns), strict=True
            )

    stored, labels = frame_types(table.schema, with_periods), row_labels_in(table.schema)
    load = cache(lambda j: raw_column(table.column(j), stored.get(names[j])))
    place = partial(in_row, source, first + 1)
    return Part(source, names, len(table), load, place, rows, arrow=table, row_labels=labels)


def common_schema(schemas: Sequence[Any]) -> Any:
    """Types that hold the values of all. They are text where nothing narrower will do."""
    fields = []
    for name in schemas[0].names:
        own = [pa.schema([(name, of)]) for of in {schema.field(name).type for schema in schemas}]
        try:
            fields.append(pa.unify_schemas(own, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.large_string()))
    return pa.schema(fields)


def write_parquet(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    with pq.ParquetWriter(pa.OSFile(str(path), "wb"), schema) as writer:
        for table in tables:
            try:
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(f"A column has types that Parquet cannot join: {error}.") from None
