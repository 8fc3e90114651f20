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
