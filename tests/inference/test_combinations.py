import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gradfit
from gradfit import GradfitError, GroupWarning, InferenceWarning
from tests.inference.margins import wages

FORMULA = "log(wage) ~ exper + I(exper**2) + educ * region + union:log(educ)"
FROM_R = json.loads((Path(__file__).parents[1] / "fixtures" / "marginaleffects.json").read_text())


@pytest.fixture(scope="module")
def model():
    return gradfit.fit(wages(), FORMULA, quantile=[0.25, 0.75])


def test_it_agrees_with_marginaleffects(either_route):
    texts = [
        "-exper / (2 * I(exper^2))",
        "exp(educ) - 1",
        "exper * educ^2 + log( educ ), educ + educ:region[T.South]",
    ]
    found = gradfit.fit(wages(), FORMULA).estimate(texts)
    assert_allclose(found[["estimate", "std_error"]], FROM_R["combinations"], rtol=1e-6)


@pytest.mark.parametrize("se", ["robust", "bootstrap", "rank", None])
def test_one_coefficient_is_its_row_of_tidy(se):
    model = gradfit.fit(wages(), "wage ~ exper + region", quantile=[0.75, 0.25], se=se)
    assert_frame_equal(model.estimate("Intercept, exper, region", 0.9), model.tidy(0.9))
    turned, row = model.estimate("1 - 2 * exper@0.75").iloc[0], model.tidy().iloc[1]
    assert_allclose([turned.conf_low, turned.conf_high], 1 - 2 * np.array(row[-1:-3:-1], float))


def test_across_quantiles(model):
    found = model.estimate({"gap": "educ@0.75 - educ@0.25", "ratio": "educ@0.75 / exper@0.25"})
    assert list(found["term"]) == ["gap", "ratio"]
    assert found["quantile"].isna().all()
    assert found["p_value"][0] == pytest.approx(model.wald_test("educ@0.75 = educ@0.25").p_value)
    names = [(0.75, "educ"), (0.25, "exper")]
    a, b = model.tidy().set_index(["quantile", "term"])["estimate"][names]
    slopes = np.array([1 / b, -a / b**2])
    error = np.sqrt(slopes @ model.cov().loc[names, names] @ slopes)
    assert_allclose(found.loc[1, ["estimate", "std_error"]].astype(float), [a / b, error])


def test_a_category_stands_for_each_level(model):
    found = model.estimate("educ + educ:region")
    texts = ["educ + educ:region[T.North]", "educ + educ:region[T.South]"]
    assert_frame_equal(found, model.estimate(texts))
    assert list(found["quantile"]) == [0.25, 0.25, 0.75, 0.75]


def test_signs_bind_as_in_python(model):
    b = model.coef_[0, 0]
    found = model.estimate("-exper@0.25**2 / 4 / 2 - 2**-exper@0.25 + 2^3^0.5 * sqrt(exper@0.25)")
    assert found["estimate"].item() == pytest.approx(-(b**2) / 8 - 2**-b + 2**3**0.5 * b**0.5)


@pytest.mark.parametrize("text", ["exper / (educ - {})", "(educ - {})**-1"])
def test_a_denominator_near_zero(model, text):
    near = model.tidy().query("term == 'educ'")["estimate"].mean()
    with pytest.warns(InferenceWarning, match="denominator's 95% interval includes zero"):
        model.estimate(text.format(near))


def test_a_term_with_no_error_or_no_estimate():
    table = wages().assign(twice=lambda t: 2 * t.exper, lone=lambda t: 1.0 * (t.index == 0))
    model = gradfit.fit(table, "wage ~ exper + twice + educ + lone")
    found = model.estimate("exper + twice, educ + lone, exper + educ, log(-educ)")
    assert found["estimate"].isna().tolist() == [True, False, False, True]
    assert found["conf_low"].isna().tolist() == [True, True, False, True]


def test_groups():
    table = wages().query("region != 'South' or not union")
    models = gradfit.fit(table, "wage ~ educ + region", by="union")
    assert_frame_equal(
        models.estimate("educ"), models.tidy().query("term == 'educ'").reset_index(drop=True)
    )
    with pytest.warns(GroupWarning, match="no answer for 1 group. For union 'Yes'"):
        assert list(models.estimate("region[T.South]")["union"]) == ["No"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exp(edcu)", "no term 'edcu'. Did you mean 'educ'"),
        ("I(exper**3)", r"Did you mean 'I\(exper \*\* 2\)'"),
        ("educ = 1", "not a combination"),
        ("educ +", "not a combination"),
        ("educ exper", "not a combination"),
        ("(" * 5000 + "educ", "not a combination"),
        ("", "not a combination"),
        ("3", "not a combination"),
        ("educ@0.5", "no quantile 0.5"),
        ("__import__('os')", "no term"),
        ([], "takes text"),
        ([1, 2], "takes text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_combinations(model, text, message):
    with pytest.raises(GradfitError, match=message):
        model.estimate(text)


@pytest.mark.parametrize("seed", [0, 3, 6, 9, 31, 35])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_rounding_decides_nothing_where_ties_hold_a_combination(seed, unit):
    random = np.random.default_rng(seed)
    a, b = random.integers(2, size=(2, 3000))
    y = random.poisson(4 + 2.1 * a + 1.2 * b + 0.5 * a * b)
    model = gradfit.fit({"a": a, "b": b, "y": y * unit}, "y ~ a * b", quantile=0.5)
    median = np.median(y[a > b]) * unit
    level, none = model.estimate(["Intercept + a", f"Intercept + a - {median}"]).itertuples()
    assert level.conf_low <= median <= level.conf_high
    assert (level.std_error, level.p_value) == (0, 0.01)
    assert (none.estimate, none.p_value) == (0, 1)
