import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit


def axes():
    return Figure().subplots()


@pytest.fixture
def sales():
    """There are four rows a day for 40 whole weeks, in no order."""
    random = np.random.default_rng(0)
    day, x = pd.date_range("2024-01-01", periods=280).repeat(4), random.normal(size=1120)
    table = pd.DataFrame({"day": day, "x": x, "y": 2 * x + day.month + random.normal(size=1120)})
    return table.assign(w=random.uniform(1, 3, 1120), shop=["a", "b"] * 560).sample(
        frac=1, random_state=0
    )


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + day", "y ~ x | shop"])
def test_weekly_means_and_the_held_out_weeks(formula, sales):
    model = gradfit.fit(sales, formula, holdout="2024-08-12", weights="w")
    actual, predicted = (ax := model.plot_over_time(ax=axes())).lines
    table = sales.assign(predicted=model.predict(sales)).set_index("day")
    weeks = (
        table[["y", "predicted"]].mul(table["w"], axis=0).assign(w=table["w"]).resample("W").sum()
    )
    assert_allclose(actual.get_ydata(), weeks["y"] / weeks["w"])
    assert_allclose(predicted.get_ydata(), weeks["predicted"] / weeks["w"])
    assert ax.get_ylabel() == "y\nmean for each week"
    assert ax.patches[0].get_x() == date2num(np.datetime64("2024-08-12"))


def test_quantiles_on_given_rows_with_a_time_that_the_model_does_not_use(sales, tmp_path):
    model = gradfit.fit(sales, "y ~ x", quantile=[0.9, 0.5, 0.1])
    with pytest.raises(gradfit.OptionError, match="no column of dates"):
        model.plot_over_time(ax=axes())
    with pytest.raises(gradfit.OptionError, match="does not use 'day', so this plot needs data"):
        model.plot_over_time(time="day", ax=axes())
    with pytest.raises(gradfit.OptionError, match="dates or numbers"):
        model.plot_over_time(sales, "shop", axes())
    few = sales.drop_duplicates("day").sort_values("day")[:50].copy()
    few.iloc[7, 0] = pd.NaT
    few.to_csv(tmp_path / "few.csv", index=False)
    ax, few = model.plot_over_time(tmp_path / "few.csv", ax=axes()), few.dropna()
    predicted = model.predict(few).to_numpy()
    assert_allclose(ax.lines[0].get_xydata(), np.c_[date2num(few["day"]), few["y"]])
    assert_allclose(ax.lines[1].get_ydata(), predicted[:, 1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [predicted.min(), predicted.max()])


def test_a_file_in_blocks_brings_its_years(tmp_path):
    year = np.arange(60_000) % 30 + 1990
    pd.DataFrame({"year": year, "x": year % 7, "y": year * 2.0}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    model = gradfit.fit(
        tmp_path / "rows.csv", "y ~ x", holdout=0.2, holdout_by="year", memory="1MB"
    )
    assert_allclose(
        model.plot_over_time(ax=axes()).lines[0].get_xydata(), np.c_[year, 2 * year][:30]
    )


def test_groups_are_pooled(sales):
    models = gradfit.fit(sales, "y ~ x + day", by="shop")
    weeks = sales.assign(predicted=models.predict(sales)).set_index("day").resample("W")
    assert_allclose(
        models.plot_over_time(ax=axes()).lines[1].get_ydata(), weeks["predicted"].mean()
    )
