"""Refuse values that NumPy would turn into numbers which do not mean what the values did.

A date or a duration would become a count of whichever unit stores it, and NaT a huge number. A
masked value would be read from under its mask, and a complex one would lose its imaginary part.
"""

import datetime
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd

from gradfit.errors import DataError

_TIMES = (np.datetime64, np.timedelta64, datetime.date, datetime.timedelta, datetime.time)
_COMPLEX = (complex, np.complexfloating)
# Besides NaN, pandas and NumPy mark a missing value by an object of one of these types.
_MARKERS = {"NAType", "NaTType", "MaskedConstant"}


def refuse_non_numbers(values: Any, name: str, first: int = 0) -> None:
    """`values` is an array, a frame, a series or a list. Its rows are counted from `first`."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return
    if not hasattr(values, "columns"):
        _refuse_in_array(values, name, first)
        return
    for label, column in _doubtful_columns(values):
        place = f"column {label!r} of {name}"
        _refuse_in_array(column, place, first)
        try:
            np.asarray(column).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise _not_numbers(place, str(error)) from None


def refuse_missing_labels(labels: Any, name: str, first: int = 0) -> None:
    """Labels may be of any type, but each row needs one."""
    _refuse_flagged(np.ma.getmask(labels), "a masked value", name, first)
    _refuse_flagged(pd.isna(np.asarray(labels)), "a missing value", name, first)


def _doubtful_columns(frame: Any) -> Iterator[tuple[object, object]]:
    """Yield each column with its label, unless its type shows that it holds numbers."""
    if hasattr(frame, "iloc"):
        doubtful = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiub")
        return ((frame.columns[j], frame.iloc[:, j]) for j in doubtful)
    return ((label, frame[label]) for label in getattr(frame, "column_names", frame.columns))


def _refuse_in_array(values: Any, place: str, first: int) -> None:
    if isinstance(values, list | tuple):
        with suppress(ValueError):  # The caller's own conversion explains a ragged list.
            masked = any(issubclass(of, np.ma.MaskedArray) for of in set(map(type, values)))
            values = np.ma.stack(values) if masked else np.asarray(values)
    _refuse_flagged(np.ma.getmask(values), "a masked value", place, first)
    if getattr(getattr(values, "dtype", None), "kind", "O") == "O" and hasattr(values, "__array__"):
        values = np.asarray(values)
    dtype = getattr(values, "dtype", np.dtype(float))
    if dtype.kind in "mM":
        raise _not_numbers(place, f"its type is {dtype}", is_time=True)
    if dtype.kind == "c":
        raise _complex(place)
    if dtype.kind == "O" and isinstance(values, np.ndarray):
        _refuse_in_objects(values, place, first)


def _refuse_in_objects(values: NDArray[np.object_], place: str, first: int) -> None:
    types = set(map(type, values.flat))
    if markers := {of for of in types if of.__name__ in _MARKERS}:
        flags = np.reshape([type(cell) in markers for cell in values.flat], values.shape)
        _refuse_flagged(flags, "a missing value", place, first)
    if any(issubclass(of, _TIMES) for of in types):
        example = next(cell for cell in values.flat if isinstance(cell, _TIMES))
        raise _not_numbers(place, f"it has {example!r}", is_time=True)
    if any(issubclass(of, _COMPLEX) for of in types):
        raise _complex(place)


def _refuse_flagged(flags: ArrayLike, what: str, place: str, first: int) -> None:
    if np.any(flags):
        row, *columns = np.argwhere(np.atleast_1d(flags))[0]
        where = f", column {columns[0]} of" if columns else "," if " " in place else " of"
        raise DataError(
            f"There is {what} in row {first + row}{where} {place}. Drop the row or fill in the "
            "value."
        )


def _not_numbers(place: str, cause: str, is_time: bool = False) -> DataError:
    remedy = "Use gradfit.fit, which takes text and dates as they are."
    if is_time:
        remedy = (
            "Turn times into numbers of one unit, as (dates - origin) / np.timedelta64(1, 'D') "
            "does, or use gradfit.fit, which takes columns of dates and durations as predictors."
        )
    subject = "C" + place[1:] if place.startswith("column ") else place
    return DataError(f"{subject} does not hold numbers ({cause}). {remedy}")


def _complex(place: str) -> DataError:
    # scikit-learn's checks of an estimator ask for the first four words.
    return DataError(f"Complex data not supported: {place} must hold real numbers.")
