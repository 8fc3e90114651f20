"""Parquet files: read whole or in batches, and written."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gradfit.errors import DataError
from gradfit.tables.files.arrow import frame_types, raw_column, raw_columns, row_labels_in
from gradfit.tables.part import Part, in_row
from gradfit.tables.reading import Reading

# So many bytes of a column are read at a time, so that no row group has to fit in memory.
BUFFER = 1 << 18
# So many rows become Python objects at a time, which take far more memory than Arrow's.
LISTED_ROWS = 10_000


@contextmanager
def arrow_errors(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{source} cannot be read as {kind}: {reason}") from None


@contextmanager
def opened(
    path: Path, source: str, metadata: pq.FileMetaData | None = None
) -> Iterator[pq.ParquetFile]:
    with (
        arrow_errors(source, "Parquet"),
        pq.ParquetFile(
            pa.OSFile(str(path)),
            metadata=metadata,
            buffer_size=BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file,
    ):
        yield file


def read_parquet(path: Path, source: str, reading: Reading) -> Part:
    """Read a whole file. Arrow's table is kept only if the rows are to be written out again."""
    with opened(path, source) as file:
        if reading.keep_rows:
            return arrow_part(file.read(), source, 0, reading.is_exact)
        schema, n = file.schema_arrow, file.metadata.num_rows
        columns = raw_columns(file.read(), reading.is_exact)
    place = partial(in_row, source, 1)
    return Part(
        source, schema.names, n, columns.__getitem__, place, row_labels=row_labels_in(schema)
    )


def arrow_part(table: pa.Table, source: str, first: int, with_periods: bool = True) -> Part:
    """Return a part for the table, before which its source has `first` rows."""
    names = table.schema.names

    def rows() -> Iterator[Sequence[object]]:
        for start in range(0, len(table), LISTED_ROWS):
            columns = table.slice(start, LISTED_ROWS).columns
            yield from zip(*(column.to_pylist() for column in columns), strict=True)

    stored, labels = frame_types(table.schema, with_periods), row_labels_in(table.schema)
    load = cache(lambda j: raw_column(table.column(j), stored.get(names[j])))
    place = partial(in_row, source, first + 1)
    return Part(source, names, len(table), load, place, rows, arrow=table, row_labels=labels)


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return types that hold the values of all. They are text where nothing narrower will do."""
    fields = []
    for name in schemas[0].names:
        each = [pa.schema([(name, of)]) for of in {schema.field(name).type for schema in schemas}]
        try:
            fields.append(pa.unify_schemas(each, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.large_string()))
    return pa.schema(fields)


def write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(pa.OSFile(str(path), "wb"), schema) as writer:
        for table in tables:
            try:
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(f"A column has types that Parquet cannot join: {error}.") from None
