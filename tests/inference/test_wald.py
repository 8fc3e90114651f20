import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gradfit
from gradfit import GradfitError

FORMULA = "price ~ log(area) + poly(age, 2) + district + bedrooms + bedrooms:garden"


@pytest.fixture(scope="module")
def model():
    return gradfit.fit(gradfit.datasets.homes(2000), FORMULA, quantile=[0.75, 0.25])


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("bedrooms@0.25 = 5e3", [{(0.25, "bedrooms"): 1}], [5000]),
        (
            "bedrooms@0.25=-2*bedrooms@0.75=-4",
            [{(0.25, "bedrooms"): 1}, {(0.75, "bedrooms"): 1}],
            [-4, 2],
        ),
        (
            "poly(age, 2)@0.25 = poly(age, 2)@0.7500000000000001",
            [{(0.25, f"poly(age, 2)[{k}]"): 1, (0.75, f"poly(age, 2)[{k}]"): -1} for k in (1, 2)],
            [0, 0],
        ),
        ("bedrooms", [{(0.75, "bedrooms"): 1}, {(0.25, "bedrooms"): 1}], [0, 0]),
        (
            "`log(area)`@.75/2 - 1 = 3*(log(area) @ 0.25 + bedrooms:garden@0.25)",
            [{(0.75, "log(area)"): 0.5, (0.25, "log(area)"): -3, (0.25, "bedrooms:garden"): -3}],
            [1],
        ),
        (
            ["poly(age, 2)@0.25", "poly(age, 2)[1]@0.25 = 0"],
            [{(0.25, "poly(age, 2)[1]"): 1}, {(0.25, "poly(age, 2)[2]"): 1}],
            [0, 0],
        ),
    ],
)
def test_restrictions(model, text, rows, values):
    cov = model.cov()
    matrix = np.array([[row.get(name, 0) for name in cov.index] for row in rows])
    misses = matrix @ model.tidy()["estimate"] - values
    expected = misses @ np.linalg.solve(matrix @ cov.to_numpy() @ matrix.T, misses) / len(rows)
    for test in model.wald_test(text), model.wald_test(matrix, values):
        assert test.df == (len(rows), 2000 - len(cov) // 2)
        assert_allclose([test.statistic, test.p_value], [expected, stats.f.sf(expected, *test.df)])


def test_the_covariance_agrees_with_the_errors(model):
    assert_allclose(np.diag(model.cov()) ** 0.5, model.tidy()["std_error"])
    assert_allclose(model.cov(0.25), model.cov().loc[0.25, 0.25])
    one = model.test_equal_slopes("log(area)").statistic
    assert one == pytest.approx(model.wald_test("log(area)@0.25 = log(area)@0.75").statistic)
    assert model.test_equal_slopes("district").df[0] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bedroms = 0", "Did you mean 'bedrooms'"),
        ("bedrooms * Intercept = 0", "not a linear restriction"),
        ("bedrooms = ", "not a linear restriction"),
        ("1 = 1", "not a linear restriction"),
        ("bedrooms@0.5", "no quantile 0.5"),
        ("bedrooms = 0, bedrooms = 1", "contradict"),
        ("district = bedrooms", "of its size"),
        ("bedrooms > 0", "Only equalities"),
        ("__import__('os')", "no term"),
        ([1, 2], "rows of 18 numbers"),
    ],
)
def test_bad_restrictions(model, text, message):
    with pytest.raises(GradfitError, match=message):
        model.wald_test(text)


def test_tests_that_cannot_be_made(homes):
    with pytest.raises(GradfitError, match="only 4 clusters"):
        gradfit.fit(homes, "price", cluster="district").wald_test("area, age, garden, bedrooms")
    with pytest.raises(GradfitError, match="two quantiles"):
        gradfit.fit(homes, "price", quantile=0.5).test_equal_slopes()
    with pytest.raises(GradfitError, match="no standard errors"):
        gradfit.fit(homes, "price", se=None).cov()
