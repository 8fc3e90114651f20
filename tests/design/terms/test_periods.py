"""The terms of an event study, against dummies that are made by hand."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError

FORMULA = "y ~ x + i(period, treat, ref=5) | id + period"
KEPT = [1, 2, 3, 4, 6, 7, 8, 9, 10, 11]


def panel(units=40):
    rng = np.random.default_rng(3)
    unit, period = np.divmod(rng.permutation(units * 11), 11)
    rows = pd.DataFrame({"id": unit, "period": period + 1, "treat": unit % 2})
    rows["x"] = rng.normal(size=len(rows))
    effect = rows.treat * (rows.period - 5).clip(0)
    return rows.assign(y=rows.x + unit / 9 + np.sin(period) + effect + rng.normal(size=len(rows)))


def by_hand(rows, periods, kept, treat, **options):
    dummies = {f"d{k}": (periods == period) * 1.0 * treat for k, period in enumerate(kept)}
    formula = f"y ~ x + {' + '.join(dummies)} | id + period"
    return gradfit.fit(rows.assign(**dummies), formula, **options)


def assert_same(model, expected):
    columns = ["estimate", "std_error"]
    assert_allclose(model.tidy()[columns], expected.tidy()[columns], rtol=1e-6, atol=1e-8)


def test_the_errors_are_those_of_fixest():
    """These are from feols(y ~ x + i(period, treat, ref=5) | id + period, cluster=~id)."""
    table = gradfit.fit(panel(), FORMULA, cluster="id").tidy().set_index("term")
    assert list(table.index) == ["x", *(f"period[{k}]:treat" for k in KEPT)]
    found = table.loc[["period[1]:treat", "period[6]:treat"], ["estimate", "std_error"]]
    assert_allclose(found, [[-0.2036435348, 0.438607223], [1.275705692, 0.5260033242]], rtol=1e-7)


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"quantile": [0.3, 0.6]}])
@pytest.mark.parametrize("written", ["treat", "flag", "dose", "treat > 0"])
def test_the_variable_may_be_a_flag_a_condition_or_a_number(written, options):
    rows = panel().assign(flag=lambda rows: rows.treat == 1, dose=lambda rows: rows.treat * rows.id)
    model = gradfit.fit(rows, FORMULA.replace("treat", written), **options)
    assert_same(model, by_hand(rows, rows.period, KEPT, rows.eval(written), **options))
    assert model.terms[1] == f"period[1]:{written}"
    assert model.formula == FORMULA.replace("treat", written)


def test_several_references_and_negative_periods():
    rows = panel()
    rows["lag"] = np.where(rows.treat, rows.period - 4 - rows.id % 3, -1000)
    model = gradfit.fit(rows, "y ~ x + i(lag, ref=[-1, -1000]) | id + period")
    kept = [k for k in range(-5, 8) if k != -1]
    assert model.terms == ["x", *(f"lag[{k}]" for k in kept)]
    assert_same(model, by_hand(rows, rows.lag, kept, 1))
    assert "measured against -1000 and -1." in str(model.summary())
    ax = model.plot_coefficients(terms="lag", ax=Figure().subplots())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list(
        map(str, [-1000, *range(-5, 8)])
    )


DAYS = pd.date_range("2019-08-15", periods=11, freq="MS") + pd.Timedelta(days=14)
SEASONS = list("kjihgfedcba")


@pytest.mark.parametrize(
    ("labels", "reference"),
    [
        ([f"week {k}" for k in range(1, 12)], "week 5"),
        (DAYS, "2020-01-15"),
        (DAYS.strftime("%d/%m/%Y"), "2020-01-15"),
        (pd.Categorical(SEASONS, SEASONS, ordered=True), "g"),
    ],
)
def test_text_and_dates_keep_the_order_of_time(labels, reference, tmp_path):
    rows = panel()
    rows["when"] = pd.Series(labels).take(rows.period - 1).set_axis(rows.index)
    model = gradfit.fit(rows, f"y ~ x + i(when, treat, ref='{reference}') | id + period")
    assert_same(model, by_hand(rows, rows.period, KEPT, rows.treat))
    model.save(tmp_path / "model.json")
    loaded = gradfit.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(rows), model.predict(rows))
    ax = loaded.plot_coefficients(terms="when:treat", ax=Figure().subplots())
    assert_allclose(ax.lines[-1].get_xydata(), [[4, 0]])
    before = loaded.terms[4].replace("[", "[..")
    assert loaded.wald_test(before).statistic == loaded.wald_test(loaded.terms[1:5]).statistic


def test_without_a_reference_it_is_a_category():
    rows = panel().assign(flag=lambda rows: rows.treat == 1)
    model = gradfit.fit(rows, "y ~ i(period) + i(period, flag)")
    assert_same(model, gradfit.fit(rows, "y ~ C(period) + C(period):treat"))
    assert model.terms[0] == "period[2]"


def test_periods_may_be_instruments():
    rows = panel().assign(d=lambda rows: rows.y + rows.x**2, flag=lambda rows: rows.treat == 1)
    formula = "y ~ x | id + period | d ~ i(period, flag, ref=5)"
    dummies = {f"z{k}": (rows.period == k) * rows.treat for k in KEPT}
    expected = gradfit.fit(rows.assign(**dummies), f"y ~ x | id + period | d ~ {'+'.join(dummies)}")
    assert_same(model := gradfit.fit(rows, formula), expected)
    assert model.formula == formula


def test_blocks_give_the_same_fit():
    rows, formula = (
        panel().sort_values("period"),
        "y ~ x + treat + i(period - 5, treat, ref=[0, -4])",
    )
    model = gradfit.fit(dd.from_pandas(rows, 4, sort=False), formula)
    assert_same(model, gradfit.fit(rows, formula))
    assert model.terms[2] == "I(period - 5)[-3]:treat"


def test_the_periods_before_are_tested_together():
    model = gradfit.fit(panel(), FORMULA, cluster="id")
    coef, covariance = model.coef_[1:5], np.asarray(model.cov())[1:5, 1:5]
    listed = [f"period[{k}]:treat" for k in range(1, 5)]
    for terms in listed, "period[..4]:treat", "period[1..5]:treat = 0":
        statistic = model.wald_test(terms).statistic
        assert_allclose(statistic, coef @ np.linalg.solve(covariance, coef) / 4)
    with pytest.raises(OptionError, match=r"no term 'period\[12..\]:treat'"):
        model.wald_test("period[12..]:treat")


def test_effects_and_combinations_see_the_periods():
    model = gradfit.fit(panel(), FORMULA, cluster="id")
    mean = model.estimate("(period[6]:treat + period[7]:treat) / 2")
    assert_allclose(mean.estimate, model.coef_[5:7].mean())
    at = model.effects("treat", at={"period": [5, 7]})
    assert_allclose(at.estimate, [0, model.coef_[6]], atol=1e-12)


def test_the_plot_follows_the_periods(tmp_path):
    model = gradfit.fit(panel(), FORMULA, quantile=[0.4, 0.6])
    ax = model.plot_coefficients(terms="i(period, treat, ref=5)", ax=Figure().subplots(), level=0.9)
    table = model.tidy(level=0.9).query("quantile == 0.6 and term != 'x'")
    assert_allclose(ax.lines[2].get_xydata().T, [np.add(KEPT, 0.2), table.estimate])
    ends = ax.lines[3].get_ydata().reshape(-1, 3)[:, :2]
    assert_allclose(ends, table[["conf_low", "conf_high"]])
    assert_allclose(ax.lines[-1].get_xydata(), [[5, 0]])

    ax = model.plot_coefficients(terms="period[3..7]:treat", ax=Figure().subplots())
    assert_allclose(ax.get_xticks(), [3, 4, 5, 6, 7])
    ax = model.plot_coefficients(terms=["period[7]:treat", "x"], ax=Figure().subplots())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["x", "period[7]:treat"]
    assert_allclose(ax.lines[0].get_xdata(), model.coef_[0, [0, 6]])
    model.report(tmp_path / "report.html")
    assert "i(period, treat, ref=5), by period" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("i(period, treat, ref=[5, 12])", "the reference '12'. The periods are '1', '2', .* '11'"),
        ("i(treat, ref=[0, 1])", "every period is a reference"),
        ("i(period, 5)", "i takes a column of periods"),
        ("i(period, treat, keep=5)", "i takes a column of periods"),
        ("i(period, ref=c(1, 2))", "i takes a column of periods"),
        ("log(i(period))", "must be a term"),
        ("i(period, ref=1) + i(period, ref=2)", r"both have the column 'period\[3\]'"),
        ("x | i(period, ref=1)", "no base level"),
        ("i(period, absent, ref=5)", "absent"),
    ],
)
def test_bad_calls_are_refused(terms, message):
    with pytest.raises((OptionError, DataError), match=message):
        gradfit.fit(panel(), f"y ~ {terms}")
