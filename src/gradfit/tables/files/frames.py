"""Tables that are in memory already: data frames, dictionaries of columns, records and arrays."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw
lazy import pandas as pd

from gradfit.errors import DataError
from gradfit.tables.cells.objects import typed
from gradfit.tables.column import DAYS, Column, whole_numbers
from gradfit.tables.part import Part, in_row
from gradfit.tables.raw import Raw, category_of, levels_of
lazy from gradfit.tables.files.arrow import frame_strings, object_strings, raw_column
lazy from gradfit.tables.files.parquet import arrow_part

# A sparse matrix is taken as a table up to this size.
MAX_DENSE_VALUES = 20_000_000
# A column of at least this many objects is tried as text, unless so many rows show otherwise.
MANY_CELLS = 64


def memory_part(data: Any, source: str = "The data", first_row: int = 0) -> Part:
    place = partial(in_row, source if first_row else None, first_row)
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return _pandas_part(data, source, place)
    if isinstance(data, Mapping | np.ndarray | Sequence) or hasattr(data, "tocsr"):
        return _plain_part(data, source, place)
    if nw.dependencies.is_pandas_series(data):
        return _pandas_part(_one_row(data), source, place)
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(data, arrow.Table | arrow.RecordBatch):
        return replace(arrow_part(data, source, 0), place=place, as_given=None, arrow=None)
    frame = nw.from_native(data, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            "The data must be a path, an open file, a data frame, a dictionary of columns or an "
            f"array, not {type(data).__name__}."
        )
    load = cache(lambda j: _from_series(frame[:, j]))
    return Part(source, frame.columns, len(frame), load, place)


def _one_row(series: pd.Series) -> pd.DataFrame:
    if series.index.inferred_type != "string":
        raise DataError(
            "A Series is taken as one row, so its index must be the names of the columns. If it is "
            "a column, give its to_frame()."
        )
    return series.to_frame().T


def _plain_part(data: Any, source: str, place: Callable[[int], str]) -> Part:
    """Read a dictionary of columns, a list of records, or an array that is dense or sparse."""
    if isinstance(data, Sequence) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, Mapping):
        columns = [np.atleast_1d(_as_array(values)) for values in data.values()]
        if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
            raise DataError(
                "The columns must be one-dimensional and equally long, but their shapes are "
                f"{[column.shape for column in columns]}."
            )
        load = cache(lambda j: _from_array(columns[j]))
        return Part(source, list(map(str, data)), len(columns[0]), load, place)
    if hasattr(data, "tocsr"):
        if data.shape[0] * data.shape[1] > MAX_DENSE_VALUES:
            raise DataError(
                "A sparse matrix of this size is no table. Give it to gradfit.LinearRegression or "
                "gradfit.QuantileRegression, which read it as it is."
            )
        data = data.toarray()
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.names:
        return _plain_part({name: array[name] for name in array.dtype.names}, source, place)
    if array.ndim not in (1, 2):
        raise DataError(f"An array of data must have one or two dimensions, not {array.ndim}.")
    array = array[:, None] if array.ndim == 1 else array
    numbered = [f"x{j}" for j in range(array.shape[1])]
    return Part(source, numbered, len(array), cache(lambda j: _from_array(array[:, j])), place)


def _as_array(values: Any) -> NDArray[Any]:
    if np.ma.isMaskedArray(values):
        return values
    return np.asarray(values, object if isinstance(values, list | tuple) else None)


def _from_array(values: NDArray[Any]) -> Raw:
    if type(values) is not np.ndarray and np.ma.isMaskedArray(values):
        raw, masked = _from_array(np.asarray(values)), np.ma.getmaskarray(values)
        if isinstance(raw, Column):
            return replace(raw, values=np.where(masked, np.nan, raw.values))
        return ["" if is_masked else cell for cell, is_masked in zip(raw, masked, strict=True)]
    match values.dtype.kind:
        case "f":
            return Column("number", np.asarray(values, np.float64), is_single=values.itemsize == 4)
        case "i" | "u":
            return whole_numbers(values)
        case "b":
            return Column("flag", values.astype(np.float64))
        case "M":
            return Column("date", (values - np.datetime64(0, "s")) / np.timedelta64(86_400, "s"))
        case "m":
            return Column("number", values / np.timedelta64(86_400, "s"), unit=DAYS)
    if (texts := _as_strings(values)) is not None:
        return texts
    return typed(["" if _is_missing(cell) else cell for cell in values.tolist()])


def _as_strings(values: NDArray[Any]) -> Raw | None:
    """Arrow reads objects that are all text or missing many times as quickly as Python does."""
    if len(values) < MANY_CELLS or values.dtype != object or "pyarrow" not in sys.modules:
        return None
    first = values[:MANY_CELLS].tolist()
    if not all(type(cell) is str or _is_missing(cell) for cell in first):
        return None
    return object_strings(values)


def _is_missing(cell: object) -> bool:
    return (
        cell is None
        or type(cell).__name__ in ("NAType", "NaTType")
        or (isinstance(cell, float | np.generic | Decimal) and cell != cell)
    )


def _pandas_part(frame: pd.DataFrame, source: str, place: Callable[[int], str]) -> Part:
    """Its names need not be distinct, nor text."""
    names, index = list(map(str, _labels(frame.columns))), frame.index
    # The public ways make a Series, which takes longer than a small fit takes to read the column.
    stored = getattr(frame, "_get_column_array", None) or (lambda j: frame.iloc[:, j].array)
    load = cache(lambda j: _from_pandas(stored(j)))
    return Part(source, names, len(index), load, place, index=index)


def _labels(index: pd.Index) -> list[Any]:
    """Arrow lists its strings in a tenth of the time that pandas takes."""
    if index.nlevels == 1 and isinstance(array := index.array, pd.arrays.ArrowStringArray):
        texts: list[str | None] = array.__arrow_array__().to_pylist()
        if None not in texts:
            return texts
    return list(index.tolist())


def _from_pandas(array: NDArray[Any] | pd.api.extensions.ExtensionArray) -> Raw:
    if isinstance(array.dtype, np.dtype) or type(array) is pd.arrays.NumpyExtensionArray:
        values = np.asarray(array).view()
        values.setflags(write=False)
        return _from_array(values)
    if isinstance(array, pd.Categorical):
        return category_of(_categories(array.categories), array.codes.copy())
    if isinstance(array, pd.arrays.ArrowStringArray):
        return frame_strings(array.__arrow_array__())
    return _from_series(nw.from_native(pd.Series(array, copy=False), series_only=True))


def _categories(index: pd.Index) -> Raw:
    return _labels(index) if isinstance(index.dtype, pd.StringDtype) else _from_pandas(index.array)


def _from_series(series: nw.Series[Any]) -> Raw:
    dtype = series.dtype
    if dtype.is_numeric() or dtype.is_temporal() or dtype in (nw.Boolean, nw.String):
        return raw_column(series.to_arrow())
    missing = series.is_null().to_numpy()
    cells = ["" if gone else cell for cell, gone in zip(series.to_list(), missing, strict=True)]
    if isinstance(dtype, nw.Enum):
        places = {level: k for k, level in enumerate(dtype.categories)}
        codes = np.array([places.get(cell, -1) for cell in cells], np.int32)
        return category_of(list(places), codes)
    return levels_of(typed(cells)) if dtype == nw.Categorical else typed(cells)
