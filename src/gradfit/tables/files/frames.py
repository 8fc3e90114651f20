"""Tables that are in memory already: data frames, dictionaries of columns, records and arrays."""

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
lazy from gradfit.tables.files.arrow import raw_column
lazy from gradfit.tables.files.parquet import arrow_part

# A sparse matrix is taken as a table up to this size.
MAX_DENSE_VALUES = 20_000_000
# From this many columns, a pandas frame's are taken only when they are used.
MANY_COLUMNS = 16


def memory_part(data: Any, source: str = "The data", first_row: int = 0) -> Part:
    place = partial(in_row, source if first_row else None, first_row)
    if isinstance(data, Mapping | np.ndarray | Sequence) or hasattr(data, "tocsr"):
        return _plain_part(data, source, place)
    if nw.dependencies.is_pandas_series(data):
        data = _one_row(data)
    if nw.dependencies.is_pandas_dataframe(data):  # Its names need not be distinct, nor text.
        names = list(map(str, data.columns.tolist()))
        return Part(source, names, len(data), cache(_pandas_loader(data)), place, index=data.index)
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
            return whole_numbers(values, np.asarray(values, np.float64))
        case "b":
            return Column("flag", values.astype(np.float64))
        case "M":
            return Column("date", (values - np.datetime64(0, "s")) / np.timedelta64(86_400, "s"))
        case "m":
            return Column("number", values / np.timedelta64(86_400, "s"), unit=DAYS)
    return typed(["" if _is_missing(cell) else cell for cell in values.tolist()])


def _is_missing(cell: object) -> bool:
    return (
        cell is None
        or type(cell).__name__ in ("NAType", "NaTType")
        or (isinstance(cell, float | np.generic | Decimal) and cell != cell)
    )


def _pandas_loader(frame: pd.DataFrame) -> Callable[[int], Raw]:
    """pandas takes longer to hand out a column than a small fit takes to read it."""
    if frame.shape[1] < MANY_COLUMNS:
        series = [column for _, column in frame.items()]
        return lambda j: _from_pandas(series[j])
    first, last = (frame.iloc[:1, j].to_numpy() for j in (0, -1))
    alike = first.dtype.kind == "f" and first.base is last.base
    if alike and np.may_share_memory(frame.iloc[:1].to_numpy(), first):
        array = frame.to_numpy()  # This is a view, since all the columns are one array.
        return lambda j: _from_array(array[:, j])
    labels = frame.columns.tolist()
    if all(type(label) is str for label in labels) and frame.columns.is_unique:
        return lambda j: _from_pandas(frame[labels[j]])
    return lambda j: _from_pandas(frame.iloc[:, j])


def _from_pandas(series: pd.Series) -> Raw:
    if isinstance(series.dtype, np.dtype):
        return _from_array(series.to_numpy())
    if series.dtype.name == "category":
        codes = series.cat.codes.to_numpy()
        categories = _from_pandas(series.cat.categories.to_series())
        is_complete = codes.min(initial=0) >= 0
        places = codes.astype(np.float64) if is_complete else np.where(codes < 0, np.nan, codes)
        return category_of(categories, places)
    return _from_series(nw.from_native(series, series_only=True))


def _from_series(series: nw.Series[Any]) -> Raw:
    dtype = series.dtype
    if dtype.is_numeric() or dtype.is_temporal() or dtype in (nw.Boolean, nw.String):
        return raw_column(series.to_arrow())
    missing = series.is_null().to_numpy()
    cells = ["" if gone else cell for cell, gone in zip(series.to_list(), missing, strict=True)]
    if isinstance(dtype, nw.Enum):
        places = {level: k for k, level in enumerate(dtype.categories)}
        codes = np.array([places.get(cell, np.nan) for cell in cells], float)
        return category_of(list(places), codes)
    return levels_of(typed(cells)) if dtype == nw.Categorical else typed(cells)
