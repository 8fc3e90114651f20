import numpy as np
import pandas as pd
import pytest

import gradfit

LOSSES = [{}, {"quantile": [0.3, 0.5]}, {"loss": "huber", "threshold": 1.0}]


@pytest.fixture(scope="module")
def panel():
    random = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(60 * 41), 41)
    table = pd.DataFrame({"unit": unit, "year": year % 4, "x": random.normal(size=len(unit))})
    table["age"] = table.year + unit % 7
    table["sex"] = unit % 2
    # Units move between the first two towns or between the last two, and never across.
    table["town"] = np.array(list("abcd"))[2 * (unit % 2) + random.integers(2, size=len(unit))]
    return table.assign(y=table.x + np.sin(unit) + table.age + random.normal(size=len(unit)))


@pytest.mark.parametrize("options", LOSSES)
def test_an_absorbed_slope_is_named_and_changes_nothing(panel, options):
    model = gradfit.fit(panel, "y ~ sex + x + age | unit + year", **options)
    plain = gradfit.fit(panel, "y ~ x | unit + year", **options)
    assert "absorbed by the fixed effects: sex, age." in str(model.summary())
    found, expected = model.tidy().query("term == 'x'"), plain.tidy()
    np.testing.assert_allclose(
        found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-5
    )


@pytest.mark.parametrize("options", LOSSES)
def test_a_number_gives_way_to_a_category_as_it_does_beside_dummies(panel, options):
    model = gradfit.fit(panel, "y ~ age + x + C(year) | unit", **options)
    plain = gradfit.fit(panel, "y ~ x + C(year) | unit", **options)
    assert "cannot tell 'age' from 'C(year)'" in str(model.summary())
    assert model.converged_
    np.testing.assert_allclose(
        model.tidy().dropna(subset="estimate").estimate, plain.tidy().estimate, atol=1e-4
    )
    np.testing.assert_allclose(model.predict(panel), plain.predict(panel), atol=1e-3)


def test_levels_that_no_row_connects_to_the_base_have_no_estimate(panel):
    found = gradfit.fit(panel, "y ~ x + town | unit").tidy().set_index("term").estimate
    assert found.isna().to_dict() == {
        "x": False,
        "town[T.b]": False,
        "town[T.c]": True,
        "town[T.d]": True,
    }


def test_the_summary_explains_singletons_nesting_and_separate_sets(panel):
    table = pd.concat([panel, panel.head(1).assign(unit=99)])
    text = str(gradfit.fit(table, "y ~ x | unit + town + sex").summary())
    assert "1 singleton row" in text
    assert "'unit' and 'town' fall into 2 sets" in text
    assert "'unit' is nested in 'sex'" in text


def test_a_lasso_with_effects_is_the_lasso_that_leaves_dummies_unpenalised(panel):
    options = {"alpha": 0.3, "standardize": False}
    model = gradfit.fit(panel, "y ~ x + age | unit", **options)
    dummies = gradfit.fit(panel, "y ~ x + age + C(unit)", penalty_weights={"C(unit)": 0}, **options)
    np.testing.assert_allclose(model.predict(panel), dummies.predict(panel), atol=1e-5)


def test_a_descent_on_least_squares_reaches_the_direct_fit(panel):
    direct = gradfit.fit(panel, "y ~ x + age | unit")
    model = gradfit.fit(panel, "y ~ x + age | unit", solver="batch")
    np.testing.assert_allclose(model.predict(panel), direct.predict(panel), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quantile": 0.5, "alpha": 0.1}, "only least squares takes a penalty"),
        ({"quantile": 0.5, "solver": "sgd"}, "only least squares can be fitted by a descent"),
        ({"alpha": "cv"}, "give alpha as a number"),
        ({"solver": "sgd", "holdout": 0.2, "early_stopping": True}, "no early_stopping"),
    ],
)
def test_what_cannot_be_done_with_effects_is_refused(panel, options, words):
    with pytest.raises(gradfit.OptionError, match=words):
        gradfit.fit(panel, "y ~ x | unit", **options)


@pytest.mark.parametrize("options", LOSSES)
def test_an_infinite_value_is_named_by_its_place(panel, options):
    table = panel.assign(x=panel.x.mask(panel.index == 17, np.inf))
    with pytest.raises(gradfit.DataError, match=r"'x' is infinite .*17"):
        gradfit.fit(table, "y ~ x | unit", **options)


