"""Arrow's arrays as raw columns, and its reader of large regular CSV files.

Numbers are taken from Arrow's buffers, because its own `to_numpy` imports pandas.
"""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types
lazy import pandas as pd
lazy from pyarrow import compute, csv

from gradfit.runtime.arrays import Codes, Floats
from gradfit.runtime.threads import map_tasks
from gradfit.tables.column import DAYS, EXACT, Column, Kind
from gradfit.tables.packed import PackedCells, Spans, encoded
from gradfit.tables.raw import FIRST_CELLS, FIRST_DISTINCT, Coded, Raw, category_of, levels_of
lazy from gradfit.tables.kernels import strings

type Array = pa.Array | pa.ChunkedArray

# From this many rows, a compiled loop numbers a frame's strings, in a quarter of Arrow's time.
MANY_STRINGS = 10_000

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def kind_of(of: pa.DataType) -> Kind:
    of = of.value_type if types.is_dictionary(of) else of
    if types.is_boolean(of):
        return "flag"
    if types.is_date(of) or types.is_timestamp(of):
        return "date"
    numeric = types.is_integer, types.is_floating, types.is_decimal, _is_duration
    return "number" if any(test(of) for test in numeric) else "text"


def _is_duration(of: pa.DataType) -> bool:
    return bool(types.is_duration(of) or types.is_time(of))


def frame_types(schema: pa.Schema, with_periods: bool) -> dict[str, str]:
    """Return the columns whose type in their frame was "category", or such as "period[M]"."""
    found = {x.name: "category" for x in schema if types.is_dictionary(x.type) and x.type.ordered}
    for column in _pandas_metadata(schema).get("columns", ()):
        if column.get("pandas_type") == "categorical":
            found[column.get("field_name")] = "category"
        elif with_periods and str(column.get("numpy_type")).startswith("period["):
            found[column.get("field_name")] = column["numpy_type"]
    return found


def row_labels_in(schema: pa.Schema) -> frozenset[str]:
    """Return the columns that were the index of the frame that they came from."""
    columns = _pandas_metadata(schema).get("index_columns", ())
    return frozenset(name for name in columns if isinstance(name, str))


def _pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """Return the JSON that pandas left in the file, which nothing has checked."""
    with suppress(ValueError):
        return schema.pandas_metadata or {}
    return {}


def raw_column(array: Array, frame_type: str | None = None) -> Column | Coded:
    """Convert an array. A category keeps the order of its dictionary."""
    if frame_type:
        return _category(array) if frame_type == "category" else _periods(array, frame_type)
    if types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    of, kind = array.type, kind_of(array.type)
    if kind == "text":
        return _coded(array)
    if types.is_temporal(of):
        is_zoned = getattr(of, "tz", None) is not None
        values = _days(array)
        offsets = _offsets(array, values) if is_zoned else None
        return Column(kind, values, unit=DAYS if _is_duration(of) else "", offsets=offsets)
    values = _floats(array if types.is_float64(of) else array.cast(pa.float64(), safe=False))
    is_whole = types.is_integer(of) or (types.is_decimal(of) and not of.scale)
    if is_whole and of.bit_width > 32 and (abs(values) >= EXACT).any():
        whole = array.fill_null(0)
        integers = whole.to_numpy() if types.is_integer(of) else list(map(int, whole.to_pylist()))
        return Column(kind, values, integers=np.asarray(integers))
    return Column(kind, values, is_single=types.is_float32(of))


def _days(array: Array) -> Floats:
    of = array.type
    ticks = array.cast(pa.int32() if of.bit_width == 32 else pa.int64())
    values = _floats(ticks.cast(pa.float64(), safe=False))
    per_second = _TICKS_PER_SECOND[getattr(of, "unit", "ms")]
    return values if types.is_date32(of) else values / per_second / 86_400


def _offsets(times: Array, days: Floats) -> Floats:
    if times.type.tz == "UTC":
        return np.zeros(len(days))
    return np.nan_to_num(np.round((_days(compute.local_timestamp(times)) - days) * 86_400) / 86_400)


def _category(array: Array) -> Column:
    if not types.is_dictionary(array.type):  # Parquet keeps the dictionary of text alone.
        return levels_of(raw_column(array))
    array = array.combine_chunks() if hasattr(array, "chunks") else array
    return category_of(raw_column(array.dictionary), _codes(array.indices))


