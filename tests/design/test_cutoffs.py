"""Holding out the rows from a cut-off, and calibrating on those just before it."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    days = pd.to_datetime("2022-01-01") + pd.to_timedelta(random.integers(0, 1000, 800), "D")
    table = pd.DataFrame({"day": days, "year": days.year, "x": random.normal(size=800)})
    return table.assign(y=table["x"] + random.normal(size=800) * (days.year - 2021))


def assert_holds_out(model, table, is_held):
    assert model.data.rows_held_out == is_held.sum()
    assert_allclose(model.coef_, gradfit.fit(table[~is_held], "y ~ x").coef_)


@pytest.mark.parametrize(
    ("holdout", "by"),
    [
        ("2024-01-01", None),
        ("1 Jan 2024", "day"),
        ("2024-01", None),
        ("2024", None),
        (date(2024, 1, 1), None),
        (pd.Timestamp("2023-12-31 00:00:01"), None),
        (np.datetime64("2024-01-01"), None),
        (2024, "day"),
        (2024, "year"),
        ("2023.5", "year"),
    ],
    ids=str,
)
def test_ways_to_give_a_cutoff(table, holdout, by):
    model = gradfit.fit(table, "y ~ x", holdout=holdout, holdout_by=by)
    assert_holds_out(model, table, table["year"] == 2024)


def test_a_cutoff_is_read_on_the_rows_own_clock_unless_it_has_a_zone(table):
    table["day"] = pd.date_range("2024-01-01", periods=800, freq="h", tz="Asia/Tokyo")
    for cutoff, zone in ("2024-01-20", "Asia/Tokyo"), ("2024-01-20T00:00Z", "UTC"):
        moment = pd.Timestamp("2024-01-20", tz=zone)
        for given in cutoff, moment:
            model = gradfit.fit(table, "y ~ x", holdout=given)
            assert_holds_out(model, table, table["day"] >= moment)


@pytest.mark.parametrize("options", [{"holdout": "2024-03-01"}, {"holdout_by": "day"}], ids=str)
def test_the_latest_training_rows_calibrate(table, options, tmp_path, either_reader):
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    model = gradfit.fit(path, "y ~ x", calibrate=0.25, where="x > -2", **options)
    rows, data = table[table["x"] > -2].sort_values("day"), model.data
    fitted, calibrating = rows[: data.rows], rows[data.rows :][: data.rows_calibration]
    assert fitted["day"].max() < calibrating["day"].min()
    assert data.rows_calibration == pytest.approx(data.rows / 3, abs=5)
    assert_allclose(model.coef_, gradfit.fit(fitted, "y ~ x").coef_)
    assert model.evaluate_interval(calibrating, 0.8)["coverage"].item() == pytest.approx(0.8, 0.02)


def test_groups_share_the_cutoff(table):
    model = gradfit.fit(table.assign(g=table["x"] > 0), "y ~ x", by="g", holdout="2024-01-01")
    assert model.data.rows_held_out == (table["year"] == 2024).sum()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"holdout": 20}, OptionError, "below 1.*needs holdout_by"),
        ({"holdout": "03/04/2024"}, OptionError, "year first"),
        ({"holdout": pd.NaT}, OptionError, "holdout must be"),
        ({"holdout": 20, "holdout_by": "day"}, OptionError, "not '20'"),
        ({"holdout": "2024-01-01", "holdout_by": "year"}, OptionError, "'year' holds numbers"),
        ({"holdout": "2030-01-01"}, DataError, "No row's 'day' is at or after 2030-01-01"),
        ({"holdout": 20, "holdout_by": "year"}, DataError, "leaves none to fit"),
        ({"holdout": 2023, "holdout_by": "year", "calibrate": 0.2}, DataError, "to calibrate"),
    ],
)
def test_mistakes(table, options, error, message):
    with pytest.raises(error, match=message):
        gradfit.fit(table, "y ~ x", **options)


def test_the_column_must_be_beyond_doubt(table):
    for rows, message in (
        (table.assign(end=table["day"]), "'day', 'end'"),
        (table[["x", "y"]], "no"),
    ):
        with pytest.raises(OptionError, match=f"{message}.*holdout_by"):
            gradfit.fit(rows, "y ~ x", holdout="2024-01-01")


def test_a_cutoff_with_no_dates_asks_for_its_column(table):
    with pytest.raises(OptionError, match=r"^The data has no column of dates\. Since holdout is a"):
        gradfit.fit(table[["x", "y"]], "y", holdout="2024-01-01")
