"""The parts of a time agree with pandas, whatever the zone and however the time is stored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from tests.design.terms.test_smooth import design_of

# Each has its name in pandas.
PARTS = {"hour": "hour", "weekday": "day_of_week", "month": "month", "dayofyear": "day_of_year"}
FORMULA = "y ~ " + " + ".join(f"{part}(t)" for part in PARTS)


def table_in(zone, start="2023-01-01", periods=2000, step="7h"):
    t = pd.Series(pd.date_range(start, periods=periods, freq=step, tz=zone))
    return pd.DataFrame({"t": t, "y": t.dt.hour * 1.0})


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kathmandu"])
@pytest.mark.parametrize(("start", "step"), [("1968-12-25", "7h"), ("2024-02-28 23:59:59", "1s")])
def test_parts_are_numbered_as_in_pandas(zone, start, step):
    table = table_in(zone, start, step=step)
    expected = [getattr(table.t.dt, name) for name in PARTS.values()]
    assert_array_equal(design_of(table, FORMULA)[1].T, expected)


@pytest.mark.parametrize("zone", ["UTC", "Europe/London", "America/New_York"])
def test_a_file_keeps_its_clock_and_its_zone(either_reader, tmp_path, zone):
    table = table_in(zone, periods=300, step="31h")
    table.to_csv(path := tmp_path / "times.csv", index=False)
    gradfit.fit(path, FORMULA).save(tmp_path / "model.json")
    model = gradfit.load(tmp_path / "model.json")
    assert model.result.recipe.clocks == gradfit.fit(table, FORMULA).result.recipe.clocks != {}
    assert_allclose(model.predict(path), table.y, atol=1e-9)


def test_parts_go_in_categories_effects_and_conditions():
    table = table_in("Europe/Paris").assign(y=np.random.default_rng(0).normal(size=2000))
    plain = table.assign(**{part: getattr(table.t.dt, name) for part, name in PARTS.items()})
    formula = "y ~ C(weekday(t)) + sin(dayofyear(t) / 58) | month(t)"
    model = gradfit.fit(table, formula, where="hour(t) >= 9")
    expected = gradfit.fit(plain[plain.hour >= 9], formula.replace("(t)", ""))
    assert_allclose(model.predict(table), expected.predict(plain), atol=1e-9)


def test_new_rows_may_be_text_or_lack_a_zone_or_a_time():
    model = gradfit.fit(table_in("America/New_York"), "y ~ hour(t)")
    for texts in ["2026-07-01 09:30", None], ["2026-07-01T09:30:00-04:00", None]:
        assert_allclose(model.predict(pd.DataFrame({"t": texts})), [9, np.nan])


@pytest.mark.parametrize(
    "t",
    [
        "2026-07-01T13:30:00Z",
        "2026-01-01T08:30:00-06:00",
        pd.Timestamp("2026-07-01 13:30", tz="UTC"),
        pd.Timestamp("2026-07-01 15:30", tz="Europe/Paris"),
    ],
)
@pytest.mark.parametrize("by", [None, "g"])
def test_new_rows_in_another_zone_are_refused(t, by):
    table, new = table_in("America/New_York").assign(g="a"), pd.DataFrame({"t": [t], "g": "a"})
    with pytest.raises(gradfit.DataError, match=r"'t' is at UTC.* at UTC-05:00 and UTC-04:00"):
        gradfit.fit(table, "y ~ hour(t)", by=by).predict(new)
    assert np.isfinite(gradfit.fit(table, "y ~ t", by=by).predict(new)).all()


def test_daylight_saving_passes_only_in_a_season_that_training_lacked():
    model = gradfit.fit(table_in("Europe/Paris", periods=200), "y ~ hour(t)")
    summer = table_in("Europe/Paris", "2023-07-01", 5)
    assert_allclose(model.predict(summer), summer.y, atol=1e-9)
    with pytest.raises(gradfit.DataError, match=r"is at UTC\+00:00"):
        model.predict(table_in("UTC", "2024-02-01", 5))


def test_rows_from_several_zones_each_keep_their_clock():
    hours = np.arange(40) % 24
    texts = [f"2024-05-01T{hour:02}:00:00-0{4 + k % 4}:00" for k, hour in enumerate(hours)]
    model = gradfit.fit(pd.DataFrame({"t": texts, "y": hours}), "y ~ hour(t)")
    assert_allclose(model.predict(pd.DataFrame({"t": ["2024-05-01T07:00:00+09:00"]})), [7])


@pytest.mark.parametrize("term", ["hour(y2)", "month(g)", "month()", "hour(t, 2)", "hour(t + 1)"])
def test_a_part_needs_one_column_of_times(term):
    with pytest.raises(gradfit.OptionError, match="takes one column of dates or times"):
        gradfit.fit(table_in(None).assign(y2=1.5, g="a"), f"y ~ {term}")