def _codes(indices: pa.Array) -> Codes:
    """Return a dictionary's indices, with -1 for a missing value."""
    return np.fmax(_floats(indices.cast(pa.float64())), -1).astype(np.int32)


def _periods(array: Array, frame_type: str) -> Coded:
    """Return stored counts of periods as pandas writes them, such as 2020-01."""
    counts = array.cast(pa.int64()).fill_null(np.iinfo(np.int64).min)  # That stands for NaT.
    periods = pd.arrays.PeriodArray(counts.to_numpy(), pd.api.types.pandas_dtype(frame_type))
    return Coded.of(["" if period is pd.NaT else str(period) for period in periods])


def _floats(array: Array) -> Floats:
    parts = []
    for chunk in filter(len, getattr(array, "chunks", [array])):
        (valid, data), start, stop = chunk.buffers(), chunk.offset, chunk.offset + len(chunk)
        values = np.frombuffer(data, np.float64, stop)[start:]
        if chunk.null_count:
            bits = np.unpackbits(np.frombuffer(valid, np.uint8), count=stop, bitorder="little")
            values = np.where(bits[start:], values, np.nan)
        parts.append(values)
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])


def _coded(array: Array) -> Coded:
    if not len(array):
        return Coded.of([])
    try:
        strings = array.cast(pa.large_string())
    except pa.ArrowException:  # Lists, and bytes that are not text, cannot be cast.
        return Coded.of(["" if cell is None else str(cell) for cell in array.to_pylist()])
    if _seem_distinct(strings):
        return PackedCells(*getattr(strings, "chunks", [strings]))
    return encoded(strings)


def _seem_distinct(array: Array) -> bool:
    return len(array) >= FIRST_CELLS and len(array[:FIRST_CELLS].unique()) > FIRST_DISTINCT


def frame_strings(array: pa.ChunkedArray) -> Coded:
    """Convert a frame's column of text. This loads no kernel, if nothing else has."""
    is_worth_it = len(array) >= MANY_STRINGS and "gradfit.runtime.compiled.jit" in sys.modules
    if is_worth_it and types.is_large_string(array.type) and sys.byteorder == "little":
        if array.num_chunks > 1 and _seem_distinct(array):  # The chunks are not worth joining.
            return PackedCells(*array.chunks)
        whole = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        if (coded := _few_strings(whole)) is not None:
            return coded
    return _coded(array)


def object_strings(values: NDArray[np.object_]) -> Raw | None:
    """Convert a column of Python's objects, if each is text or is missing."""
    try:
        array = pa.array(values, from_pandas=True)
    except pa.ArrowException, ValueError, TypeError, OverflowError:
        return None
    if not types.is_string(array.type):
        return None
    return frame_strings(pa.chunked_array(array.cast(pa.large_string())))


def _few_strings(array: pa.LargeStringArray) -> Coded | None:
    """Number the strings, unless too many of them differ."""
    slots, codes = np.zeros(1 << strings.SLOT_BITS, np.uint16), np.empty(len(array), np.int32)
    found = np.empty((len(slots) // 2, strings.FIELDS), np.int64)
    if (count := strings.number_strings(*Spans.of_arrow(array), slots, found.ravel(), codes)) < 0:
        return None
    found = found[1 : count + 1]
    spans = found[:, strings.START : strings.LENGTH + 1].tolist()
    data = memoryview(array.buffers()[2] or b"")
    coded = Coded([str(data[start : start + length], "utf-8") for start, length in spans], codes)
    vars(coded)["counts"] = found[:, strings.ROWS].copy()
    return coded


def raw_columns(table: pa.Table, with_periods: bool) -> list[Raw]:
    """If the caller keeps no hold on the table, each column's memory goes once it is read."""
    stored, names = frame_types(table.schema, with_periods), table.schema.names
    arrays, table = dict(enumerate(table.columns)), None
    return map_tasks(
        lambda j: raw_column(arrays.pop(j), stored.get(names[j])),
        len(arrays),
        pa.cpu_count(),
    )


def read_csv(
    data: bytes, delimiter: str, mark: str, numeric: list[bool], nulls: list[str]
) -> list[Column | Coded] | None:
    """Parse whole records, or return None if any of them strays from this layout."""
    kinds = {str(j): pa.float64() if number else pa.string() for j, number in enumerate(numeric)}
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            # Arrow ends a block at any line break, even a quoted one, so it gets just one block.
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(kinds)),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=kinds, null_values=nulls, decimal_point=mark),
        )
    except pa.ArrowException:
        return None
    return list(map(raw_column, table.columns))
