"""Values that NumPy would turn into the wrong numbers are refused wherever arrays are taken."""

import datetime
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, LinearRegression, QuantileRegression

x = np.arange(1, 9)
X, y = x[:, None] * 1.0, 2.0 * x + 1
DATES, DURATIONS = x.astype("datetime64[D]").astype("datetime64[s]"), x.astype("timedelta64[s]")
TIME, COMPLEX, GAP = "does not hold numbers", "Complex data", "(masked|missing|NaN).* in row 5"


def objects(values, odd):
    values = values.astype(object)
    values[5] = odd
    return values


ARRAYS = {
    "dates": (DATES, TIME),
    "dates in nanoseconds": (DATES.astype("datetime64[ns]"), TIME),
    "NaT": (np.where(x == 6, np.datetime64("NaT", "s"), DATES), TIME),
    "durations": (DURATIONS, TIME),
    "complex": (x + 1j, COMPLEX),
    "masked": (np.ma.masked_equal(x * 1.0, 6), GAP),
    "masked integers": (np.ma.masked_equal(x, 6), GAP),
    "a date among objects": (objects(x, np.datetime64(1, "ns")), TIME),
    "a duration among objects": (objects(x, np.timedelta64(1, "ns")), TIME),
    "Python's date": (objects(x, datetime.date(2020, 1, 1)), TIME),
    "complex among objects": (objects(x, np.complex64(1j)), COMPLEX),
    "NA among objects": (objects(x, pd.NA), GAP),
}
SERIES = {
    "dates": (pd.Series(DATES), TIME),
    "zoned dates": (pd.Series(DATES).dt.tz_localize("UTC"), TIME),
    "durations": (pd.Series(DURATIONS), TIME),
    "categories of dates": (pd.Series(DATES).astype("category"), TIME),
    "Arrow dates": (pd.Series(DATES).astype("timestamp[s][pyarrow]"), TIME),
    "Arrow durations": (pd.Series(DURATIONS).astype("duration[s][pyarrow]"), TIME),
    "complex": (pd.Series(x + 1j), COMPLEX),
    "nullable": (pd.Series(objects(x, None), dtype="Int64"), GAP),
    "nullable flags": (pd.Series(objects(x > 3, None), dtype="boolean"), GAP),
    "Arrow null": (pd.Series(objects(x, None), dtype="double[pyarrow]"), GAP),
}
POLARS = {
    "dates": (pl.Series(DATES.astype("datetime64[D]")), TIME),
    "durations": (pl.Series(DURATIONS.astype("timedelta64[ms]")), TIME),
    "times of day": (pl.Series([datetime.time(hour) for hour in x]), TIME),
    "null": (pl.Series([1, 2, 3, 4, 5, None, 7, 8]), GAP),
}


def cases(storage, given, as_vector, as_matrix):
    return [
        pytest.param(as_vector(own), as_matrix(own), message, id=f"{storage}: {name}")
        for name, (own, message) in given.items()
    ]


def lazy(values):
    return da.from_array(values, 3, asarray=False)


CASES = [
    *cases("NumPy", ARRAYS, np.asanyarray, lambda own: own[:, None]),
    *cases("lists", ARRAYS, list, lambda own: list(own[:, None])),
    *cases("Dask array", ARRAYS, lazy, lambda own: lazy(own[:, None])),
    *cases("pandas", SERIES, pd.Series, pd.DataFrame),
    *cases(
        "Dask frame",
        SERIES,
        lambda own: dd.from_pandas(own, 3),
        lambda own: dd.from_pandas(own.to_frame(), 3),
    ),
    *cases("Polars", POLARS, pl.Series, lambda own: own.to_frame("a")),
    *cases("Arrow", POLARS, pl.Series.to_arrow, lambda own: pa.table({"a": own.to_arrow()})),
]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(("vector", "matrix", "message"), CASES)
def test_every_door_refuses(vector, matrix, message):
    fitted = LinearRegression().fit(X, y)
    rows = lazy(X) if hasattr(vector, "compute") else X
    doors = LinearRegression().fit, QuantileRegression().partial_fit, gradfit.path, fitted.score
    for door in doors:
        for name, given in ("y", (rows, vector)), ("sample_weight", (rows, y, vector)):
            with pytest.raises(DataError, match=message) as caught:
                door(*given)
            assert name in str(caught.value).replace(".", " ").split()
    for door in doors[:3]:
        with pytest.raises(DataError, match=message):
            door(matrix, y)
    with pytest.raises(DataError, match=message.removesuffix(" 5")):  # A partition counts its own.
        np.asarray(fitted.predict(matrix))
    with pytest.raises(DataError, match=message):
        LinearRegression(solver="batch").fit(X, y, X_val=matrix, y_val=y)


@pytest.mark.parametrize(
    "given",
    [
        np.ma.masked_array(X, False),
        np.array([[Decimal(int(value))] for value in x]),
        pd.DataFrame(X).astype("Int64"),
        pd.DataFrame(X).astype("double[pyarrow]"),
        pd.DataFrame(X).astype("category"),
        pl.DataFrame({"a": x}).cast(pl.Decimal(10, 2)),
        pa.table({"a": x}),
    ],
    ids=type,
)
def test_numbers_of_any_type_are_fitted(given):
    model = LinearRegression().fit(given, np.ma.masked_array(y, False))
    assert_allclose([model.intercept_, *model.coef_], [1, 2])
    assert_allclose(model.predict(given), y)


@pytest.mark.parametrize("rows", [X, lazy(X)], ids=type)
def test_groups_may_be_dates_but_not_missing(rows):
    model = LinearRegression(alpha="cv", alphas=3, cv=2)
    expected = model.fit(rows, y, groups=x).path_.validation_losses
    assert_allclose(model.fit(rows, y, groups=DATES).path_.validation_losses, expected)
    for groups in ARRAYS["NaT"][0], ARRAYS["masked"][0], objects(x, None):
        with pytest.raises(DataError, match=f"{GAP} of groups"):
            model.fit(rows, y, groups=groups)
