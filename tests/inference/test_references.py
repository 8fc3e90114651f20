"""Against other programs' numbers, and published ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gradfit
from gradfit.inference.distributions import f_tail, t_critical
from gradfit.rows import tiled
from tests.shared_data import path

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = pd.read_csv(FIXTURES / "synthetic.csv")
CASES = json.loads((FIXTURES / "references.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(list(case["options"].values())))
@pytest.mark.parametrize("block", [7, 512])
def test_statsmodels_and_quantreg(case, block, monkeypatch, either_route):
    monkeypatch.setattr(tiled, "SCAN_VALUES", 0)
    monkeypatch.setattr(tiled, "SCAN_ROWS", block)
    model = gradfit.fit(TABLE, "y ~ x + z", **case["options"])
    assert_allclose(model.tidy()["std_error"], case["std_error"], rtol=1e-6)
    if "r2" not in case:
        return
    for name in "p_value", "conf_low":
        assert_allclose(model.tidy()[name], case[name], rtol=1e-8)
    assert model.r2_ == pytest.approx(case["r2"], rel=1e-12)
    assert model.wald_test("x = 2, x + 2*z = 0").statistic == pytest.approx(case["f"], rel=1e-9)
    # With clusters, statsmodels' predictions keep the degrees of freedom of independent rows.
    for kind in () if "cluster" in case["options"] else ("confidence", "prediction"):
        assert_allclose(model.predict_interval(TABLE[:2], 0.9, kind=kind), case[kind], rtol=1e-9)


@pytest.mark.parametrize(
    ("se", "errors"),
    [
        ("nid", [19.250660, 0.0282772]),
        ("kernel", [30.215316, 0.0373170]),
        ("iid", [14.63518, 0.0131763]),
    ],
)
def test_engel(se, errors, either_route):
    model = gradfit.fit(path("engel.csv"), "foodexp ~ income", quantile=0.5, se=se)
    assert_allclose(model.tidy()["std_error"], errors, rtol=4e-7, atol=5e-8)
    assert round(model.r2_, 4) == 0.6206


def test_engel_has_unequal_slopes(either_route):
    model = gradfit.fit(path("engel.csv"), "foodexp ~ income", quantile=[0.75, 0.25, 0.5], se="nid")
    test = model.test_equal_slopes()
    assert (round(test.statistic, 4), f"{test.p_value:.4e}") == (15.5567, "2.4493e-07")
    assert test.df == (2, 703)


def test_wages():
    formula = "log(wage) ~ experience + I(experience**2) + education"
    model = gradfit.fit(path("CPS1988.csv"), formula, quantile=[0.25, 0.5, 0.75], se="nid")
    assert model.tidy()["std_error"].round(5).to_numpy().reshape(3, 4).tolist() == [
        [0.02866, 0.00152, 0.00004, 0.00185],
        [0.02190, 0.00115, 0.00003, 0.00140],
        [0.02023, 0.00097, 0.00002, 0.00134],
    ]


@pytest.mark.parametrize("df", [1, 2, 7, 233, 10**4, 10**6, 10**9])
def test_the_distributions(df):
    for numerator in 1, 2, 9, 400:
        values = np.geomspace(1e-9, 1e3, 60)
        tails = [f_tail(value, numerator, df) for value in values]
        close = {"rtol": 1e-7, "atol": 1e-290} if df < 1e7 else {"atol": 1e-5}
        shares = numerator * values / (numerator * values + df)  # Older `stats.f` loses digits.
        expected = np.where(
            shares < 0.5,
            stats.beta.sf(shares, numerator / 2, df / 2),
            stats.beta.cdf(df / (numerator * values + df), df / 2, numerator / 2),
        )
        assert_allclose(tails, expected, **close)
    for level in 0.01, 0.5, 0.95, 0.999999:
        assert t_critical(level, df) == pytest.approx(stats.t.isf((1 - level) / 2, df), rel=1e-6)