def short_panel(units=200, periods=6):
    random, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(units * periods), periods)
    x, noise = random.normal(size=(2, len(unit)))
    return pd.DataFrame({"unit": unit, "year": year, "x": x, "y": x + np.sin(unit) + noise})


@pytest.mark.parametrize("formula", ["y ~ x | unit", "y ~ x | unit + year", "y ~ x + C(unit)"])
@pytest.mark.parametrize(
    "options",
    [
        {"quantile": 0.5},
        {"quantile": 0.5, "smoothing": "gaussian"},
        {"loss": "huber"},
        {"loss": "huber", "threshold": 1.0},
    ],
    ids=str,
)
def test_a_fill_value_moves_a_robust_fit_no_more_than_a_mild_outlier(formula, options):
    table, found = short_panel(), []
    for value in 1e4, 9.97e36:
        table.loc[5, "y"] = value
        terms = gradfit.fit(table, formula, **options).tidy().set_index("term")
        found.append(terms.loc["x", ["estimate", "std_error"]].to_numpy(float))
    np.testing.assert_allclose(found[0][0], found[1][0], rtol=2e-3)
    np.testing.assert_allclose(found[0][1], found[1][1], rtol=0.05)


@pytest.mark.parametrize("formula", ["y ~ x + C(unit) | year", "y ~ x + C(year) | unit"])
def test_two_way_errors_do_not_depend_on_which_categories_are_effects(formula):
    table, ways = short_panel(), ["unit", "year"]
    expected = gradfit.fit(table, "y ~ x | unit + year", cluster=ways).tidy().std_error[0]
    found = gradfit.fit(table, formula, cluster=ways).tidy().std_error[0]
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x | floor(log(x))", "y ~ x + C(floor(log(x)))"])
def test_a_level_that_is_not_defined_is_named_by_its_place(formula):
    table = short_panel()
    with pytest.raises(gradfit.DataError, match=r"not defined .*row 1\b"):
        gradfit.fit(table, formula)
    model = gradfit.fit(table, formula, where="x > 0")
    with pytest.raises(gradfit.DataError, match="not defined"):
        model.predict(table)


def test_codes_with_leading_zeros_keep_them(tmp_path):
    table = short_panel(12).assign(zip=lambda rows: (rows.unit * 99).map("{:05}".format))
    table.to_csv(path := tmp_path / "zips.csv", index=False)
    for data in table, path:
        model = gradfit.fit(data, "y ~ x | zip")
        assert model.fixed_effects().level.tolist() == table.zip.unique().tolist()
        as_numbers = table.assign(zip=table.zip.astype(int))
        np.testing.assert_array_equal(model.predict(as_numbers), model.predict(table))
        assert model.predict(table.head(1).assign(zip="zz"), unseen="empty").isna().all()


@pytest.mark.parametrize("options", [{"se": "hc3"}, {"quantile": 0.5, "se": "iid"}], ids=str)
def test_errors_that_need_every_coefficient_keep_a_large_category_as_terms(options):
    model = gradfit.fit(short_panel(1050, 3), "y ~ x + C(unit)", **options)
    assert model.fixed_effects().empty
    assert np.isfinite(model.tidy().set_index("term").std_error["x"])


def test_early_stopping_keeps_a_large_category_as_terms():
    model = gradfit.fit(short_panel(1050, 8), "y ~ x + C(unit)", holdout=0.2, early_stopping=True)
    assert model.fixed_effects().empty
    assert len(model.terms) == 1050


def test_a_unit_that_is_an_interaction_gets_panel_errors():
    table = short_panel(180, 4).assign(
        a=lambda rows: rows.unit // 18, b=lambda rows: rows.unit % 18
    )
    found = gradfit.fit(table, "y ~ x + C(a):C(b)", quantile=0.5, cluster="unit")
    expected = gradfit.fit(table, "y ~ x | unit", quantile=0.5, cluster="unit").tidy().std_error[0]
    assert found.tidy().set_index("term").std_error["x"] == pytest.approx(expected, rel=0.05)
    with pytest.raises(gradfit.GradfitError, match="intercept has no standard error"):
        found.predict_interval(table, 0.9, kind="confidence")
