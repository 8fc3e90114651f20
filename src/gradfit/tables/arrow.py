"""Arrow's arrays as raw columns, and its reader of large regular CSV files.

Numbers are taken from Arrow's buffers, because its own `to_numpy` imports pandas.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from gradfit.arrays import Floats
from gradfit.compiled.threads import map_tasks
from gradfit.tables.column import DAYS, Coded, Column, Kind, Raw

# Parsed at a time, and so the longest row. More leave fewer pieces to join.
BLOCK_BYTES = 1 << 22
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # In a second.


def kind_of(of: Any) -> Kind:
    of = of.value_type if types.is_dictionary(of) else of
    if types.is_boolean(of):
        return "flag"
    if types.is_date(of) or types.is_timestamp(of):
        return "date"
    numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_duration
    return "number" if any(test(of) for test in numeric) else "text"


def raw_column(array: Any) -> Raw:
    """From an array, or one in chunks."""
    if types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    of, kind = array.type, kind_of(array.type)
    if kind == "text":
        return _coded(array)
    if types.is_temporal(of):
        array = array.cast(pa.int32() if of.bit_width == 32 else pa.int64())
    values = _floats(array if types.is_float64(of) else array.cast(pa.float64(), safe=False))
    if types.is_temporal(of) and not types.is_date32(of):
        values = values / _TICKS[getattr(of, "unit", "ms")] / 86_400
    return Column(kind, values, unit=DAYS if types.is_duration(of) else "")


def _floats(array: Any) -> Floats:
    parts = []
    for chunk in filter(len, getattr(array, "chunks", [array])):
        (valid, data), start, stop = chunk.buffers(), chunk.offset, chunk.offset + len(chunk)
        values = np.frombuffer(data, np.float64, stop)[start:]
        if chunk.null_count:
            bits = np.unpackbits(np.frombuffer(valid, np.uint8), count=stop, bitorder="little")
            values = np.where(bits[start:], values, np.nan)
        parts.append(values)
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])


def _coded(array: Any) -> Coded:
    if not len(array):
        return Coded.of([])
    try:
        coded = array.cast(pa.large_string()).dictionary_encode("encode")
    except pa.ArrowException:  # Such as lists, or bytes that are not text.
        return Coded.of(["" if cell is None else str(cell) for cell in array.to_pylist()])
    coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
    codes = np.frombuffer(coded.indices.buffers()[1], np.int32)[coded.offset :][: len(coded)]
    return Coded([text or "" for text in coded.dictionary.to_pylist()], codes)


def raw_columns(table: Any, threaded: bool = True) -> list[Raw]:
    """If the caller keeps no hold on the table, each column's memory goes once it is read."""
    arrays, table = dict(enumerate(table.columns)), None
    return map_tasks(
        lambda j: raw_column(arrays.pop(j)), len(arrays), pa.cpu_count() if threaded else 1
    )


def read_csv(
    data: bytes | tuple[str, str | None],
    skip: int,
    delimiter: str,
    mark: str,
    numeric: list[bool],
    nulls: list[str],
) -> list[Raw] | None:
    """From bytes, or from a path and its compression. None if any row strays from this layout."""
    from pyarrow import csv

    kinds = {str(j): pa.float64() if number else pa.string() for j, number in enumerate(numeric)}
    whole = not isinstance(data, bytes)
    try:
        with pa.input_stream(*data) if whole else pa.BufferReader(data) as stream:
            return raw_columns(
                csv.read_csv(
                    stream,
                    csv.ReadOptions(
                        use_threads=whole,
                        block_size=BLOCK_BYTES,
                        skip_rows=skip,
                        column_names=list(kinds),
                    ),
                    csv.ParseOptions(delimiter=delimiter),
                    csv.ConvertOptions(column_types=kinds, null_values=nulls, decimal_point=mark),
                ),
                whole,
            )
    except pa.ArrowException, OSError:
        return None
