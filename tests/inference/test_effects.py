"""Errors with fixed effects, against fixest and against fits with a column for each level."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import OptionError
from gradfit.inference.covariance.bootstrap import EXPONENTIAL
from gradfit.inference.kernels.sums import multipliers
from tests.ragged_panel import ragged_panel

# These come from `feols` in R fixest 0.14.2 on `ragged_panel()`, with `fixef.tol = 1e-11`.
FIXEST = json.loads((Path(__file__).parents[1] / "fixtures" / "fixest.json").read_text())
EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r**2, lambda r: (1.6 if r > 0 else 0.4) * r
)


@pytest.fixture(scope="module")
def panel():
    """This one has no singletons, which a fit with dummies would count."""
    table = ragged_panel()
    return table[table.groupby("worker")["y"].transform("size") > 1].reset_index(drop=True)


def errors(model, terms=("x", "z")):
    return model.tidy().set_index("term")["std_error"][list(terms)].to_numpy()


@pytest.mark.parametrize("case", FIXEST, ids=lambda case: f"{case['formula']} {case['options']}")
def test_errors_are_those_of_fixest(case):
    model = gradfit.fit(ragged_panel(), case["formula"], **case["options"])
    assert_allclose(errors(model), case["errors"], rtol=1e-8)
    assert model.result.inference.df == case["df"]
    assert_allclose([model.r2_, model.within_r2_], [case["r2"], case["within_r2"] or np.nan], 1e-8)


@pytest.mark.parametrize(
    ("dummies", "effects", "cluster"),
    [
        ("C(worker)", "worker", "worker"),
        ("0 + C(worker)", "worker", "worker"),
        ("C(worker) + C(year)", "worker + year", "state"),
        ("C(state) + C(worker)", "worker", "state"),
        ("C(worker) + C(year)", "worker + year", ["worker", "year"]),
        ("C(year) | worker", "worker + year", ["worker", "year"]),
        ("C(state)", "state", "worker"),
        ("C(worker)", "worker", "firm"),
    ],
)
def test_a_category_with_coefficients_gives_the_errors_of_an_effect(
    dummies, effects, cluster, panel
):
    one, other = (
        gradfit.fit(panel, formula, cluster=cluster, weights="w")
        for formula in (f"y ~ x + z + {dummies}", f"y ~ x + z | {effects}")
    )
    assert_allclose(errors(one), errors(other), rtol=1e-8)


def test_a_base_level_in_two_clusters_is_not_nested(panel):
    table = panel.assign(unit=panel["worker"].clip(panel["worker"].unique()[1]))
    one, other = (
        gradfit.fit(table, f"y ~ x + z {end}", cluster="state") for end in ("+ C(unit)", "| unit")
    )
    assert_allclose(errors(one), errors(other), rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"se": "hc3"},
        {"se": "hac", "lags": 3},
        {"loss": "huber", "threshold": 1.5, "cluster": "worker"},
        {"loss": EXPECTILE, "cluster": ["worker", "firm"]},
    ],
    ids=lambda options: " ".join(options),
)
def test_errors_are_those_of_a_fit_with_dummies(options, panel):
    one, other = (
        gradfit.fit(panel, f"y ~ x + z {end}", weights="w", tol=1e-13, **options)
        for end in ("+ C(worker)", "| worker")
    )
    assert_allclose(errors(one), errors(other), rtol=1e-4)


def test_hubers_errors_take_short_levels_whole_and_long_ones_by_row(panel):
    options = {"loss": "huber", "threshold": 1.5, "weights": "w", "tol": 1e-12}
    for effect, cluster in ("worker", "worker"), ("state", None):
        model = gradfit.fit(panel, f"y ~ x + z | {effect}", **options)
        dummies = gradfit.fit(panel, f"y ~ x + z + C({effect})", cluster=cluster, **options)
        assert_allclose(errors(model), errors(dummies), rtol=1e-4)


def test_a_perfect_fit_has_no_p_values(panel):
    table = panel.assign(y=2 * panel["x"] + 1e3 * panel["firm"] / 7)
    model = gradfit.fit(table, "y ~ x + z | worker + firm", cluster="worker")
    assert errors(model).tolist() == [0, 0]
    assert "perfect" in model.summary()


def test_hc3_takes_one_effect(panel):
    with pytest.raises(OptionError, match="more than one fixed effect"):
        gradfit.fit(panel, "y ~ x | worker + year", se="hc3")


@pytest.mark.parametrize("options", [{}, {"loss": "huber", "threshold": 1.5, "tol": 1e-12}])
@pytest.mark.parametrize("cluster", [None, "state"])
def test_the_bootstrap_weighs_whole_units(cluster, options, panel):
    formula, (units, levels) = (
        "y ~ x + z | year + worker",
        pd.factorize(panel[cluster or "worker"], sort=True),
    )
    model = gradfit.fit(panel, formula, se="bootstrap", draws=10, cluster=cluster, **options)
    keys = np.random.default_rng(0).integers(2**63, size=10)
    coefs = [
        gradfit.fit(panel, "y ~ x + z + C(year) + C(worker)", weights=own, **options).coef_[:2]
        for own in multipliers(units, keys, EXPONENTIAL)
    ]
    factor = len(levels) / (len(levels) - 1) * len(panel) / (len(panel) - 8)
    assert_allclose(model.cov(), np.cov(coefs, rowvar=False) * factor, rtol=1e-4)


@pytest.mark.parametrize("cluster", [None, "worker"])
def test_a_column_in_one_row_or_cluster_has_no_error(cluster, panel):
    last = panel["worker"].eq(147) & panel["year"].gt(2) if cluster else panel.index == 200
    model = gradfit.fit(panel.assign(d=1.0 * last), "y ~ x + d | worker + year", cluster=cluster)
    assert np.isnan(errors(model, "xd")).tolist() == [False, True]
    assert f"rests on a single {'cluster' if cluster else 'row'}" in model.summary()


@pytest.mark.parametrize("formula", ["y ~ 1 | worker", "y ~ state | worker"])
def test_effects_that_leave_no_slope(formula, panel):
    model = gradfit.fit(panel, formula, cluster="worker")
    left = panel["y"] - panel.groupby("worker")["y"].transform("mean")
    assert model.r2_ == pytest.approx(1 - left.var() / panel["y"].var())
    assert "no residual degrees" not in model.summary()


@pytest.mark.parametrize("periods", [2, 3, 8])
def test_hubers_intervals_cover_in_short_panels(periods):
    random, unit, hits = np.random.default_rng(0), np.arange(200).repeat(periods), []
    for _ in range(150):
        level = random.normal(size=200)[unit]
        x = level + random.normal(size=len(unit))
        table = {"unit": unit, "x": x, "y": x + level + random.standard_t(3, len(unit))}
        row = gradfit.fit(table, "y ~ x | unit", loss="huber").tidy().iloc[0]
        hits.append(row["conf_low"] < 1 < row["conf_high"])
    assert 0.91 < np.mean(hits) < 0.99
