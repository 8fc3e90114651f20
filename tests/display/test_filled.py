"""What a user sees of a model that filled its missing values."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit
from gradfit.cli.view import View


@pytest.fixture
def gappy(homes):
    homes.loc[:199, "area"], homes.loc[100:, "district"] = np.nan, None
    return homes[["price", "area", "age", "district"]]


def test_the_summary_says_whether_rows_were_dropped_or_filled(gappy):
    filled = gradfit.fit(gappy, "price").summary()
    assert "Filled 400 missing values in area (200), district (200)." in filled
    assert "Dropped" not in filled
    dropped = gradfit.fit(gappy, "price ~ area").summary()
    assert "Dropped 200 rows for a missing value in area (200). With missing='fill'" in dropped
    assert "Filled" not in dropped


def test_the_formula_gives_the_same_fit(gappy):
    model = gradfit.fit(gappy, "price")
    assert model.formula == "price ~ area + age + district"
    assert_allclose(gradfit.fit(gappy, model.formula, missing="fill").coef_, model.coef_)


def test_a_fit_is_drawn_through_the_real_values(gappy):
    model = gradfit.fit(gappy, "price")
    for data in None, gappy:
        ax = model.plot_fit(data, "area", Figure().subplots())
        assert_allclose(ax.collections[0].get_offsets()[:, 0], gappy["area"].dropna())
        x, y = ax.lines[0].get_xydata().T
        typical = {"area": x, "age": np.sort(gappy["age"])[[150] * 200], "district": [None] * 200}
        assert_allclose(y, model.predict(typical))


def test_the_mean_pinball_loss(gappy, capsys):
    model = gradfit.fit(gappy, "price", quantile=[0.1, 0.5, 0.9], holdout=0.3)
    losses = model.scores.dropna(subset="quantile").query("set == 'test'")["pinball"]
    assert model.summary().sections[1].rows[-1] == ["test", "mean", "", f"{losses.mean():,.6g}", ""]
    View(json=True).show({"": model})
    assert json.loads(capsys.readouterr().out)["mean_pinball"]["test"] == pytest.approx(
        losses.mean()
    )
