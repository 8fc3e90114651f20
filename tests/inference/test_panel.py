"""Errors of quantiles with fixed effects, against closed forms, invariances and simulations."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gradfit
from gradfit.errors import OptionError

FORMULA = "y ~ x | unit"


def panel(units, periods, seed=0, spread=0.0):
    """The slope of x at a quantile is 1 + spread × that quantile of a standard normal."""
    random, n = np.random.default_rng(seed), units * periods
    unit, year = np.divmod(np.arange(n), periods)
    level = random.normal(size=units)[unit]
    x = 4 * stats.norm.cdf(random.normal(size=n) + level / 2)
    y = level + x + (1 + spread * x) * random.normal(size=n)
    columns = {"x": x, "z": random.normal(size=n), "w": random.uniform(0.5, 2, n)}
    return pd.DataFrame({"y": y, "unit": unit, "year": year} | columns)


def errors(table, formula=FORMULA, **options):
    return gradfit.fit(table, formula, **options).tidy()["std_error"].to_numpy()


def asymptotic_error(table, periods, quantile):
    """For normal noise, Stein's identity gives the Hessian from the order statistics' means."""
    duals = np.clip(np.arange(1, periods + 1) - quantile * periods, 0, 1) - (1 - quantile)
    draws = np.sort(np.random.default_rng(0).normal(size=(50_000, periods)), axis=1)
    within = table["x"] - table.groupby("unit")["x"].transform("mean")
    return math.sqrt(duals @ duals * (periods - 1) / (within @ within)) / (draws @ duals).mean()


@pytest.mark.parametrize("cluster", [None, "unit"])
@pytest.mark.parametrize(
    ("periods", "quantile"),
    [(2, 0.5), (3, 0.1), (4, 0.5), (4, 0.99), (5, 0.5), (8, 0.9), (50, 0.75)],
)
def test_errors_approach_the_closed_form(periods, quantile, cluster):
    table = panel(40_000 // periods, periods)
    model = gradfit.fit(table, FORMULA, quantile=quantile, cluster=cluster)
    (error,) = model.tidy()["std_error"]
    assert error == pytest.approx(asymptotic_error(table, periods, quantile), rel=0.1)


@pytest.mark.parametrize(
    ("units", "periods", "quantile"), [(180, 4, 0.5), (90, 8, 0.9), (150, 5, 0.5)]
)
def test_short_panels_cover(units, periods, quantile):
    """With 150 panels, a rate of 95% falls outside these bounds less than once in a hundred."""
    hits = 0
    for seed in range(150):
        table = panel(units, periods, seed)
        model = gradfit.fit(table, "y ~ x | unit + year", quantile=quantile, cluster="unit")
        ((low, high),) = model.tidy()[["conf_low", "conf_high"]].to_numpy()
        hits += low <= 1 <= high
    assert 135 <= hits <= 149


@pytest.mark.parametrize("cluster", [None, "unit", ["unit", "year"]])
def test_errors_follow_units_and_ignore_order_and_singletons(cluster):
    table, formula = panel(200, 6), "y ~ x + z | unit + year"
    options = {"quantile": [0.3, 0.5], "cluster": cluster, "weights": "w"}
    expected = errors(table, formula, **options)
    alone = table[:50].assign(unit=1000 + np.arange(50))
    changed = pd.concat([table, alone]).sample(frac=1, random_state=0)
    changed = changed.assign(y=1e6 * changed["y"], x=10 * changed["x"] + 1e4, w=7 * changed["w"])
    found = errors(changed, "y ~ z + x | year + unit", **options).reshape(2, 2)[:, ::-1]
    np.testing.assert_allclose((found / [1e5, 1e6]).ravel(), expected, rtol=0.02)


def test_absolute_loss_is_the_median():
    table = panel(150, 5)
    np.testing.assert_allclose(errors(table, loss="absolute"), errors(table, quantile=0.5), 1e-4)


@pytest.mark.parametrize("smoothing", ["uniform", "gaussian"])
def test_smoothing_spans_the_exact_fit_and_least_squares(smoothing):
    table = panel(3000, 4)
    narrow = errors(table, quantile=0.5, smoothing=smoothing, bandwidth=0.005)
    wide = errors(table, quantile=0.5, smoothing=smoothing, bandwidth=30)
    np.testing.assert_allclose(narrow, errors(table, quantile=0.5), rtol=0.05)
    np.testing.assert_allclose(wide, errors(table, cluster="unit"), rtol=0.02)


def test_clusters_see_a_shared_shock():
    table, random = panel(2000, 4), np.random.default_rng(1)
    table["town"] = table["unit"] // 20
    cell = 4 * table["town"] + table["year"]
    table["x"] += 2 * random.normal(size=400)[cell]
    table["y"] = table["x"] + random.normal(size=400)[cell] + random.normal(size=8000)
    ratio = errors(table, quantile=0.5, cluster="town") / errors(table, quantile=0.5)
    assert ratio == pytest.approx(errors(table, cluster="town") / errors(table), rel=0.25)


def test_the_bootstrap_weighs_whole_units():
    table = panel(600, 4)
    drawn = errors(table, quantile=0.5, se="bootstrap", draws=100)
    assert drawn == pytest.approx(asymptotic_error(table, 4, 0.5), rel=0.25)
    assert drawn == errors(table, quantile=0.5, se="bootstrap", draws=100, cluster="unit")


@pytest.mark.parametrize("cluster", [None, "unit"])
def test_a_grid_has_a_joint_covariance(cluster):
    """In long levels, the slopes at two quantiles are correlated as a Brownian bridge is."""
    model = gradfit.fit(panel(500, 40), FORMULA, quantile=[0.25, 0.5], cluster=cluster)
    joint = np.asarray(model.cov())
    assert joint[0, 1] / math.sqrt(joint[0, 0] * joint[1, 1]) == pytest.approx(3**-0.5, abs=0.07)
    unequal = gradfit.fit(panel(50, 40, spread=1), FORMULA, quantile=[0.25, 0.75], cluster=cluster)
    assert unequal.test_equal_slopes().p_value < 1e-6 < 0.01 < model.test_equal_slopes().p_value


@pytest.mark.parametrize("se", ["robust", "bootstrap"])
@pytest.mark.parametrize("periods", [2, 4, 8])
def test_a_biased_slope_has_no_interval(periods, se):
    table = panel(4000 // periods, periods, spread=1)
    model = gradfit.fit(table, "y ~ x + z | unit", quantile=[0.5, 0.9], se=se, draws=10)
    tidy = model.tidy().set_index(["quantile", "term"])
    assert tidy.loc[(0.9, "x"), "estimate"] < 1 + stats.norm.ppf(0.9) - 0.15
    assert tidy["std_error"].isna().tolist() == [False, False, True, False]
    assert "the spread of the noise changes with it" in " ".join(str(model.summary()).split())


def test_a_moderate_bias_widens_the_interval():
    truth, hits, widened = 1 + 0.4 * stats.norm.ppf(0.9), 0, 0
    for seed in range(100):
        model = gradfit.fit(panel(90, 8, seed, spread=0.4), FORMULA, quantile=0.9)
        ((low, high),) = model.tidy()[["conf_low", "conf_high"]].to_numpy()
        hits += low <= truth <= high
        widened += "widened" in str(model.summary())
    assert hits >= 90
    assert widened >= 80


def test_ties_change_only_the_errors_of_terms_that_they_hold():
    table = panel(1000, 6)
    table["treated"] = (table["z"] > 0) * 1.0
    table["count"] = np.round(table["y"] - table["x"] + 0.3 * table["treated"])
    model = gradfit.fit(table, "count ~ treated | unit", quantile=0.5)
    # A shift of under half a step leaves the best slope at zero.
    assert model.tidy()[["conf_low", "conf_high"]].iloc[0].tolist() == pytest.approx([0, 0])
    assert "allow for a step" in " ".join(str(model.summary()).split())
    smoothed = gradfit.fit(
        table, "count ~ treated | unit", quantile=0.5, smoothing="gaussian", bandwidth=1
    )
    assert smoothed.wald_test("treated = 0.3").p_value > 0.01
    rounded = errors(table.assign(y=np.round(5 * table["y"]) / 5), quantile=0.5)
    assert rounded == pytest.approx(errors(table, quantile=0.5), rel=0.15)


def test_repeated_rows_are_not_ties():
    table = panel(300, 4)
    twice = errors(pd.concat([table, table]), quantile=0.5, cluster="unit")
    assert twice == pytest.approx(errors(table, quantile=0.5, cluster="unit"), rel=0.1)


def test_a_perfect_fit_has_no_errors():
    table = panel(50, 4)
    model = gradfit.fit(table.assign(y=2 * table["x"] + table["unit"]), FORMULA, quantile=0.5)
    assert model.tidy()["std_error"].isna().all()
    assert "no noise" in " ".join(str(model.summary()).split())


@pytest.mark.parametrize("se", ["iid", "nid", "kernel"])
def test_errors_from_a_density_at_zero_are_refused(se):
    with pytest.raises(OptionError, match="With fixed effects"):
        gradfit.fit(panel(50, 4), FORMULA, quantile=0.5, se=se)
